"""What each form really computes is tested beside the claim, in proofs/values/test_search.py."""

import pytest
from hypothesis import Phase, find, settings

from schedproof import InputError
from schedproof.strategies import fx_rewrites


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
