"""The stand-ins neither hide a fault nor make one up."""

from functools import partial

import pytest

import schedproof
from tests.support import cuda_programs as programs


def codes(program, *args):
    report = schedproof.verify(schedproof.record(partial(program, *args), 2))
    assert report.verdict in ("proved", "refuted"), report
    return {finding.code for finding in report.findings}


QUICK = ("save", "tolist")


@pytest.mark.parametrize(
    "reader",
    [pytest.param(n, marks=[] if n in QUICK else pytest.mark.nightly) for n in programs.READERS],
)
def test_reading_pinned_memory_races_with_the_copy_into_it(reader):
    assert codes(programs.read_pinned, [reader], False) == {"race"}


def test_reading_pinned_memory_after_a_polling_loop_is_proved():
    assert codes(programs.read_pinned, list(programs.READERS), True) == set()


def test_reading_device_memory_waits_for_the_current_stream():
    assert codes(programs.read_device) == set()


def test_a_query_whose_answer_is_ignored_hides_no_race():
    assert codes(programs.ignore_query) == {"race"}


def test_a_branch_on_a_query_is_never_proved():
    report = schedproof.verify(schedproof.record(programs.branch_on_query, 2))
    assert report.verdict == "unknown" and "depends on timing" in str(report)


def test_record_stream_keeps_a_block_that_is_resized_away():
    assert codes(programs.resize_in_use, False) == {"race"}
    assert codes(programs.resize_in_use, True) == set()


def test_unseeded_device_generators_differ_by_rank():
    assert "mismatched-message" in codes(programs.drop_layers, False)
    assert codes(programs.drop_layers, True) == set()


def test_clipping_gradients_does_not_hold_the_host():
    assert codes(programs.clip_and_read_pinned) == {"race"}


def test_a_fused_optimizer_keeps_its_scale_on_the_device():
    assert codes(programs.step_scaled_and_fused) == set()
