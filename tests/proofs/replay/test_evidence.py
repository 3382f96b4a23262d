"""The data that replay gives for each fault."""

import json
import pickle
import subprocess
import sys
from dataclasses import asdict, replace

from schedproof import verify
from schedproof.specs.evidence import (
    AccessChange,
    Conflict,
    Demand,
    Link,
    Misfit,
    MisfitTask,
    Overtaking,
    PostChange,
    Poster,
    Slot,
    Stop,
    Turn,
)
from schedproof.specs.plan.columns import Mode
from schedproof.specs.report import stored
from tests.support.plans import document, plan, plan_of, racing
from tests.support.shared import ROOT


def seen(data, against=None):
    return verify(plan_of(data), against, engine="graph").findings[0].evidence


def test_a_race_gives_the_range_and_the_run():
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
    )


def test_a_cycle_gives_each_link():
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


def test_a_starved_wait_gives_its_counts():
    data = document()
    data["tasks"][1]["waits"]["x_ready"] = 3
    stop = Stop(queue="cube", task="matmul", event="x_ready", reached=1, needed=3, supply=1)
    assert seen(data).stops == (stop,)


def test_a_mismatch_gives_both_sides_and_a_match_only_if_some_order_matches():
    def posting(*rows):
        queues = {f"r{r}": [f"{tag}{r}" for tag in row] for r, row in enumerate(rows)}
        tasks = [{"id": id, "posts": {"dp": id[0]}} for ids in queues.values() for id in ids]
        return document(tasks, queues, channels={"dp": list(queues)})

    assert [side.match for side in seen(posting("abc", "acb")).sides] == ["c0", "b1"]
    short = seen(posting("ab", "a"))
    assert (short.position, short.agreed) == (1, "a")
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
