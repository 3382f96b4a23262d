import pytest

from schedproof import verify
from schedproof.proofs.wrapper.parts import with_own_parts
from schedproof.specs.remedies import UNSAVED_CALLS
from schedproof.specs.report import Report
from schedproof.specs.wrapper import read_wrapper
from schedproof.specs.wrapper.wrapper import WrapperRanks
from tests.support.wrappers import DATA, checked, outcome, reasons, stored, wrapper

FILES = [DATA / f"bucketed_forward/rank{rank}.py" for rank in (0, 1)]


def gather(offset, group="0", size=2):
    part = f"reinterpret_tensor(x, (32,), (1,), {offset})"
    return f"wait(c10d.all_gather_into_tensor_out.default({part}, {size}, '{group}', out=x))"


def test_a_rank_that_got_another_s_bucketed_wrapper_is_refuted():
    assert verify(FILES, engine="graph").claim("own-parts").verdict == "proved"
    [finding] = verify([FILES[1], FILES[1]], engine="graph").findings
    assert finding.code == "wrong-rank"
    assert finding.message.endswith("sends part 1 of its own output, but rank 0 owns part 0")
    assert finding.where[finding.tasks[0]].startswith(f"{FILES[1]}:")


@pytest.mark.parametrize(("rank", "expected"), [(0, "wrong-rank"), (1, "proved"), (None, "proved")])
def test_a_lone_wrapper_is_held_to_its_rank_if_that_is_known(rank, expected):
    report = verify(read_wrapper(stored("bucketed_forward/rank1.py"), name="w.py", rank=rank))
    assert outcome(report) == expected
    assert any("compiled for the rank" in each for each in report.assumptions) == (rank is None)


def test_the_part_is_the_rank_s_place_in_its_group():
    ranks = [wrapper("pass"), wrapper(gather(0, "tp")), wrapper(gather(32, "tp"))]
    assert verify(ranks)
    groups = [{}, {"tp": [2, 1]}, {"tp": [2, 1]}]
    assert outcome(verify(ranks, groups=groups)) == "wrong-rank"


def test_a_part_that_depends_on_the_data_is_unknown():
    assert "depends on run-time sizes" in reasons(checked(gather(0), gather("w.item()")))


def test_an_input_beside_its_output_is_no_part_of_it():
    out, beside = (f"reinterpret_tensor(x, ({n},), (1,), {at})" for n, at in ((16, 0), (8, 16)))
    body = f"wait(c10d.all_gather_into_tensor_out.default({beside}, 2, '0', out={out}))"
    assert checked(body, body)


@pytest.mark.parametrize(("first", "second"), [(0, 32), (32, 0)])
def test_one_line_is_held_to_its_part_on_each_path(first, second):
    body = f"at = {second}\nif w.item():\n    at = {first}\n{gather('at')}"
    assert outcome(checked(body, gather(32))) == "wrong-rank"


def own_parts(bodies, groups=None, **options):
    calls = {rank: [wrapper(body)] for rank, body in bodies.items()}
    return with_own_parts(Report(claims=[]), WrapperRanks(calls=calls, **options), groups)


@pytest.mark.parametrize(
    ("bodies", "options", "expected", "cause"),
    [
        ({0: gather(0, "tp")}, {"lone": True}, None, ""),
        ({1: gather(0, "tp", 1)}, {"lone": True, "groups": [{}, {"tp": [1]}]}, None, ""),
        ({0: gather(0, "tp"), 1: "pass"}, {}, "unknown", "pass groups="),
        ({0: gather(0), 1: gather(32)}, {"groups": [{"0": [0, 1]}, {}]}, "unknown", "pass groups="),
        ({0: gather(0), 1: "print(x)"}, {}, "unknown", "`print(x)`"),
        ({0: gather(0)}, {}, "unknown", "rank 1 is missing"),
        ({0: gather(32)}, {}, "refuted", ""),
        ({0: gather(63)}, {}, "refuted", ""),
        ({0: gather(64, size="w.size(0)")}, {}, "refuted", ""),
        ({0: gather(64)}, {"lone": True}, "proved", ""),
        ({0: gather(1).replace("=x", "=reinterpret_tensor(x, (8,), (1,), 32)")}, {}, "refuted", ""),
        (
            {0: gather(0).replace("=x", "=reinterpret_tensor(x, (8,), (1,), 32)")},
            {"lone": True},
            "proved",
            "",
        ),
        ({0: "pass"}, {}, None, ""),
    ],
)
def test_a_part_is_judged_only_where_the_seat_and_all_the_code_are_known(
    bodies, options, expected, cause
):
    report = own_parts(bodies, **options)
    assert [each.verdict for each in report.claims] == [expected] * bool(expected)
    assert cause in reasons(report)
    assert any(each.remedy == UNSAVED_CALLS for each in report.claims) == ("missing" in cause)


def test_the_claim_counts_the_gathers_that_it_judged():
    for offset, wrong in ((0, []), (32, [2])):
        report = own_parts({0: f"{gather(offset)}\n" * 2 + f"{gather(0, 'tp')}\n" * 2}, lone=True)
        [claim] = report.claims
        assert (claim.covered, claim.engines) == ("2 all-gathers in place", ["graph"])
        assert [each.count for each in report.findings] == wrong
        assert len(report.assumptions) == 1
    [finding] = own_parts({0: gather(32), 1: gather(0)}).findings
    assert finding.tasks[0].startswith("rank0:")
    assert "NCCL" in finding.witness[0] and "TORCHINDUCTOR_CACHE_DIR" in finding.hint


def test_groups_are_not_asked_about_a_rank_while_another_is_missing():
    report = verify(WrapperRanks(calls={1: [wrapper(gather(0))]}), engine="graph", groups=[{}])
    assert outcome(report) == "wrong-rank"


def test_a_wrapper_of_no_known_rank_keeps_its_other_assumptions():
    assert any("stays inside" in each for each in checked(gather(0)).assumptions)
