import json
import shutil

import pytest

from schedproof import InputError, verify
from schedproof.specs.wrapper import WrapperSaver, saved
from tests.support.wrappers import DATA, outcome, reasons, text_of

GROUPS = {"0": [0, 1]}
SUM = "wait(c10d.all_reduce.default(x, 'sum', '0'))"
MAX = SUM.replace("sum", "max")
SEND = "wait(c10d.isend.default(x, {}, 0, '0'))"
RECEIVE = "wait(c10d.irecv.default(w, {}, 0, '0'))"


def run(folder, *ranks, finish=True, world_size=2, **options):
    for rank, bodies in enumerate(ranks):
        saver = WrapperSaver(folder, rank=rank, world_size=world_size, **options)
        for body in bodies:
            saver.called(text_of(body), GROUPS)
        if finish:
            saver.finish()
    return verify(folder, engine="graph")


def test_the_stored_folder_of_version_1_still_opens():
    report = verify(DATA / "saved_v1", engine="graph")
    assert report
    assert report.claim("own-parts").covered == "2 all-gathers in place"


def test_ranks_are_compared_in_call_order_and_not_graph_by_graph(tmp_path):
    second = [f"{RECEIVE.format(0)}; {SEND.format(0)}"]
    assert run(tmp_path, [SEND.format(1), RECEIVE.format(1)], second)
    assert outcome(run(tmp_path, [RECEIVE.format(1), SEND.format(1)], second)) == "deadlock"


def test_a_launch_may_meet_one_of_another_call(tmp_path):
    assert run(tmp_path, [SUM, "pass"], ["pass", SUM])
    assert outcome(run(tmp_path, [SUM, MAX], [MAX, SUM])) == "mismatched-message"


def test_a_lacking_launch_is_a_fault_only_once_the_rank_has_finished(tmp_path):
    assert outcome(run(tmp_path, [SUM, SUM], [SUM])) == "deadlock mismatched-message"
    report = run(tmp_path, [SUM, SUM], [SUM], finish=False)
    assert outcome(report) == "unknown"
    assert "may have made further calls" in reasons(report)
    assert outcome(run(tmp_path, [SUM, SUM], [MAX], finish=False)) == "mismatched-message"


def test_a_rank_that_passes_the_limit_on_calls_never_counts_as_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "MAX_CALLS", 2)
    assert outcome(run(tmp_path, ["pass", SUM, SUM], [SUM, SUM])) == "unknown"
    assert len(json.loads((tmp_path / "rank0.schedproof-wrappers.json").read_text())["calls"]) == 2


def test_a_missing_rank_is_unknown_but_hides_no_race(tmp_path):
    assert "rank 1 is missing, though the world has 2 ranks" in reasons(run(tmp_path, [SUM]))
    racy = "r = c10d.all_reduce.default(x, 'sum', '0'); r.item()"
    assert outcome(run(tmp_path, [SUM, racy])) == "race"


def test_a_wrapper_that_is_not_understood_hides_no_later_race(tmp_path):
    calls = ["print(x)", "r = c10d.all_reduce.default(x, 'sum', '0'); r.item()"]
    assert outcome(run(tmp_path, calls, calls)) == "race"


def test_runs_do_not_mix(tmp_path):
    run(tmp_path, ["pass"], ["pass"], ["pass"], world_size=3, run="first")
    with pytest.raises(InputError, match="ranks 0 and 1 were saved by different runs"):
        run(tmp_path, [SUM], run="second")
    assert run(tmp_path, [SUM], [SUM], run="second")


def test_a_run_without_calls_has_nothing_to_check(tmp_path):
    with pytest.raises(InputError, match="no rank has called a wrapper"):
        run(tmp_path, [], [])


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("rank0.*", '"version": 1', '"version": 2', "upgrade schedproof"),
        ("rank0.*", '"rank": 0', '"rank": 1', "it is the manifest of rank 1"),
        ("rank1.*", '"world_size": 2', '"world_size": 1', "outside its world"),
        ("rank0.*", '"wrapper-', '"../wrapper-', "calls"),
        ("wrapper-*", "wait_tensor", "wait", "it is edited, or cut short"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, file, old, new, cause):
    shutil.copytree(DATA / "saved_v1", tmp_path, dirs_exist_ok=True)
    path = min(tmp_path.glob(file))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{path.name}: .*{cause}"):
        verify(tmp_path)


def test_new_code_past_the_limit_on_calls_is_not_proved(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "MAX_CALLS", 2)
    assert run(tmp_path, [SUM] * 3, [SUM] * 3)
    report = run(tmp_path, [SUM] * 3, [SUM, SUM, MAX])
    assert "rank 1 called code that is not saved" in reasons(report)
