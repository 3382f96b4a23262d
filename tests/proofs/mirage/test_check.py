import random
from collections import Counter

import pytest

from schedproof import InputError, verify
from tests.support.mirage import (
    ATTENTION,
    DATA,
    NONE,
    SPLIT_K,
    chain,
    faults_of,
    graph,
    random_graph,
    saved,
    task,
    view,
)

FAULTS = {"deadlock": "hang", "race": "race", "broken-dependency": "overlap"}


def check(made, against=None, **options):
    return verify(made, against, "graph", **options)


def verdicts(report):
    return [report.claim(name).verdict for name in ("deadlock-free", "race-free", "dependencies")]


def attention(request, output="out", cache="k", **more):
    inputs = ["qkv", cache, f"{cache}v", "qn", "kn", "cos", "sin"]
    rows = view(output, 0, [2, 4], [4, 1])
    return task(inputs, [rows], type=ATTENTION, request_id=request, **more)


@pytest.mark.parametrize("cases", [100, pytest.param(2000, marks=pytest.mark.nightly)])
def test_verdicts_are_those_of_every_run_of_the_runtime(cases):
    rng, seen = random.Random(cases), Counter()
    for _ in range(cases):
        made, workers = random_graph(rng), rng.choice([1, 2, 2, 3])
        faults = faults_of(made, workers, rng.randint(1, min(workers, 2)))
        report = check(made, workers=workers)
        assert report.verdict == ("refuted" if faults else "proved"), (made, workers)
        codes = {FAULTS[finding.code] for finding in report.findings}
        # The interpreter follows no run past an overlap.
        assert codes <= faults or "overlap" in faults, (made, workers)
        for claim, fault in (("deadlock-free", "hang"), ("race-free", "race")):
            assert report.claim(claim).verdict != "proved" or fault not in faults, (made, workers)
        seen.update(codes or ["sound"])
    assert min(seen[each] for each in ("sound", *FAULTS.values())) > cases // 20


@pytest.mark.parametrize(
    "name",
    ["2_layers", "2_layers_4_requests", "36_layers"],
)
def test_qwen3_is_proved_for_any_count_of_workers(name):
    report = verify(DATA / f"qwen3_{name}.json.gz", engine="graph")
    assert report.verdict == "proved"
    assert "any number of workers" in report.claim("permutation").covered
    assert any("each request has rows" in line for line in report.assumptions)


@pytest.mark.parametrize(
    ("name", "every"),
    [
        ("2_layers", 112),
        pytest.param("2_layers", 1, marks=pytest.mark.nightly),
        pytest.param("2_layers_4_requests", 4, marks=pytest.mark.nightly),
        pytest.param("36_layers", 300, marks=pytest.mark.nightly),
    ],
)
def test_qwen3_is_refuted_when_a_threshold_is_one_off(name, every):
    made = saved(name)
    for position in {1, *range(len(made["all_events"]) - 1, 0, -every)}:
        event = made["all_events"][position]
        right = event["num_triggers"]
        for wrong in (right - 1, right + 1):
            event["num_triggers"] = wrong
            report = check(made)
            assert report.verdict == "refuted", (position, wrong)
            hangs = wrong > right or (wrong == 0 and event["event_type"] != 900)
            assert (report.findings[0].code == "deadlock") == hangs
            assert report.findings[0].hint.endswith(f" on event {position}")
        event["num_triggers"] = right


def test_a_low_threshold_that_is_enough_at_first_fails_in_a_later_iteration():
    """Event 2's second trigger comes after its waiter, and is left over for the next iteration."""
    late = graph(
        task(["x"], ["y"], triggers=2),
        task(["y"], ["z"], waits=2, triggers=3),
        task(["x"], ["u"], waits=3, triggers=2),
        task(["x"], ["v"], triggers=4),
        task(["x"], ["w"], waits=4),
    )
    late["all_events"][2]["num_triggers"] = 1
    assert faults_of(late, 2, 1, iterations=1) == set()
    assert "race" in faults_of(late, 2, 1, iterations=2)
    finding = check(late, workers=2).findings[0]
    assert finding.message.startswith("iteration 2 on 2 workers: identity#")
    assert "identity#2(y)" in finding.tasks
    assert finding.hint == "num_triggers counts only 1 of the 2 triggers of event 2"
    late["all_events"][2]["num_triggers"] = 2  # the edit that the hint does not name
    assert check(late, workers=2).findings[0].code == "deadlock"


