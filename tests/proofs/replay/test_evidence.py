"""The data that replay gives for each fault, and that its edits do what they are aimed at."""

import json
import pickle
import random
import subprocess
import sys
from collections import Counter
from copy import deepcopy
from dataclasses import asdict, replace

from schedproof import verify
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.specs.evidence import (
    AccessChange,
    AddEvent,
    Conflict,
    Demand,
    DropNeed,
    Link,
    Misfit,
    MisfitTask,
    MoveAhead,
    Overtaking,
    PostChange,
    Poster,
    SetWait,
    Slot,
    Stop,
    Turn,
)
from schedproof.specs.plan.columns import Mode
from schedproof.specs.report import stored
from tests.support.plan_dicts import random_plan, to_dict
from tests.support.plans import document, plan, plan_of, racing
from tests.support.shared import ROOT


def seen(data, against=None):
    return verify(plan_of(data), against, engine="graph").findings[0].evidence


def edited(data, edit):
    data = deepcopy(data)
    tasks = {task["id"]: task for task in data["tasks"]}
    task = tasks[edit.task]
    match edit:
        case MoveAhead():
            (queue,) = (queue for queue in data["queues"].values() if edit.task in queue)
            queue.remove(edit.task)
            queue.insert(queue.index(edit.of), edit.task)
        case SetWait():
            assert task.get("waits", {}).get(edit.event) == edit.was
            task.setdefault("waits", {})[edit.event] = edit.count
        case AddEvent():
            task.setdefault("waits", {})["new"] = 1
            signaller = tasks[edit.signaller]
            signaller["signals"] = [*signaller.get("signals", ()), "new"]
        case DropNeed():
            task["needs"] = [name for name in task["needs"] if name != edit.needed]
    return data


def mended(data):
    return verify(plan_of(edited(data, seen(data).edit)), engine="graph").verdict == "proved"


def test_a_race_gives_the_range_the_run_and_the_wait_that_mends_it():
    tasks = [
        {"id": "w", "writes": [["x", 0, 8]], "signals": ["done"], "where": "f.py:1"},
        {"id": "go", "signals": ["e"]},
        {"id": "r", "accumulates": [["x", 4, 12]], "waits": {"e": 1}},
    ]
    assert seen(document(tasks)) == Overtaking(
        tasks=("w", "r"),
        where={"w": "f.py:1"},
        demand=Demand.CONFLICT,
        held=Turn("q0", "w"),
        other=Turn("q2", "r"),
        conflict=Conflict(buffer="x", start=4, stop=8, held=Mode.WRITE, other=Mode.ACCUMULATE),
        lead_up=(Turn("q1", "go"),),
        waits=(("e", 1),),
        held_started=True,
        edit=SetWait("r", "done", 1),
    )
    assert mended(document(tasks))


def test_a_cycle_gives_each_link_and_the_move_that_breaks_it():
    tasks = [
        {"id": "recv_a", "waits": {"from_b": 1}},
        {"id": "send_a", "signals": ["from_a"]},
        {"id": "b", "waits": {"from_a": 1}, "signals": ["from_b"]},
    ]
    data = document(tasks, {"qa": ["recv_a", "send_a"], "qb": ["b"]})
    once = {"reached": 0, "needed": 1, "supply": 1}
    assert seen(data).links == (
        Link(queue="qa", task="recv_a", event="from_b", owed_by="b", behind="b", **once),
        Link(queue="qb", task="b", event="from_a", owed_by="send_a", behind="recv_a", **once),
    )
    assert seen(data).edit == MoveAhead("send_a", "recv_a")
    assert mended(data)


def test_a_cycle_that_no_move_breaks_has_no_edit():
    assert seen(document([{"id": "a", "waits": {"e": 1}, "signals": ["e"]}])).edit is None


