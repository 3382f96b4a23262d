"""Reads the traces of small distributed programs."""

from schedproof import record
from schedproof.specs.recording.recording import Ending


def finished(function, world_size=2, **options):
    """Records a program that checks its own values."""
    recording = record(function, world_size, **options)
    for trace in recording.ranks.values():
        assert not trace.detail, trace.detail
    assert {trace.ending for trace in recording.ranks.values()} == {Ending.FINISHED}
    return recording


def events(recording, *kinds, rank=0):
    return [event for event in recording.ranks[rank].events if isinstance(event, kinds)]


def codes(report):
    return {finding.code for finding in report.findings}
