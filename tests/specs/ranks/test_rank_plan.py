"""Streams, events, syncs and the reuse of freed memory."""

import random
import subprocess
import sys
from itertools import combinations

import pytest
from msgspec.structs import replace

from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.place import Place
from schedproof.specs.ranks.program import (
    HOST,
    Free,
    Launch,
    Record,
    Return,
    Synchronize,
    Wait,
    WaitEvent,
)
from schedproof.specs.ranks.region import Region
from tests.support.programs import all_reduce, allocate, check, op, outcome, program, touching

FILL, USE = op("fill", "a", writes=["x"]), op("use", "b", reads=["x"])
ON_HOST = op("use", reads=["x"])
RECORD = op("record", "a", kind=Record, event="e")
AWAIT = op("await", "b", kind=WaitEvent, event="e")
SYNC = op("sync", kind=Synchronize)
REDUCE = all_reduce("reduce", "x", "a")
RECORD_USE = op("used", "b", kind=Record, event="f")
AWAIT_USE = op("after use", "a", kind=WaitEvent, event="f")
LENT = [allocate("x", "a"), FILL, RECORD, AWAIT, USE]

PROGRAMS = {
    "two streams": ("race", [FILL, USE]),
    "one stream": ("proved", [FILL, op("use", "a", reads=["x"])]),
    "an event": ("proved", [FILL, RECORD, AWAIT, USE]),
    "an event that is recorded too early": ("race", [RECORD, FILL, AWAIT, USE]),
    "an event that is recorded after its wait": ("race", [FILL, AWAIT, RECORD, USE]),
    "an event that is recorded again": (
        "race",
        [FILL, RECORD, op("again", "c", kind=Record, event="e"), AWAIT, USE],
    ),
    "a stream follows the host": ("proved", [op("a"), op("fill", writes=["x"]), USE]),
    "the host does not follow a stream": ("race", [FILL, ON_HOST]),
    "the host waits for an event": (
        "proved",
        [FILL, RECORD, op("await", kind=WaitEvent, event="e"), USE],
    ),
    "a sync": ("proved", [op("first", "a"), FILL, SYNC, ON_HOST]),
    "a sync that comes too early": ("race", [SYNC, FILL, ON_HOST]),
    "a transfer follows its stream": ("proved", [FILL, REDUCE]),
    "a transfer on another stream": ("race", [USE, REDUCE]),
    "a wait": ("proved", [REDUCE, op("w", "b", kind=Wait, awaits=["reduce"]), USE]),
    "a wait on another stream": ("race", [REDUCE, op("w", "a", kind=Wait, awaits=["reduce"]), USE]),
    "a sync ends transfers": ("proved", [REDUCE, SYNC, ON_HOST]),
    "so does a second one": ("proved", [op("s", kind=Synchronize), REDUCE, SYNC, ON_HOST]),
    "a freed block that another stream still reads": (
        "race",
        [*LENT, Free(buffer="x"), allocate("y", "a")],
    ),
    "a freed block that the other stream is done with": (
        "proved",
        [*LENT, RECORD_USE, AWAIT_USE, Free(buffer="x"), allocate("y", "a")],
    ),
    "a block that is not freed": ("proved", [*LENT, allocate("y", "a")]),
    "a block of another stream's pool": ("proved", [*LENT, Free(buffer="x"), allocate("y", "c")]),
    "a block of the host's": (
        "proved",
        [allocate("x"), USE, Free(buffer="x"), allocate("y")],
    ),
    "a new buffer that another stream uses at once": (
        "race",
        [allocate("w", "a"), Free(buffer="w"), allocate("y", "a"), allocate("x", "a"), USE],
    ),
    "work after the return": ("lost-task", [op("return", kind=Return), FILL]),
}


@pytest.mark.parametrize("case", PROGRAMS)
def test_a_program(case):
    expected, instructions = PROGRAMS[case]
    assert outcome(check(program(*instructions))) == expected


def test_a_launch_and_its_transfer_each_touch_their_own_rows():
    even, odd = (Place("x", Region(start, 1, ((8, 2),))) for start in (0, 1))
    launch = replace(all_reduce("p", even), accesses=touching(writes=[odd]))
    assert outcome(check(program(launch))) == "proved"
    assert outcome(check(program(op("a", "s", reads=[odd]), launch))) == "race"


