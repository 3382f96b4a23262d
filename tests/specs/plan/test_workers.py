"""Ready windows in a plan, in its file and in its timing."""

import dataclasses
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import InputError, Plan, Task, read_plan, simulate, snapshot, write_plan
from schedproof.specs.plan.file import schema
from schedproof.specs.plan.workers import Workers
from schedproof.strategies import mutations
from tests.support.plans import document, plan, saved
from tests.support.shared import ROOT

TASKS = [
    {"id": "a", "waits": {"slow": 1}},
    {"id": "b", "waits": {"quick": 1}},
    {"id": "c"},
    {"id": "quick", "signals": ["quick"], "cost": 2},
    {"id": "slow", "signals": ["slow"], "cost": 3},
]
QUEUES = {"w": ["a", "b", "c"], "other": ["quick", "slow"]}


def windowed(depth=3, blocking=()):
    return plan(TASKS, QUEUES, windows={"w": depth}, blocking=blocking)


def test_windows_count_in_equality():
    assert windowed(0) == windowed(1, ["w"]) == plan(TASKS, QUEUES)
    assert windowed(0) != windowed(2) != windowed(3) != windowed(3, ["w"])


def test_copies_keep_windows_and_a_renamed_queue_loses_its_own():
    built = windowed(3, ["w"])
    assert snapshot(built) == built.with_queues(dict(reversed(QUEUES.items()))) == built
    renamed = built.with_queues({"v": QUEUES["w"], "other": QUEUES["other"]})
    assert (renamed.windows, renamed.blocking) == ({}, ())


def test_a_plan_without_windows_can_be_replaced_with_fewer_queues():
    before = windowed(1)
    after = before.with_queues({"one": before.ids})
    assert dataclasses.replace(before, queue_names=after.queue_names, slots=after.slots) == after


@settings(max_examples=20)
@given(st.data())
def test_mutations_keep_windows(data):
    mutant = data.draw(mutations(windowed(3, ["w"]), kinds=["drop-wait", "move"]))
    assert (mutant.windows, mutant.blocking) == ({"w": 3}, ("w",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"windows": {"v": 2}}, "windows lists 'v', which is no queue"),
        ({"windows": {"w": -1}}, "the depth of 'w' must be from 0"),
        ({"windows": {"w": 2**63}}, "the depth of 'w' must be from 0"),
        ({"windows": {"w": "2"}}, "Expected `int`"),
        ({"blocking": ["v"]}, "blocking lists 'v', which is no queue"),
        ({"blocking": "w"}, "Expected `array"),
    ],
)
def test_bad_windows_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Plan.from_tasks(TASKS, QUEUES, **options)
    with pytest.raises(InputError, match=message):
        read_plan(saved(tmp_path / "plan.json", document(TASKS, QUEUES, version=2, **options)))


@pytest.mark.parametrize(("depth", "version"), [(1, 1), (3, 2), (2**63 - 1, 2)])
def test_only_a_file_with_windows_is_of_version_2(tmp_path, depth, version):
    built, path = windowed(depth, ["w"]), tmp_path / "plan.json"
    write_plan(built, path)
    data = json.loads(path.read_text())
    jsonschema.validate(data, schema())
    assert (data["version"], "windows" in data, read_plan(path)) == (version, version == 2, built)


def test_a_stored_file_of_version_2_opens_whole():
    stored = read_plan(ROOT / "tests/data/plan_v2/windows.json")
    assert (stored.windows, stored.blocking) == ({"dma": 2, "vector": 8}, ("dma",))
    assert stored.queues == {"dma": ["fetch", "store"], "vector": ["fill", "use"]}
    assert stored.task("fill") == Task("fill", waits={"fetched": 1}, writes=["x"])


def test_version_1_has_no_windows(tmp_path):
    with pytest.raises(InputError, match='need "version": 2'):
        read_plan(saved(tmp_path / "plan.json", document(TASKS, QUEUES, windows={"w": 2})))


@pytest.mark.parametrize(
    ("depth", "blocking", "starts"),
    [(0, [], [5, 6, 7]), (2, [], [5, 2, 6]), (3, [], [5, 2, 0]), (3, ["w"], [5, 6, 0])],
)
def test_a_timed_worker_takes_the_first_ready_task(depth, blocking, starts):
    timeline = simulate(windowed(depth, blocking))
    assert timeline.start[:3].tolist() == starts
    assert timeline.critical_path[:3] == ["quick", "slow", "a"]


def test_a_timed_window_repeats_tasks_and_passes_over_strays():
    timeline = simulate(windowed().with_queues({**QUEUES, "w": ["stray", "a", "c", "c"]}))
    assert timeline.slot_start[1:4].tolist() == [5, 0, 1]
    assert timeline.makespan is None


def test_a_window_holds_the_unfinished_slots_within_its_depth():
    workers = Workers(windowed())
    workers.finish(1)
    assert list(workers.window(0)) == [0, 2]
