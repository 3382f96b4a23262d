"""Hypothesis draws rewrites, and real gloo ranks judge what `same-values` says of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import verify
from schedproof.strategies import fx_graphs, fx_rewrites
from schedproof.strategies.rewrites.drawing import IDIOMS, IdiomUse, written
from tests.support.gloo_pool import GlooPool
from tests.support.limits import sampled
from tests.support.real_values import really_differ
from tests.support.rewrite_edits import edits
from tests.support.rewrite_search import (
    MODES,
    bucketed_by_inductor,
    judged,
    same_values,
)

pytestmark = pytest.mark.usefixtures("no_copies")

SOUND = [IdiomUse(name, form) for name, idiom in IDIOMS.items() for form in idiom.sound]
SPOILED = [IdiomUse(name, form) for name, idiom in IDIOMS.items() for form in idiom.spoiled]
WRONG = {("differ", "proved"), ("same", "refuted")}
#: An example takes about a second, most of it in Z3.
few = settings(max_examples=settings().max_examples // 33)


@pytest.fixture(scope="module")
def pool():
    with GlooPool(2) as pool:
        yield pool


def views(drawn):
    """All ranks together, and the last rank alone."""
    return [(drawn.after, drawn.before), (drawn.after[-1], drawn.before[-1])]


def named(step):
    return f"{step.idiom}-{step.form}"


@pytest.mark.parametrize("step", sampled(SOUND, every=7), ids=named)
def test_each_sound_form_keeps_the_real_results_and_is_proved(pool, step):
    drawn = written([step])
    assert not really_differ(pool, drawn.after, drawn.before)
    for after, before in views(drawn):
        report = verify(after, against=before, same_nodes=False)
        assert report.verdict == "proved", report


@pytest.mark.parametrize("step", sampled(SPOILED, every=6), ids=named)
def test_each_mistake_changes_the_real_results_and_is_refuted(pool, step):
    drawn = written([step])
    assert really_differ(pool, drawn.after, drawn.before)
    for after, before in views(drawn):
        assert same_values(after, before).verdict == "refuted"


@few
@given(drawn=fx_rewrites(spoiled=False))
def test_sound_rewrites_are_proved(pool, drawn):
    assert judged(pool, drawn.after, drawn.before) == {("same", "proved")}


@few
@given(drawn=fx_rewrites(spoiled=True))
def test_no_verdict_on_a_spoiled_rewrite_contradicts_the_real_results(pool, drawn):
    assert not judged(pool, drawn.after, drawn.before) & WRONG


@pytest.mark.parametrize("mode", sampled(MODES, every=4))
@settings(max_examples=settings().max_examples // 50)
@given(drawn=fx_rewrites(spoiled=False, max_steps=3))
def test_inductors_bucketing_is_proved_where_it_keeps_the_real_results(pool, mode, drawn):
    collectives = ["all_gathers", "mixed_all_gathers", "reduce_scatters", "all_reduces"]
    before = written([*(IdiomUse(name, "original", 7, 6) for name in collectives), *drawn.steps])
    outcome = judged(pool, bucketed_by_inductor(before.before, mode), before.before)
    # It ignores writes in place, so it may move a collective across one.
    assert not outcome & WRONG
    assert outcome == {("same", "proved")} or any("write" in step.idiom for step in drawn.steps)


@few
@given(data=st.data())
def test_no_verdict_on_a_blind_edit_contradicts_the_real_results(pool, data):
    rewrites = fx_rewrites(spoiled=False, max_steps=3).map(lambda d: (d.after, d.before))
    after, before = data.draw(rewrites | fx_graphs(max_steps=6).map(lambda g: ([g, g], [g, g])))
    assert not judged(pool, data.draw(edits(after)), before) & WRONG