def test_a_task_waits_for_no_more_than_it_must():
    again = op("again", kind=Synchronize)
    plan = lower([program(op("h"), op("i"), FILL, op("f", "a"), REDUCE, SYNC, again)])[0].plan
    assert (plan.task("fill").waits, plan.task("i").signals) == ({"i done": 1}, ["i done"])
    assert set(plan.task("again").waits) == {"sync done", "reduce launched"}


def test_a_race_between_streams_shows_the_run_and_both_lines():
    [finding] = check(program(USE, REDUCE)).findings
    assert finding.where == {"use": "train.py:use", "reduce": "train.py:reduce"}
    assert any("stream b starts use" in step for step in finding.witness)


def test_launches_meet_in_the_hosts_order_whatever_their_streams():
    def rank(first, second):
        launches = {"p": all_reduce("p", "x", first), "q": all_reduce("q", "y", second)}
        return program(*launches.values(), SYNC)

    assert outcome(check([rank("a", "b"), rank("b", HOST)])) == "proved"


@pytest.mark.parametrize(("second", "expected"), [("a", "deadlock"), ("b", "proved")])
def test_a_wait_holds_up_only_its_own_stream(second, expected):
    def rank(one, other):
        wait = op("w", "a", kind=Wait, awaits=["p"])
        return program(
            all_reduce("p", "x", "a", group=one), wait, all_reduce("q", "y", second, group=other)
        )

    assert outcome(check([rank("g", "h"), rank("h", "g")], transport="gloo")) == expected


def test_ranks_that_share_a_program_are_lowered_once_and_get_the_same_plan():
    def rank():
        return program(
            FILL, REDUCE, op("w", kind=Wait, awaits=["reduce"], needs=["reduce"]), ON_HOST
        )

    shared, apart = lower([rank()] * 3)[0], lower([rank(), rank(), rank()])[0]
    assert (len({id(each) for each in shared.ranks}), shared.plan) == (1, apart.plan)
    use, wait = shared.plan.task("rank2:use"), shared.plan.task("rank1:w")
    assert (use.reads, use.op, use.where) == (["rank2:x"], "use", "train.py:use")
    assert wait.waits == {"rank1:reduce done": 1, "launch 1 on group 0": 3}
    assert wait.needs == ["rank1:reduce"]


def drawn_program(draw):
    operators = []
    for index in range(draw.randrange(2, 11)):
        name, stream, buffer = f"n{index}", draw.choice([HOST, "a", "b"]), draw.choice("xy")
        launches = [each.name for each in operators if isinstance(each, Launch)]
        operators.append(
            draw.choice(
                [
                    op(name, stream, reads=[buffer]),
                    op(name, stream, writes=[buffer]),
                    op(name, stream, kind=Record, event="e"),
                    op(name, stream, kind=WaitEvent, event="e"),
                    op(name, stream, kind=Wait, awaits=launches[-1:]),
                    op(name, stream, kind=Synchronize),
                    all_reduce(name, buffer, stream),
                ]
            )
        )
    return operators


def races(operators):
    """By the definition: what has surely ended when each operator or transfer starts."""
    ended, touches = {}, {}
    for index, each in enumerate(operators):
        earlier = operators[:index]
        direct = [other.name for other in earlier if other.stream in (each.stream, HOST)]
        direct += [f"{launch}*" for launch in each.awaits]
        if isinstance(each, WaitEvent):
            direct += [other.name for other in earlier if isinstance(other, Record)][-1:]
        if isinstance(each, Synchronize):
            direct = list(ended)
        ended[each.name] = set(direct).union(*(ended[name] for name in direct))
        touches[each.name] = each.accesses
        if isinstance(each, Launch):
            ended[f"{each.name}*"] = {each.name, *ended[each.name]}
            touches[f"{each.name}*"] = each.transfer
    return any(
        ours.place == theirs.place and (ours.mode or theirs.mode) and a not in ended[b]
        for a, b in combinations(touches, 2)
        for ours in touches[a]
        for theirs in touches[b]
    )


def test_drawn_programs_race_just_when_the_definition_says():
    draw, seen = random.Random(0), []
    for _ in range(300):
        operators = drawn_program(draw)
        seen.append(outcome(check(program(*operators))))
        assert seen[-1] == ("race" if races(operators) else "proved"), operators
    assert min(seen.count("race"), seen.count("proved")) > 50


def test_a_program_is_checked_without_torch():
    code = (
        "import sys; from tests.support.programs import *;"
        "import schedproof.proofs.ranks.memory, schedproof.proofs.ranks.rewrite;"
        "print(check([program(all_reduce('a', 'x'))] * 2).verdict, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "proved False\n"