def test_a_starved_wait_gives_its_counts():
    data = document()
    data["tasks"][1]["waits"]["x_ready"] = 3
    stop = Stop(queue="cube", task="matmul", event="x_ready", reached=1, needed=3, supply=1)
    assert seen(data).stops == (stop,)
    assert mended(data)


def test_a_mismatch_gives_both_sides_and_a_move_only_if_some_order_matches():
    def posting(*rows):
        queues = {f"r{r}": [f"{tag}{r}" for tag in row] for r, row in enumerate(rows)}
        tasks = [{"id": id, "posts": {"dp": id[0]}} for ids in queues.values() for id in ids]
        return document(tasks, queues, channels={"dp": list(queues)})

    assert seen(posting("abc", "acb")).edit == MoveAhead("b1", "c1")
    assert mended(posting("abc", "acb"))
    short = seen(posting("ab", "a"))
    assert (short.position, short.agreed, short.edit) == (1, "a", None)
    assert short.sides == (
        Poster(queue="r0", task="b0", tag="b", posts=2),
        Poster(queue="r1", task=None, tag=None, posts=1),
    )


def test_a_post_from_outside_gives_the_queue_and_the_members():
    data = document([{"id": "a", "posts": {"c": "t"}}, {"id": "b"}], channels={"c": ["q1"]})
    stray = seen(data)
    assert (stray.tasks, stray.channel, stray.queue, stray.members) == (("a",), "c", "q0", ("q1",))


def test_misqueued_tasks_give_their_slots_and_what_changed():
    twice = seen(document([{"id": "a"}], {"p": ["a"], "q": ["a"]}))
    assert twice.how is Misfit.REPEATED
    assert twice.examples == (MisfitTask(task="a", slots=(Slot("p", 0), Slot("q", 0))),)
    channels = {"c": ["q0"]}
    before = plan([{"id": "a", "reads": ["x", "y"], "posts": {"c": "t"}}], channels=channels)
    after = document([{"id": "a", "reads": ["y", ["x", 0, 9]]}], channels=channels)
    assert seen(after, before).examples[0].changes == (
        AccessChange(Mode.READ, ("x",), (("x", 0, 9),)),
        PostChange((("c", "t"),), ()),
    )


def test_each_edit_of_two_tasks_orders_them_and_a_wait_never_deadlocks():
    edits = Counter()
    for seed in range(600):
        data = to_dict(plan_of(random_plan(random.Random(seed))))
        for finding in verify(plan_of(data), engine="graph").findings:
            evidence = finding.evidence
            if not isinstance(evidence, Overtaking) or evidence.edit is None:
                continue
            edits[type(evidence.edit)] += 1
            after = plan_of(edited(data, evidence.edit))
            if isinstance(evidence.edit, DropNeed):
                assert evidence.held.task not in after.task(evidence.held.task).needs
                continue
            run = Interpreter(after).run
            held, other = map(list(after.ids).index, evidence.tasks)
            started = run(held=[held, other] if evidence.is_race else [held]).started
            assert not (other in started and (held in started or not evidence.is_race))
            assert isinstance(evidence.edit, MoveAhead) or len(run().started) == len(after)
    assert set(edits) == {MoveAhead, SetWait, AddEvent, DropNeed}


def test_evidence_survives_pickling_but_is_neither_compared_nor_stored():
    report = verify(plan_of(racing()), engine="graph")
    finding = report.findings[0]
    assert pickle.loads(pickle.dumps(report)).findings[0].evidence == finding.evidence
    assert replace(finding, evidence=None) == finding
    assert "evidence" not in stored(report)["findings"][0]
    assert json.loads(json.dumps(asdict(report)))["findings"][0]["code"] == "race"


def test_proving_a_file_makes_none_of_its_classes():
    code = (
        "import pathlib, sys, schedproof\n"
        "for file in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    print(schedproof.verify(file, engine='graph').verdict)\n"
        "print('schedproof.specs.evidence' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, ROOT / "examples/schedules"])
    assert printed.split() == [b"proved", b"proved", b"proved", b"False"]
