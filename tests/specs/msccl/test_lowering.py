import pytest

from schedproof.specs.msccl.lowering import Lowering
from tests.support.msccl import algo, check, read, step, tb

SLOT = 16 * 2**10


def one_way(*counts, **attributes):
    """Gpu 0 sends messages of these sizes to gpu 1, and then copies all 8 chunks."""
    sends, receives = ([step(type, cnt=cnt) for cnt in counts] for type in "sr")
    gpus = [[tb(*sends, step("cpy", "i0", "s0", cnt=8), send=1)], [tb(*receives, recv=0)]]
    return algo("custom", 8, gpus, proto="LL", **attributes)


def plan(folder, algorithm, cut=None):
    return Lowering(read(folder, algorithm), in_place=False, slots=2, cut=cut).plan


@pytest.mark.parametrize(
    ("smallest", "largest", "cuts"),
    [
        (0, 0, [1, 2, 3, 4, 5]),
        (0, 4 * SLOT, [2, 3, 4, 5]),
        (2 * SLOT, 4 * SLOT, [2, 3, 4]),
        (2 * SLOT + 1, 4 * SLOT + 1, [1, 2, 3]),
        (100 * SLOT, 0, [1]),
        (0, SLOT, []),
    ],
)
def test_the_longest_message_is_cut_at_each_size_that_a_call_can_cause(
    tmp_path, smallest, largest, cuts
):
    algorithm = read(tmp_path, one_way(1, 6, minBytes=smallest, maxBytes=largest))
    assert list(algorithm.cuts()) == cuts


@pytest.mark.parametrize(
    ("coll", "proto", "room"),
    [
        ("broadcast", "Simple", 2**19),
        ("reduce", "Simple", 2**19),
        ("allreduce", "Simple", 2**21),
        ("broadcast", "LL", SLOT),
        ("reduce", "LL128", 49 * 2**10),
    ],
)
def test_the_host_cuts_by_collective_and_protocol(tmp_path, coll, proto, room):
    def cuts(largest):
        algorithm = one_way(2, maxBytes=largest) | {"coll": coll, "proto": proto}
        return list(read(tmp_path, algorithm).cuts())

    assert (cuts(4 * room), cuts(4 * room + 8)) == ([], [1])


@pytest.mark.parametrize(
    ("coll", "reads", "writes"),
    [
        ("allgather", ("gpu1.o", 2, 3), ("gpu1.o", 1, 2)),
        ("gather", ("gpu1.o", 4, 5), ("gpu1.o", 1, 2)),
        ("reducescatter", ("gpu1.i", 0, 1), ("gpu1.i", 3, 4)),
        ("scatter", ("gpu1.i", 0, 1), ("gpu1.i", 5, 6)),
        ("alltoall", ("gpu1.i", 0, 1), ("gpu1.i", 1, 2)),
    ],
)
def test_in_place_the_smaller_buffer_lies_inside_the_larger(tmp_path, coll, reads, writes):
    algorithm = read(tmp_path, algo(coll, 4, [[], [tb(step("cpy", "i0", "o1"))]]))
    task = Lowering(algorithm, in_place=True, slots=2).plan.task("gpu1.tb0.step0")
    assert (list(task.reads), list(task.writes)) == ([reads], [writes])


def test_the_last_piece_of_a_step_holds_only_the_rest(tmp_path):
    cut = plan(tmp_path, one_way(5), cut=3)
    pieces = [cut.task(name) for name in cut.queues["gpu1.tb0"]]
    assert [list(task.writes) for task in pieces] == [[("gpu1.i", 0, 3)], [("gpu1.i", 3, 5)]]
    assert [task.posts["gpu0->gpu1.chan0"] for task in pieces] == ["cnt=3", "cnt=2"]
    assert {task.stage for task in pieces} == {"r"}


@pytest.mark.parametrize("gpu", [0, 1])
def test_a_step_of_no_chunks_neither_sends_nor_receives(tmp_path, gpu):
    algorithm = one_way(0)
    del algorithm["gpus"][gpu][0]["steps"][0]
    assert check(tmp_path, algorithm).claim("messages").verdict == "proved"
    algorithm = one_way(0, 1)
    del algorithm["gpus"][gpu][0]["steps"][1]
    assert check(tmp_path, algorithm).claim("messages").verdict == "refuted"


@pytest.mark.parametrize(("type", "verdict"), [("cpy", "proved"), ("re", "refuted")])
def test_only_a_copy_onto_itself_writes_nothing(tmp_path, type, verdict):
    blocks = [tb(step(type, "i0")), tb(step("cpy", "i0", "o0"))]
    assert check(tmp_path, algo("custom", 1, [blocks])).claim("race-free").verdict == verdict


def test_a_baseline_fixes_the_type_of_a_step(tmp_path):
    copy, add = (algo("custom", 1, [[tb(step(type, "i0", "o0"))]]) for type in ("cpy", "re"))
    assert [f.code for f in check(tmp_path, add, against=copy).findings] == ["changed-task"]
