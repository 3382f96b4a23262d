"""Verdicts on drawn eager programs, against real gloo and against emulated devices."""

from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, find, given, settings

from schedproof.specs.recording.allocator import CachingAllocator
from schedproof.specs.recording.events import HOST_STREAM
from schedproof.specs.recording.race_program import _RaceWalk
from schedproof.strategies import eager_programs
from tests.support.eager_search.trial import Disagreement, Judge, emulated
from tests.support.gloo_pool import GlooPool

pytestmark = pytest.mark.usefixtures("no_copies")

SEARCH = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}


@pytest.fixture(scope="module")
def pool():
    with GlooPool(4) as pool:
        yield pool


def searched(pool, programs, count, record_property):
    judge = Judge(pool)

    @settings(max_examples=count, report_multiple_bugs=False, **SEARCH)
    @given(programs)
    def agrees(program):
        judge.try_program(program)

    agrees()
    record_property("eager programs", dict(sorted(judge.tally.items())))
    tally = judge.tally
    assert tally["sound: proved"] >= count * 0.2
    assert tally["run on gloo"] >= count * 0.2
    assert tally["faulty: refuted"] >= count * 0.2
    return tally


def test_a_sample_of_programs_is_judged_rightly(pool, record_property):
    searched(pool, eager_programs(max_ranks=3), 40, record_property)


@pytest.mark.nightly
def test_a_thousand_programs_are_judged_rightly(pool, record_property):
    tally = searched(pool, eager_programs(), 1000, record_property)
    assert tally["faulty: unknown"] <= 30
    # The emulator misses a race that changes no number, and one that needs a rare schedule.
    assert tally["damaged, with no fault seen: refuted"] <= 50


def never_reuse(monkeypatch):
    monkeypatch.setattr(CachingAllocator, "_give_back", lambda *_: None)


def ignore_waits(monkeypatch):
    monkeypatch.setattr(_RaceWalk, "_await", lambda *_: None)


def let_waits_hold_the_host(monkeypatch):
    wait = _RaceWalk._wait
    monkeypatch.setattr(_RaceWalk, "_wait", lambda walk, _, *rest: wait(walk, HOST_STREAM, *rest))


@pytest.mark.parametrize(
    ("break_lowering", "kind"),
    [
        (never_reuse, "false proof"),
        (ignore_waits, "false alarm"),
        pytest.param(let_waits_hold_the_host, "false proof", marks=pytest.mark.nightly),
    ],
)
def test_the_search_finds_a_broken_rule(pool, monkeypatch, record_property, break_lowering, kind):
    judge = Judge(pool)

    @cache
    def disagrees(program):
        # Only a faulty program can give a false proof, and the emulator is quick to tell.
        if kind == "false proof" and not emulated(program)[1]:
            return False
        try:
            judge.try_program(program)
        except Disagreement as error:
            return error.kind == kind
        return False

    break_lowering(monkeypatch)
    programs = eager_programs(max_ranks=2, cuda=True, damaged=kind == "false proof")
    found = find(programs, disagrees, settings=settings(max_examples=500, **SEARCH))
    record_property(break_lowering.__name__, f"found at recording {judge.recordings}")
    monkeypatch.undo()
    assert judge.try_program(found).verdict == ("refuted" if found.damage else "proved")
