import pytest

from schedproof import Plan, verify
from tests.support.plans import plan
from tests.support.shared import ROOT


def sharing(first, second):
    tasks = [
        {"id": "fetch", "writes": [first], "where": "f.py:1"},
        {"id": "matmul", "reads": [second], "where": "f.py:2"},
    ]
    return verify(plan(tasks), engine="graph")


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        ("x", "x ", "'x' and 'x '"),
        ("kv cache", "KV\tcache", "'KV\\tcache' and 'kv cache'"),
        ("größe", "GRÖSSE", "'GRÖSSE' and 'größe'"),
        ("caf\xe9", "cafe\u0301", "'cafe\\u0301' and 'caf\\xe9'"),
        ("x", "\uff58", "'x' and '\\uff58'"),
        ("x", "x\u200b", "'x' and 'x\\u200b'"),
        ("kv", "k\u200dv", "'kv' and 'k\\u200dv'"),
        ("kv", "k\xadv", "'kv' and 'k\\xadv'"),
    ],
)
def test_a_slip_that_hides_a_race_gets_a_warning(first, second, shown):
    report = sharing(first, second)
    (warning,) = report.warnings
    assert (report.verdict, warning.code) == ("proved", "similar-names")
    assert warning.message == (
        f"{shown} differ only in case, spaces or Unicode form, and are checked as different buffers"
    )
    assert warning.where == {"fetch": "f.py:1", "matmul": "f.py:2"}


@pytest.mark.parametrize("names", [("x", "y"), ("X1", "X 2"), ("cafe", "café"), ("x_1", "x1")])
def test_names_that_differ_in_more_get_none(names):
    assert sharing(*names).warnings == []


def test_events_are_compared_with_events_only():
    tasks = [
        {"id": "a", "signals": ["done"], "writes": ["DONE"]},
        {"id": "b", "waits": {"Done": 1}, "where": "f.py:2"},
    ]
    report = verify(plan(tasks), engine="graph")
    (warning,) = report.warnings
    assert (report.verdict, warning.where) == ("refuted", {"b": "f.py:2"})
    assert warning.message.endswith("different events")
    assert "DONE" not in warning.message


def test_many_slips_are_one_warning():
    names = [f"{x}{i}" for i in range(100) for x in "xX"]
    (warning,) = verify(plan([{"id": "a", "reads": names}]), engine="graph").warnings
    assert warning.message.endswith("; the same goes for 99 more sets of names")


def test_names_that_are_made_from_numbers_are_not_made_for_this():
    subject = Plan.from_arrays(2, {"q": [0, 1]}, writes=([0, 1], [0, 1], 0, 8))
    subject.buffers._name = None
    assert verify(subject, engine="graph").warnings == []


def test_the_example_files_get_no_warning():
    files = [path for path in (ROOT / "examples/schedules").iterdir() if path.is_file()]
    assert files
    assert [w for path in files for w in verify(path, engine="graph").warnings] == []
