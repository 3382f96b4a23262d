"""The plan of a task graph, and the bytes that its tasks touch."""

from itertools import product

import pytest

from schedproof import InputError
from schedproof.specs.mirage import accesses
from schedproof.specs.mirage.file import encode_file
from schedproof.specs.mirage.graph import TaskGraph
from schedproof.specs.mirage.lowering import LoweredPair
from schedproof.specs.mirage.task_types import TaskDeclaration, Use
from schedproof.specs.plan.columns import Mode
from tests.support.mirage import ATTENTION, NONE, chain, graph, task, view


def lowered(*graphs):
    return LoweredPair(*(TaskGraph(encode_file(made)) for made in graphs))


def attention(request, output="out", **more):
    inputs = ["qkv", "k", "v", "qn", "kn", "cos", "sin"]
    return task(inputs, [output], type=ATTENTION, request_id=request, **more)


READ, WRITE = Use(Mode.READ), Use(Mode.WRITE)


@pytest.mark.parametrize(
    ("inputs", "outputs", "writes", "target"),
    [
        ((READ, WRITE), (WRITE, WRITE), [1, 2, 3], 2),
        ((WRITE, None), (None,), [0], 0),
        ((), (), [], None),
    ],
)
def test_a_task_is_there_to_write_its_first_output_or_else_its_first_input(
    inputs, outputs, writes, target
):
    declared = TaskDeclaration("any", inputs, outputs)
    assert (declared.writes, declared.target) == (writes, target)


@pytest.mark.parametrize(
    ("event", "cause"),
    [(4, "the last event is 3"), (NONE - 4095, "rounded"), (NONE - 4096, "the last event is 3")],
)
def test_an_event_past_the_last_is_refused(event, cause):
    made = chain()
    made["all_tasks"][3]["dependent_event"] = event
    with pytest.raises(InputError, match=cause):
        lowered(made)


def test_a_graph_may_launch_nothing_and_never_trigger_its_end():
    assert TaskGraph(encode_file(graph())).supply.tolist() == [0, 1, 0]
    assert list(lowered(graph()).subject.plan(2).ids) == [
        "begin_task_graph#1",
        "prepare_next_batch",
    ]


def test_only_a_workers_first_task_waits_for_the_launch():
    plan = lowered(graph(task(["x"], ["y"], waits=0), task(["x"], ["z"], triggers=0))).subject.plan(
        3
    )
    assert [plan.task(id).waits or {} for id in plan.ids] == [
        {},
        {"event 0": 1, "event 1": 1},
        {"event 1": 1},
        {"event 2": 1},
    ]
    assert list(plan.task("identity#3(z)").signals) == ["event 0"]
    assert list(plan.stages) == ["begin_task_graph", "identity", "identity", "prepare_next_batch"]


def test_an_event_with_the_threshold_0_needs_one_trigger_more_than_it_gets():
    made = chain()
    made["all_events"][3]["num_triggers"] = 0
    assert lowered(made).subject.plan(1).task("prepare_next_batch").waits == {"event 3": 2}


def test_the_next_batch_needs_the_tasks_that_no_other_waits_for():
    assert list(lowered(chain()).subject.plan(1).task("prepare_next_batch").needs) == [
        "begin_task_graph#1",
        "identity#3(z)",
    ]


def test_a_v2_iteration_ends_in_a_barrier_and_has_no_launch():
    plan = lowered(chain() | {"v2_worker_task_queues": [[1, 3], [2]]}).subject.plan(2)
    assert list(plan.events) == ["event 0", "event 1", "event 2", "event 3", "the barrier"]
    assert [plan.task(id).waits or {} for id in plan.ids] == [
        {},
        {},
        {"event 2": 1},
        {"the barrier": 3},
    ]


def test_tasks_are_alike_just_if_their_events_are():
    events = [(waits, gives) for waits, gives in product([NONE, 0, 1, 2, 3], repeat=2)]
    made = chain()
    made["all_tasks"][1:] = [task(["x"], ["y"], *pair) for pair in events * 2]
    *likeness, next_batch = lowered(made).subject.likeness().tolist()
    assert likeness[:25] == likeness[25:]
    assert len({*likeness, next_batch}) == 26