def test_each_count_of_workers_that_mirage_uses_is_checked():
    """The first task waits for one that stands behind it only if there are 30 workers."""
    fillers = [task(["x"], [f"y{n}"]) for n in range(29)]
    made = graph(task(["b"], ["c"], waits=2), *fillers, task(["a"], ["b"], triggers=2))
    assert check(made, workers=20).verdict == "proved"
    (finding,) = check(made).findings
    assert finding.message.startswith(
        "iteration 1 on 30 workers: identity#2(c) waits for a trigger"
    )


def test_a_race_at_one_count_proves_nothing_of_the_others():
    report = check(graph(task(["x"], ["y"]), task(["y"], ["z"])))
    assert verdicts(report) == ["unknown", "refuted", "unknown"]
    assert "identity#2(y) writes y[0:8]" in report.findings[0].message


def test_a_task_that_the_end_does_not_wait_for_is_named():
    report = check(graph(task(["x"], ["y"], triggers=2), task(["x"], ["z"])), workers=2)
    assert verdicts(report) == ["unknown", "unknown", "refuted"]
    assert "can end before identity#2(y) has finished" in report.findings[0].message


def test_a_task_outside_the_launch_is_lost():
    made = chain()
    made["all_events"][1]["last_task_id"] = 3
    (finding,) = check(made).findings
    assert (finding.code, finding.tasks) == ("lost-task", ["identity#3(z)"])
    assert finding.hint.endswith(": set first_task_id=2 last_task_id=4 on event 1")


def test_the_hint_of_a_race_gives_no_task_a_second_wait():
    def hint(*tasks):
        return check(graph(*tasks), workers=4).findings[0].hint

    writer, after = task(["x"], ["y#(1)"], triggers=2), task(["x"], ["u"], waits=2)
    assert hint(writer, after, task(["y#(1)"], ["z"])) == (
        "identity#4(z) has no dependent_event, so it does not wait for identity#2(y#(1)): "
        "set dependent_event=2 on identity#4(z)"
    )
    other = task(["x"], ["v"], triggers=3)
    assert hint(writer, after, other, task(["y#(1)"], ["z"], waits=3)).startswith(
        "identity#5(z) waits only for event 3, and no trigger of identity#2(y#(1)) leads to that"
    )


def test_requests_have_their_own_rows_and_pages():
    assert check(graph(attention(0), attention(1))).verdict == "proved"
    assert "out[0:16]" in check(graph(attention(0), attention(0, cache="c"))).findings[0].message
    assert "k[0:8]" in check(graph(attention(0), attention(0, "other"))).findings[0].message


def test_a_request_may_own_any_row():
    reader = task([view("out")], ["z"], waits=2)
    report = check(graph(attention(0, triggers=2), attention(1), reader))
    assert "out (request 1)" in report.findings[0].message


def test_split_k_tasks_add_into_one_tile_together():
    adding = task(["x", "w"], ["y"], type=SPLIT_K)
    assert check(graph(adding, adding)).verdict == "proved"
    assert check(graph(adding, task(["y"], ["z"]))).verdict == "refuted"


