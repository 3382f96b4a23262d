"""What is blamed is enough and is needed. The tests undo it themselves, and judge the result."""

import copy
from itertools import combinations, pairwise

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from schedproof import Plan, verify
from schedproof.proofs.blame import plans as plan_blame
from schedproof.specs.blame import Reordered, Requeued, SignalChanged, WaitChanged
from tests.support.plans import plan, plan_of


def undone(data, baseline, part):
    """Follows the docs' words, on the data of a plan file."""
    data = copy.deepcopy(data)
    tasks, queues = {task["id"]: task for task in data["tasks"]}, data["queues"]
    old = [name for row in baseline["queues"].values() for name in row]
    moves = [each for each in part if isinstance(each, Reordered | Requeued)]
    back = {move.task for move in moves}
    for row in queues.values():
        row[:] = [name for name in row if name not in back]
    for move in sorted(moves, key=lambda move: old.index(move.task)):
        anchor = move.other if isinstance(move, Reordered) else move.after
        row = next(queues[q] for q, row in baseline["queues"].items() if move.task in row)
        at = row.index(anchor) if anchor else -1
        if not getattr(move, "before", False):
            at += 1
            while at < len(row) and row[at] in back:
                at += 1
        row.insert(at, move.task)
    for each in part:
        if isinstance(each, WaitChanged):
            tasks[each.task]["waits"][each.event] = each.was
        elif isinstance(each, SignalChanged):
            others = [event for event in tasks[each.task]["signals"] if event != each.event]
            tasks[each.task]["signals"] = others + [each.event] * each.was
    return data


def keeps(claim, data, baseline):
    """By reachability alone: every event here has one signal, and each write is of a new buffer."""
    givers = {event: task["id"] for task in data["tasks"] for event in task["signals"]}
    earlier = {task["id"]: set() for task in data["tasks"]}
    for row in data["queues"].values():
        for first, then in pairwise(row):
            earlier[then].add(first)
    for task in data["tasks"]:
        waited = (event for event, count in task["waits"].items() if count)
        earlier[task["id"]].update(givers.get(event, task["id"]) for event in waited)
    for via in earlier:
        for before in earlier.values():
            if via in before:
                before |= earlier[via]
    if any(name in before for name, before in earlier.items()):
        return False
    pairs = [(maker, task["id"]) for task in baseline["tasks"] for maker in task["reads"]]
    if claim == "race-free":
        return all(a in earlier[b] or b in earlier[a] for a, b in pairs)
    return claim == "deadlock-free" or all(a in earlier[b] for a, b in pairs)


@st.composite
def changes(draw):
    """A sound plan, and a copy with several harmless moves and then one harmful edit."""
    names = [f"t{number}" for number in range(draw(st.integers(6, 14)))]
    home = {name: draw(st.sampled_from("pqr")) for name in names}
    tasks = []
    for at, name in enumerate(names):
        reads = draw(st.lists(st.sampled_from(names[:at]), max_size=2, unique=True)) if at else []
        waits = {maker: 1 for maker in reads if home[maker] != home[name]}
        tasks.append(
            {"id": name, "writes": [name], "reads": reads, "waits": waits, "signals": [name]}
        )
    baseline = {"tasks": tasks, "queues": {q: [n for n in names if home[n] == q] for q in "pqr"}}

    def edited(data, kinds):
        data, kind = copy.deepcopy(data), draw(st.sampled_from(kinds))
        task = draw(st.sampled_from(data["tasks"]))
        if kind in ("move", "requeue"):
            row = next(row for row in data["queues"].values() if task["id"] in row)
            row.remove(task["id"])
            row = row if kind == "move" else data["queues"][draw(st.sampled_from("pqr"))]
            row.insert(draw(st.integers(0, len(row))), task["id"])
        else:
            task[kind] = {} if kind == "waits" else []
        return data

    data = baseline
    for _ in range(draw(st.integers(3, 10))):
        if keeps("dependencies", tried := edited(data, ["move", "move", "requeue"]), baseline):
            data = tried
    for _ in range(8):
        harmed = edited(data, ["move", "move", "requeue", "waits", "signals"])
        if not keeps("dependencies", harmed, baseline):
            return harmed, baseline
    return assume(False)


