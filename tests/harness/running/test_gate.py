from pathlib import Path

import pytest

from schedproof.running import gate as gate_module
from schedproof.running.gate import Gate, request_of
from schedproof.running.outcome import WorkerLost
from tests.support.plans import document, saved


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Two schedules, and three files that are none."""
    monkeypatch.chdir(tmp_path)
    saved(Path("d/a.json"), document())
    saved(Path("b.json"), document())
    for name in ("d/other.json", "one.json", "two.json"):
        saved(Path(name), {})
    gate = Gate(request_of({"engine": "graph"}))
    for name in ("d", "one.json", "b.json", "two.json"):
        gate.add(Path(name), None, only_schedules=True)
    return gate


def test_the_notes_count_all_that_was_passed_over(gate):
    assert gate.notes == [
        "d: passed over 1 file that is no schedule",
        "passed over 2 files that are no schedule",
    ]


@pytest.mark.parametrize(
    ("jobs", "scheduler", "used", "here"),
    [(1, None, 1, True), (8, None, 2, False), (1, "address", 1, False)],
)
def test_a_lost_worker_is_an_error_and_only_this_process_shows_a_checks_steps(
    gate, monkeypatch, jobs, scheduler, used, here
):
    def run_all(check, sources, **where):
        assert where == {"jobs": used, "scheduler": scheduler}
        return [(1, WorkerLost("it died")), (0, check(sources[0]))]

    monkeypatch.setattr(gate_module, "run_all", run_all)
    steps = []
    first, second = gate.run(steps.append, jobs=jobs, scheduler=scheduler)
    assert (first.source, first.verdict, second.error) == ("d/a.json", "proved", "b.json: it died")
    assert ("reading d/a.json" in steps, steps[-1]) == (here, "checked 2 of 2")
