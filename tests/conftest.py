import gc
import os
import sys
from unittest import mock

import pytest
from hypothesis import settings

from schedproof.pytest_plugin import register_profiles
from tests.support.answers import ask_once

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# It makes commands wrap their text. readline sets it for children, without telling `os.environ`.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")

register_profiles()
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "schedproof-ci"))

# Scanning what torch and transformers made at import, again and again, is a tenth of the run.
gc.set_threshold(50_000)


@pytest.fixture(scope="module", autouse=True)
def no_group_outlives_its_module():
    """The example models set up a fake process group as they need one, and leave it."""
    yield
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture(scope="module", autouse=True)
def z3_answers_once():
    with mock.patch("schedproof.proofs.smt.solver._Child.ask", ask_once):
        yield


def pytest_collection_finish():
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    """Prints the figures that tests record, since what a worker prints is lost."""
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{name}: {value}")


@pytest.fixture
def no_copies(monkeypatch):
    """For tests of many verdicts, which would spend most of their time on hints and blame."""
    monkeypatch.setattr("schedproof.proofs.copies._MOST_TASKS", 0)