@settings(max_examples=settings().max_examples // 4)
@given(changes())
def test_undoing_the_part_removes_the_finding_and_no_smaller_part_does(change):
    data, baseline = change
    report = verify(plan_of(data), plan_of(baseline), "graph")
    assert report.findings
    for finding in report.findings:
        part = finding.blame.differences
        assert part
        assert finding.witness[-1] == finding.blame.text
        if [each.claim for each in report.findings].count(finding.claim) > 1:
            continue
        assert keeps(finding.claim, undone(data, baseline, part), baseline)
        for smaller in (s for size in range(len(part)) for s in combinations(part, size)):
            assert not keeps(finding.claim, undone(data, baseline, smaller), baseline)


def texts(subject, baseline):
    report = verify(subject, baseline, "graph")
    return [finding.blame and finding.blame.text for finding in report.findings]


def fetches(buffers, *, dropped=""):
    tasks = [{"id": f"fill_{b}", "writes": [b], "signals": [b]} for b in buffers]
    tasks += [
        {"id": f"use_{b}", "reads": [b], "waits": {} if b in dropped else {b: 1}} for b in buffers
    ]
    return plan(tasks)


def test_each_of_two_faults_is_blamed_on_its_own_difference():
    report = verify(fetches("xyz", dropped="xz"), fetches("xyz"))
    assert {(f.tasks[1], *f.blame.differences) for f in report.findings} == {
        ("use_x", WaitChanged("use_x", "x", was=1, now=0)),
        ("use_z", WaitChanged("use_z", "z", was=1, now=0)),
    }


def test_a_fault_that_the_baseline_has_is_not_blamed_on_the_change():
    assert texts(fetches("xy", dropped="xy"), fetches("xy", dropped="x")) == [
        "the baseline has this fault too",
        "in the baseline, use_y waited for y to reach 1; undoing that removes this finding",
    ]


def test_a_baseline_that_hangs_elsewhere_is_said_to_fail_the_claim():
    def hanging_at(name):
        return plan([{"id": id, "waits": {"never": int(id == name)}} for id in "ab"])

    tasks = [{"id": id, "waits": {"never": 1}} for id in "ab"]
    assert texts(plan(tasks, {"q": ["a", "b"]}), plan(tasks, {"q": ["b", "a"]})) == [
        "the baseline fails deadlock-free too"
    ]
    assert "a did not wait for never;" in texts(hanging_at("a"), hanging_at("b"))[0]


def test_a_baseline_that_repeats_a_task_has_no_order_to_go_back_to():
    tasks = [{"id": "a", "signals": ["go"]}, {"id": "b", "waits": {"go": 1}}]
    assert texts(plan(tasks, {"q": ["b", "a"]}), plan(tasks, {"q": ["a", "b", "a"]})) == [None]


def in_pairs(count, swapped):
    """Every second task of a queue has moved, and `swapped` needs the one that it has passed."""
    order = [task ^ 1 for task in range(count)]
    needs = ([swapped], [swapped - 1])
    return (Plan.from_arrays(count, {"q": row}, needs=needs) for row in (order, range(count)))


def test_one_move_is_found_among_thousands():
    assert texts(*in_pairs(4_000, 3_001)) == [
        "in the baseline, 3000 stood before 3001; undoing that removes this finding"
    ]


def test_a_difference_far_from_the_tasks_of_the_finding_is_found():
    def relay(signals, order):
        tasks = [{"id": "giver", "signals": signals}, {"id": "taker", "waits": {"go": 1}}]
        tasks += [{"id": f"idle{n}"} for n in range(60)]
        return plan(tasks, {"a": ["giver"], "b": ["taker"], "c": [f"idle{n}" for n in order]})

    assert texts(relay([], reversed(range(60))), relay(["go"], range(60))) == [
        "in the baseline, giver signalled go; undoing that removes this finding"
    ]


def test_past_the_bound_nothing_is_blamed_and_the_report_is_otherwise_the_same(monkeypatch):
    pair = fetches("x", dropped="x"), fetches("x")
    blamed = verify(*pair)
    monkeypatch.setattr("schedproof.proofs.blame.search._MOST_COPIES", 2)
    report = verify(*pair)
    assert report.claims == blamed.claims
    assert [f.blame for f in report.findings] == [None, None]
    assert [f.witness for f in report.findings] == [f.witness[:-1] for f in blamed.findings]


def test_a_search_that_runs_out_of_copies_names_nothing(monkeypatch):
    """One finding stands for all the five races, so it takes all five waits."""
    buffers = [f"x{number}" for number in range(5)]
    pair = fetches(buffers, dropped=buffers), fetches(buffers)
    assert texts(*pair)[0].endswith(" and 1 more; undoing all 5 removes this finding")
    monkeypatch.setattr("schedproof.proofs.blame.search._MOST_COPIES", 10)
    assert texts(*pair) == [None, None]


def test_no_copy_is_made_of_a_proved_plan_or_of_one_with_other_tasks(monkeypatch):
    monkeypatch.setattr(plan_blame, "with_blame", None)
    assert verify(fetches("x"), fetches("x"))
    assert set(texts(fetches("x"), fetches("xy"))) == {None}
