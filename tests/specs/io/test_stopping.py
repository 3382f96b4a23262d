"""As a library sees it. The commands meet real signals in harness/cli/test_troubles.py."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from schedproof.specs.io.stopping import tidying, uninterrupted


@pytest.fixture
def events():
    events = []
    before = signal.signal(signal.SIGTERM, lambda *_: events.append("handled"))
    yield events
    signal.signal(signal.SIGTERM, before)


def test_a_programs_own_handler_runs_after_uninterrupted_work(events):
    with uninterrupted():
        signal.raise_signal(signal.SIGTERM)
        events.append("worked")
    assert events == ["worked", "handled"]


def test_tidying_leaves_a_programs_own_handler_in_charge(events):
    with tidying(lambda: events.append("tidied")):
        signal.raise_signal(signal.SIGTERM)
        events.append("worked")
    assert events == ["handled", "worked", "tidied"]


def test_both_work_off_the_main_thread(events):
    def work():
        with tidying(lambda: events.append("tidied")), uninterrupted():
            events.append("worked")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    assert events == ["worked", "tidied"]
