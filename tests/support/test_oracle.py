"""The oracle judges the engines, so its answers are pinned on small known cases."""

import pytest

from tests.support.oracle import CLAIMS, judge

WRITE, READ = {"writes": ["x"]}, {"reads": [["x", 2, 4]]}
SIGNAL = {"signals": ["e"]}


def plan(queues, channels=None, **tasks):
    """`queues` is such as "ab c": one letter a task, one word a queue, named from q0."""
    return {
        "tasks": [{"id": id, **fields} for id, fields in tasks.items()],
        "queues": {f"q{index}": list(row) for index, row in enumerate(queues.split(" "))},
        "channels": channels or {},
    }


def wait(count):
    return {"waits": {"e": count}}


def post(tag):
    return {"posts": {"c": tag}}


def outcome(*plans, **options):
    result = judge(*plans, **options)
    return "".join(result.verdicts[claim][0] for claim in CLAIMS), *sorted(result.codes)


BOTH = {"c": ["q0", "q1"]}
PROVED, RACE, DEADLOCK = ("ppppp",), ("pprpp", "race"), ("pruup", "deadlock")
BROKEN, MISMATCH = ("ppprp", "broken-dependency"), ("ppppr", "mismatched-message")


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (plan("ab", a=WRITE, b=READ), PROVED),
        (plan("a b", a=WRITE, b=READ), RACE),
        (plan("a b", a=READ, b=READ), PROVED),
        (plan("a b", a={"accumulates": ["x"]}, b={"accumulates": ["x"]}), PROVED),
        (plan("a b", a={"accumulates": ["x"]}, b=READ), RACE),
        (plan("a b", a={"writes": [["x", 0, 2]]}, b=READ), PROVED),
        (plan("a b", a={"writes": [["x", 3, 3]]}, b=READ), PROVED),
        (plan("a b", a=WRITE | SIGNAL, b=READ | wait(1)), PROVED),
        (plan("a b", a=WRITE | SIGNAL, b=READ | wait(0)), RACE),
        (plan("a b", a=WRITE | SIGNAL, b=READ | wait(2)), DEADLOCK),
        (plan("a b c", a=WRITE | SIGNAL, b=SIGNAL, c=READ | wait(1)), RACE),
        (plan("ab c", a=WRITE | SIGNAL, b=SIGNAL, c=READ | wait(1)), PROVED),
        (plan("a b c", a=WRITE | {"signals": ["e", "e"]}, b=SIGNAL, c=READ | wait(2)), PROVED),
        (plan("ba", a=SIGNAL, b=wait(1)), DEADLOCK),
        (plan("a b", a={}, b={"needs": ["a"]}), BROKEN),
        (plan("a", a={"needs": ["a"]}), BROKEN),
        (plan("aa", a={}), ("ruuuu", "repeated-task")),
        (plan("z", a={}), ("ruuuu", "extra-task", "lost-task")),
        (plan("a b", BOTH, a=post(1), b=post("1")), PROVED),
        (plan("a b", BOTH, a=post(1), b=post(2)), MISMATCH),
        (plan("a b", BOTH, a=post(1), b={}), MISMATCH),
        (plan("a b", {"c": ["q0"]}, a=post(1), b=post(1)), MISMATCH),
    ],
)
def test_a_plan_alone(subject, expected):
    assert outcome(subject) == expected


@pytest.mark.parametrize(
    ("subject", "baseline", "expected"),
    [
        (plan("ba", a=READ, b=READ), plan("ab", a=READ, b=READ), PROVED),
        (plan("ba", a=WRITE, b=READ), plan("ab", a=WRITE, b=READ), BROKEN),
        (plan("ba", a={}, b={}), plan("ab", a={}, b={"needs": ["a"]}), BROKEN),
        (plan("ab", a=WRITE, b=READ), plan("a b", a=WRITE, b=READ), ("pppup",)),
        (plan("ba", a={}, b={"needs": ["a"]}), plan("a", a={}, b={}), BROKEN),
        (plan("a", a=WRITE), plan("a", a=READ), ("ruuuu", "changed-task")),
        (plan("a", a={"writes": ["x", ["x", 0, 2**63 - 1]]}), plan("a", a=WRITE), PROVED),
        (plan("a", a={}), plan("ab", a={}, b={}), ("ruuuu", "lost-task")),
        (plan("ab", a={}, b={}), plan("a", a={}), ("ruuuu", "extra-task")),
        (plan("a ", {"c": ["q0"]}, a=post(1)), plan("a ", BOTH, a=post(1)), PROVED),
    ],
)
def test_a_plan_against_a_baseline(subject, baseline, expected):
    assert outcome(subject, baseline) == expected


def test_conflicts_keep_a_serial_order():
    subject = plan("abc", a=WRITE, b=READ, c=READ)
    assert outcome(subject, serial="acb") == PROVED
    assert judge(subject, serial="bac").broken == {("b", "a")}