@pytest.mark.parametrize(
    ("made", "metadata"),
    [
        (attention(1, kv_idx=2), " request_id=1 kv_idx=2"),
        (task(["x"], ["y"], type=254, expert_offset=3), " expert_offset=3"),
        (task(["x"], ["y"], request_id=1), ""),
        (task([], [], type=10, request_id=1), ""),
    ],
)
def test_metadata_is_part_of_a_task_whose_kernel_may_read_it(made, metadata):
    op = lowered(graph(made)).subject.plan(1).ops[1]
    assert f" variant {made['variant_id']}{metadata}: " in op


def test_a_baselines_task_does_not_keep_an_id_that_another_has_taken():
    kept, gone = task(["x"], ["y"]), task(["w"], ["y"])
    ids = lowered(graph(kept), graph(gone, kept)).baseline.ids
    assert ids[1:3] == ["the baseline's identity#2(y)", "identity#2(y)"]


def test_a_task_of_another_form_is_no_model_for_a_declared_one():
    declared = task(["x"], ["y"])
    odd = declared | {"inputs": None, "outputs": declared["inputs"] + declared["outputs"]}
    assert lowered(graph(odd, declared)).subject.plan(1).accesses.task.tolist() == [2]


def test_one_request_is_enough_for_rows_to_go_by_request():
    zeroing = task(["out", "x"], ["x"], type=262)
    assert lowered(graph(attention(0), *(task(["x"], [name]) for name in "kv"), zeroing)).by_request
    assert not lowered(chain()).by_request


def test_a_graph_may_write_nothing():
    pair = lowered(graph(task(["x"], ["nullptr"])))
    assert (pair.unlisted, len(pair.subject.plan(1).accesses.task)) == ("", 0)


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ([attention(2**15 - 1)], ""),
        ([attention(2**15)], "the runtime keeps only 16 bits"),
        (
            [attention(0), attention(1), task(["x"], ["k (request 0)"])],
            "one request's part of another",
        ),
    ],
)
def test_requests_that_cannot_be_told_apart_are_not_listed(tasks, cause):
    unlisted = lowered(graph(*tasks)).unlisted
    assert unlisted.endswith(cause) and bool(unlisted) == bool(cause)


@pytest.mark.parametrize(
    ("limit", "needed", "tasks"),
    [
        ("MOST_RANGES", 3, [task(["x"], ["y"])] * 3),
        ("MOST_PAIRS", 12, [attention(0), attention(1)]),
    ],
)
def test_listing_stops_at_its_limits(monkeypatch, limit, needed, tasks):
    monkeypatch.setattr(accesses, limit, needed)
    assert not lowered(graph(*tasks)).unlisted
    monkeypatch.setattr(accesses, limit, needed - 1)
    assert f"more than {needed - 1} " in lowered(graph(*tasks)).unlisted


def test_the_copies_for_each_request_count_toward_the_limit_in_both_graphs(monkeypatch):
    """Each graph alone has 12 ranges, and all their views together are 15."""
    monkeypatch.setattr(accesses, "MOST_RANGES", 15)
    readers = [[task([view("k", offset + k)], ["nullptr"]) for k in range(3)] for offset in (0, 8)]
    graphs = [graph(attention(0), attention(1), *each) for each in readers]
    assert not lowered(graphs[0]).unlisted
    assert "more than 15 ranges" in lowered(*graphs).unlisted


def test_an_edited_copy_has_its_own_early_events():
    whole = TaskGraph(encode_file(chain()))
    assert whole.early_events == []
    early = whole.with_event(2, {"num_triggers": 0}).with_event(3, {"num_triggers": 0})
    assert (early.early_events, whole.thresholds.tolist()) == ([2, 3], [0, 1, 1, 1])
    assert (early.events[2].num_triggers, whole.events[2].num_triggers) == (0, 1)
    free = early.with_dependent_event(3, NONE)
    assert (free.early_events, free.tasks[3].dependent_event) == ([3], NONE)
    early.queues = [[1, 2, 3]]
    assert early.early_events == [2]