def edited(where, position, **fields):
    made = chain()
    made[where][position] |= fields
    return made


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        (chain() | {"grids": []}, "not modelled: 'grids'"),
        (edited("all_tasks", 2, resident_task_id=0), "not modelled: 'resident_task_id'"),
        (edited("all_tasks", 2, inputs=[view("x") | {"alias": "y"}]), "not modelled: 'alias'"),
        (edited("all_events", 2, resets=True), "not modelled: 'resets'"),
        (edited("all_events", 2, event_type=901), "event 2 has type 901"),
        (edited("all_events", 1, first_task_id=1), "must not launch task 0 or task 1"),
        (edited("all_tasks", 3, task_type=0), "only one that ends its worker"),
        (edited("all_tasks", 3, trigger_event=1), "only one that triggers event 1"),
        (edited("all_tasks", 3, trigger_event=0), "shuts a scheduler down"),
        (edited("all_tasks", 3, dependent_event=2**32 + 2), "the GPUs 0 and 1"),
        (edited("all_tasks", 3, dependent_event=0x1E << 56 | 2), "through NVSHMEM"),
        (edited("all_tasks", 3, task_type=302), "through NVSHMEM"),
        (edited("all_tasks", 3, task_type=777), "type 777 are not known"),
        (edited("all_tasks", 0, dependent_event=2), "task 0, which ends each worker, waits"),
    ],
)
def test_what_is_not_modelled_is_unknown(made, reason):
    report = check(made)
    assert verdicts(report) == ["unknown"] * 3
    assert reason in report.claim("deadlock-free").reason
    assert check(chain(), made).claim("dependencies").verdict == "unknown"


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        (edited("all_tasks", 3, task_type=254), "what tasks of type 254 touch"),
        (edited("all_tasks", 3, task_type=120), "what tasks of type 120 touch"),
        (edited("all_tasks", 3, outputs=[view("z", data_type=999)]), "unknown data type"),
        (graph(attention(-1)), "names no request"),
        (graph(attention(1, task_offset=0)), "overwrites"),
        (graph(attention(0), attention(2**16)), "keeps only 16 bits"),
    ],
)
def test_unknown_accesses_leave_only_races_open(made, reason):
    report = check(made)
    assert verdicts(report) == ["proved", "unknown", "proved"]
    assert reason in report.claim("race-free").reason


def test_a_task_that_triggers_nothing_is_not_proved():
    made = graph(task(["x"], ["y"], triggers=NONE), task(["y"], ["z"]))
    assert "triggers no event" in check(made, workers=1).claim("deadlock-free").reason


def test_a_queue_longer_than_its_ring_is_not_proved(monkeypatch):
    monkeypatch.setattr("schedproof.proofs.mirage.doubts._RING", 2)
    assert "may overflow" in check(chain(), workers=1).claim("deadlock-free").reason
    assert check(chain(), workers=2).verdict == "proved"


def test_more_workers_than_the_runtime_takes_are_not_proved():
    assert check(chain(), workers=160).verdict == "proved"
    assert "at most 160 workers" in check(chain(), workers=161).claim("deadlock-free").reason


def test_a_task_whose_accesses_are_not_declared_is_still_named_by_its_type():
    made = edited("all_tasks", 3, task_type=254)
    made["all_events"][2]["num_triggers"] = 2
    assert "moe_w13_linear_sm100#3(z)" in check(made).findings[0].message


def test_the_queues_of_a_v2_file_are_its_own():
    def with_queues(made, *queues):
        return check(made | {"v2_worker_task_queues": queues, "v2_smem_planner": {}})

    assert with_queues(chain(), [1, 3], [2]).verdict == "proved"
    assert with_queues(chain(), [1, 3, 2]).findings[0].code == "deadlock"
    assert with_queues(chain(), [1, 2]).findings[0].code == "lost-task"
    assert "just once" in with_queues(chain(), [1, 2, 3], [3]).findings[0].hint
    unordered = edited("all_tasks", 3, dependent_event=NONE)
    assert with_queues(unordered, [1, 2], [3]).findings[0].code == "race"
    assert "overlaps its tasks" in with_queues(unordered, [1, 2, 3]).claim("race-free").reason


def test_a_baseline_is_matched_by_what_its_tasks_do():
    a, b = task(["x"], ["y"]), task(["x"], ["z"])
    assert check(graph(b, a), graph(a, b)).verdict == "proved"
    other_weight = check(graph(task(["w"], ["y"]), b), graph(a, b))
    assert [finding.code for finding in other_weight.findings] == ["changed-task"]
    turned = graph(task(["y"], ["z"], triggers=2), task(["x"], ["y"], waits=2))
    assert check(turned).verdict == "proved"
    assert [finding.code for finding in check(turned, chain()).findings] == ["broken-dependency"]


def test_both_engines_decide_a_small_graph():
    assert verify(chain()).claim("race-free").engines == ["graph", "z3"]


@pytest.mark.parametrize("workers", [0, 4097, True, 2.0])
def test_a_count_of_workers_is_checked(workers):
    with pytest.raises(InputError, match="workers must be a whole number from 1 to 4096"):
        check(chain(), workers=workers)
