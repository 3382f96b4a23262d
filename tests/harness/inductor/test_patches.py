from types import ModuleType

import pytest

from schedproof.inductor import patches


def test_a_name_that_torch_lacks_fails_at_every_try():
    owner = ModuleType("changed")
    for _ in range(2):
        with pytest.raises(AttributeError, match="gone"):
            patches._wrap(owner, "gone", print)
