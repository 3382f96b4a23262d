"""The search of `same-values` is only as good as these rewrites. Real gloo says what they do."""

import pytest
from hypothesis import Phase, find, settings

from schedproof import InputError
from schedproof.strategies import fx_rewrites
from schedproof.strategies.rewrites.drawing import IDIOMS, IdiomUse, written
from tests.support.gloo_pool import GlooPool
from tests.support.rewrite_search import really_differ


def test_each_sound_form_keeps_the_real_results_and_each_spoiled_one_changes_them():
    wrong = []
    with GlooPool(2) as pool:
        for name, idiom in IDIOMS.items():
            for form in (*idiom.sound, *idiom.spoiled):
                drawn = written([IdiomUse(name, form)])
                if really_differ(pool, drawn.after, drawn.before) != bool(drawn.mistake):
                    wrong.append((name, form))
    assert not wrong


@pytest.mark.parametrize("spoiled", [False, True])
def test_the_simplest_rewrite_is_one_step(spoiled):
    first = settings(phases=[Phase.generate], database=None)
    drawn = find(fx_rewrites(spoiled=spoiled, world_size=3), lambda _: True, settings=first)
    assert len(drawn.steps) == 1
    assert len(drawn.before) == len(drawn.after) == 3
    assert drawn.mistake == ("transpose: layout" if spoiled else None)


def test_sizes_below_one_are_refused():
    with pytest.raises(InputError, match="1 or more"):
        fx_rewrites(world_size=0)
