import pytest

from schedproof import verify
from schedproof.specs.wrapper import read_wrapper
from tests.support.wrappers import DATA, checked, outcome, reasons, stored, wrapper

FILES = [DATA / f"bucketed_forward/rank{rank}.py" for rank in (0, 1)]


def gather(offset, group="0"):
    part = f"reinterpret_tensor(x, (32,), (1,), {offset})"
    return f"wait(c10d.all_gather_into_tensor_out.default({part}, 2, '{group}', out=x))"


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
