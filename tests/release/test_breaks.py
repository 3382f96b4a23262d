"""The comparisons with the release notice each kind of break, and let additions pass."""

import pytest

from tests.release import breaks
from tests.release.hints import CHANGED
from tests.release.interface import parameters

REPORT = {"claims": [{"claim": "a", "verdict": "proved"}], "count": 1, "notes": []}
FLAG = {
    "spellings": ["-f", "--format"],
    "required": False,
    "default": "'text'",
    "values": 1,
    "repeats": False,
    "choices": ["text", "json"],
}


def released(a, b=1, *, c=2, **options): ...


@pytest.mark.parametrize(
    ("new", "found"),
    [
        ({**REPORT, "warnings": []}, []),
        ({**REPORT, "claims": [{"claim": "b"}, *REPORT["claims"]]}, []),
        ({"claims": REPORT["claims"], "notes": []}, ["$.count is gone"]),
        ({**REPORT, "count": True}, ["$.count was 1, and is True"]),
        ({**REPORT, "notes": ["x"]}, ["$.notes was [], and is ['x']"]),
        ({**REPORT, "claims": [{"claim": "a"}]}, ["$.claims[0].verdict is gone"]),
        ({**REPORT, "claims": []}, [f"$.claims was {REPORT['claims']}, and is []"]),
    ],
)
def test_a_report_may_gain_keys_and_lose_or_change_none(new, found):
    assert breaks.in_json(REPORT, new) == found


def test_a_report_may_own_up_to_a_further_assumption_and_drop_none():
    assert breaks.in_json({"assumptions": ["a"]}, {"assumptions": ["b", "a"]}) == []
    assert breaks.in_json({"assumptions": ["a"]}, {"assumptions": ["b"]}) != []


def test_the_only_note_that_a_report_may_gain_is_a_simulated_time():
    assert breaks.in_json({"notes": ["a"]}, {"notes": ["a", "simulated, at 1 us"]}) == []
    assert breaks.in_json({"notes": ["a"]}, {"notes": ["a", "b"]}) != []
    assert breaks.in_json({"notes": ["a"]}, {"notes": ["simulated, at 1 us"]}) != []


@pytest.mark.parametrize(
    ("new", "found"),
    [
        (lambda a, b=1, d=0, *, c=2, e=0, **more: None, None),
        (lambda x, b=1, *, c=2, **options: None, "missing a required argument: 'x'"),
        (lambda a, *, b=1, c=2, **options: None, "too many positional arguments"),
        (lambda a, b=1, *, c=2, d, **options: None, "argument: 'd'"),
        (lambda a, d=0, b=1, *, c=2, **options: None, "b has moved"),
        (lambda a, b=1, *, c=3, **options: None, "the default of c was 2"),
        (lambda a, b, *, c=2, **options: None, "missing a required argument: 'b'"),
        (lambda a, b=1, *, c=2: None, "it takes no further options"),
    ],
)
def test_a_function_may_only_gain_optional_parameters(new, found):
    listed = breaks.in_call(parameters(released), new)
    assert found in listed[0] if found else listed == []


@pytest.mark.parametrize(
    ("new", "found"),
    [
        ([{**FLAG, "choices": ["text", "json", "xml"]}, {**FLAG, "spellings": ["-g"]}], []),
        ([], ["-f is gone"]),
        ([{**FLAG, "spellings": ["-f"]}], ["-f has lost --format"]),
        ([{**FLAG, "choices": ["text"]}], ["-f has lost json"]),
        ([{**FLAG, "default": "'json'"}], ["-f: default was 'text', and is 'json'"]),
        ([{**FLAG, "values": 0}], ["-f: values was 1, and is 0"]),
        ([{**FLAG, "required": True}], ["-f is now required"]),
    ],
)
def test_a_command_may_only_gain_optional_flags_and_choices(new, found):
    assert breaks.in_command([FLAG], new) == found


def test_a_hint_may_change_only_to_the_words_that_are_listed_for_it():
    old, new = next(iter(CHANGED.items()))
    assert breaks.in_json({"hint": old}, {"hint": new}) == []
    assert breaks.in_json({"hint": old}, {"hint": "other words"}) != []
    assert breaks.in_json({"hint": "a"}, {"hint": "a: move b"}) != []
