"""Where the tests' data is: our own in `tests/data/`, and other projects' beside the checkout."""

import gzip
import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
#: Model-made reference data. Each JSON file states its provenance.
DATA = ROOT / "tests" / "data"


def megakernel_figures(name):
    return json.loads(gzip.decompress((DATA / f"megakernel/{name}.json.gz").read_bytes()))


def public_file(relative):
    """Another project's schedule, which is not ours to check in. Skips the test if it is absent."""
    path = ROOT.parent / "shared" / "data" / "public" / relative
    if not path.exists():
        pytest.skip(f"the public schedule {relative} is not beside this checkout")
    return path
