"""What the claim `collective` tells its reader."""

import pytest

from tests.support.msccl import algo, all_pairs, check, exchange, ring, step, tb

IN_PLACE = {"inplace": 1, "outofplace": 0}


def test_a_proof_names_its_collective_and_needs_no_root(tmp_path):
    report = check(tmp_path, exchange(1))
    claim = report.claim("collective")
    assert (claim.engines, claim.covered) == (["replay"], "alltoall of 2 chunks on 2 gpus")
    assert report.notes == []


@pytest.mark.parametrize(("coll", "given"), [("gather", "coll is 'gather'"), ("", "has no coll")])
def test_a_collective_without_a_definition_is_named_beside_all_that_have_one(tmp_path, coll, given):
    reason = check(tmp_path, exchange(1) | {"coll": coll}).claim("collective").reason
    assert (given in reason, "more" in reason) == (True, False)


def test_a_write_to_the_input_is_noted_only_out_of_place(tmp_path):
    algorithm = all_pairs("allreduce", 2)
    assert check(tmp_path, algorithm | IN_PLACE).notes == []
    (note,) = check(tmp_path, algorithm | {"inplace": 0, "outofplace": 1}).notes
    assert "writes to the input" in note


def test_a_step_that_leaves_the_callers_buffer_is_placed(tmp_path):
    algorithm = ring("allgather", 2, inplace=0)
    algorithm["gpus"][0][0]["steps"].insert(0, step("cpy", "i1", "s0"))
    (finding,) = check(tmp_path, algorithm).findings
    assert finding.tasks == ["gpu0.tb0.step0"]
    assert finding.where == {"gpu0.tb0.step0": f"{tmp_path / 'algorithm.xml'}:4"}
    assert "scratch buffer" in finding.hint


def test_a_chunk_that_no_step_writes_is_said_to_be_so(tmp_path):
    gpus = [[tb(step("cpy", "i0", "o0"))]]
    (finding,) = check(tmp_path, algo("allreduce", 2, gpus)).findings
    assert finding.message == (
        "output chunk 1 of gpu0 lacks gpu0.i[1] and wrongly has unwritten memory"
    )
    assert finding.witness == ["allreduce needs gpu0.i[1]", "no step writes it"]
    assert (finding.tasks, finding.where, finding.hint[:19]) == ([], {}, "add a step on gpu 0")


def test_of_several_wrong_chunks_one_that_a_step_wrote_is_shown(tmp_path):
    gpus = [[tb(step("cpy", "i1", "o1"), step("re", "i1", "o1"))]]
    (finding,) = check(tmp_path, algo("allreduce", 2, gpus)).findings
    assert (finding.count, finding.message) == (
        2,
        "output chunk 1 of gpu0 wrongly has gpu0.i[1] more than once (2 output chunks are wrong)",
    )
    assert finding.witness[1] == "gpu0.tb0.step1 writes it last, with gpu0.i[1] more than once"
    assert finding.where == {"gpu0.tb0.step1": f"{tmp_path / 'algorithm.xml'}:5"}
    assert finding.hint.startswith("check the type and offsets of gpu0.tb0.step1")


@pytest.mark.parametrize(("gpus", "end"), [(4, " + gpu3.i[0]"), (5, " + gpu3.i[0] + 1 more")])
def test_a_long_sum_is_cut_short(tmp_path, gpus, end):
    (finding,) = check(tmp_path, algo("allreduce", 1, [[tb(step("nop"))]] * gpus)).findings
    assert finding.witness[0].endswith(end)


def to_gpu(root, coll, *, chunks=1):
    """Of two gpus, one sends its first chunk to the other, or the root sends it to its peer."""
    receiver, type = (root, "rrc") if coll == "reduce" else (1 - root, "r")
    gpus = [[tb(step("s"), send=receiver)], [tb(step(type), recv=1 - receiver)]]
    return algo(coll, chunks, gpus if receiver else gpus[::-1], **IN_PLACE)


@pytest.mark.parametrize("coll", ["broadcast", "reduce"])
@pytest.mark.parametrize("root", [0, 1])
@pytest.mark.parametrize(("chunks", "verdict"), [(1, "proved"), (2, "refuted")])
def test_the_root_is_the_one_that_the_first_chunk_suggests(tmp_path, coll, root, chunks, verdict):
    claim = check(tmp_path, to_gpu(root, coll, chunks=chunks)).claim("collective")
    assert claim.verdict == verdict
    assert claim.covered.startswith(f"{coll} of ")
    assert claim.covered.endswith(f", with root {root}")


def test_a_root_with_the_right_result_wins_over_a_gpu_with_part_of_it(tmp_path):
    partial = tb(step("s", cnt=2), step("rrc"), send=1, recv=1)
    whole = tb(step("s"), step("rrc", cnt=2), send=0, recv=0)
    claim = check(tmp_path, algo("reduce", 2, [[partial], [whole]], **IN_PLACE)).claim("collective")
    assert (claim.verdict, claim.covered[-6:]) == ("proved", "root 1")
