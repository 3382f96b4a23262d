"""Reference data that lies beside the checkout and is not part of it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def shared(relative):
    """The path of a reference file. Skips the calling test if it is absent."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"the reference data {relative} is not beside this checkout")
    return path
