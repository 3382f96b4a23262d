"""A saved recording is written whole, and read only if it is the run that was saved."""

import errno
import json
import os
from typing import get_args

import msgspec
import pytest

from schedproof import InputError
from schedproof.specs.recording import events as e
from schedproof.specs.recording.folder import (
    HEADER,
    read_events,
    read_recording,
    trace_name,
    write_recording,
)
from schedproof.specs.recording.recording import Ending, RankTrace
from tests.support.saved_runs import (
    VERSION_1,
    VERSION_1_COMPILED,
    compiling,
    every_event,
    forge,
    summing,
    trace_of,
)


@pytest.fixture
def folder(tmp_path):
    write_recording(summing(), tmp_path / "new" / "run")
    return tmp_path / "new" / "run"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


STORED = {VERSION_1: every_event, VERSION_1_COMPILED: compiling}


def dated(recording, folder):
    """As plain data, with the time at which the folder was written."""
    written = (folder / "schedproof-recording.json").stat().st_mtime
    return msgspec.to_builtins(recording) | {"made_at": written}


@pytest.mark.parametrize("stored", STORED, ids=lambda each: each.name)
def test_a_folder_of_version_1_still_opens(stored):
    assert msgspec.to_builtins(read_recording(stored)) == dated(STORED[stored](), stored)


def test_the_stored_folders_have_every_kind_of_event():
    stored = [event for each in STORED for event in read_recording(each).ranks[0].events]
    assert set(map(type, stored)) == set(get_args(e.TraceEvent))


def test_all_that_is_saved_comes_back(folder):
    """The earlier recording goes, and a hidden file stays."""
    (folder / ".gitignore").write_text("*")
    recording = every_event()
    recording = msgspec.structs.replace(recording, ranks={1: recording.ranks[1]})
    write_recording(recording, folder)
    assert msgspec.to_builtins(read_recording(folder)) == dated(recording, folder)
    assert sorted(contents(folder)) == [".gitignore", trace_name(1), HEADER]


def test_a_long_trace_is_compact_and_the_same_each_time(tmp_path):
    events = [*summing().ranks[0].events, *(e.Marked(9 + n, 1, 2) for n in range(40_000))]
    trace = RankTrace(events=events, ending=Ending.FAILED, detail="no such file: \udcff")
    recording = msgspec.structs.replace(summing(), ranks={0: trace}, source="\udcff.py")
    for name in "ab":
        write_recording(recording, tmp_path / name)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert len(contents(tmp_path / "a")[trace_name(0)]) < 4 * len(events)
    again = read_recording(tmp_path / "a")
    assert (again.ranks[0].events, again.source) == (events, r"\udcff.py")


def test_nothing_but_a_recording_is_saved_over(folder):
    (folder / "model.pt").write_text("weights")
    before = contents(folder)
    with pytest.raises(InputError, match=r"it holds model\.pt, which is no part of a recording"):
        write_recording(every_event(), folder)
    with pytest.raises(InputError, match="cannot write a recording: Not a directory"):
        write_recording(every_event(), folder / "model.pt")
    assert contents(folder) == before


def test_a_failed_save_changes_nothing(folder, monkeypatch):
    before, synced = contents(folder), []

    def fsync(descriptor):
        synced.append(descriptor)
        if len(synced) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    for target in (folder, folder.parent / "other"):
        with pytest.raises(InputError, match="cannot write a recording: No space left"):
            write_recording(every_event(), target)
    assert contents(folder) == before and list(folder.parent.iterdir()) == [folder]


def test_a_killed_ranks_half_line_is_dropped(folder, tmp_path):
    (tmp_path / "stream").write_bytes(trace_of(folder)[:-5])
    assert read_events(tmp_path / "stream") == summing().ranks[0].events[:-1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2, "ranks": 0}, "it has version 2, and only 1 is read; upgrade schedproof"),
        ({"format": "other"}, "its format is 'other'"),
        ({"world_size": 1}, "it lists a rank outside its world of 1"),
        ({"world_size": 2**40}, r"Expected `int` <= 1048576 - at `\$.world_size`"),
        ({"ranks": []}, "Expected `array` of length >= 1"),
        ({"holow": True}, "Object contains unknown field `holow`"),
    ],
)
def test_a_bad_header_is_refused(folder, change, cause):
    (folder / HEADER).write_text(json.dumps(json.loads((folder / HEADER).read_text()) | change))
    with pytest.raises(InputError, match=f"{HEADER}: {cause}"):
        read_recording(folder)


def rewrite(change, name=None):
    def damage(folder):
        old = (folder / name).read_bytes() if name else trace_of(folder)
        (folder / (name or trace_name(0))).write_bytes(change(old))

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / HEADER).unlink(), f"but {HEADER} is missing"),
        (lambda folder: (folder / trace_name(1)).unlink(), r"rank1\S* is missing"),
        (lambda folder: (folder / trace_name(2)).touch(), "does not list rank2"),
        (rewrite(lambda text: text.replace(b'"rank": 1', b'"rank": 0'), HEADER), "a rank twice"),
        (rewrite(lambda data: data[:-20], trace_name(0)), r"rank0\S*: the gzip data is cut short"),
        (rewrite(lambda text: text[:-5]), r"rank0\S*: line 7: this is no event"),
        (rewrite(lambda text: text[: text.rindex(b'["Ran')]), "it has 6 events, but 7 were saved"),
        (rewrite(lambda text: text.replace(b"16", b"8")), "its digest is not the one in"),
        (rewrite(lambda text: text.replace(b"NewGroup", b"Novel")), "line 2: this is no event"),
        (rewrite(lambda text: text.replace(b"nccl", b"\xff")), "line 2: this is no event"),
        (rewrite(lambda text: b'["Stepped",' + b"[" * 10**5), "line 1: this is no event"),
    ],
)
def test_a_cut_edited_or_mixed_recording_is_refused(folder, damage, cause):
    damage(folder)
    with pytest.raises(InputError, match=cause):
        read_recording(folder)


def test_a_trace_that_inflates_past_the_limit_is_refused(folder):
    write_recording(every_event(), folder)
    with pytest.raises(InputError, match=r"rank0\S*: the file inflates to more than the limit"):
        read_recording(folder, len(trace_of(folder)) - 1)


def started(*arguments, **fields):
    return e.Started(9, 3, 1, 2, (e.Operation(*arguments, **fields),))


def touching(*arguments):
    return e.Ran("aten.add", 1, 2, writes=(e.Extent(4, *arguments),))


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (e.Synchronized(9), "no earlier line introduces site 9"),
        (e.Marked(9, 8, 2), "no earlier line introduces stream 8"),
        (e.AwaitedMark(5, 1, 2), "no earlier line introduces mark 5"),
        (e.AwaitedWork(9, 1, 2), "no earlier line introduces work 9"),
        (e.TookOver(9), "no earlier line introduces handoff 9"),
        (e.Started(9, 8, 1, 2, ()), "no earlier line introduces group 8"),
        (e.Started(9, 3, 1, 2, ()), "it has no operation"),
        (e.NewStream(1, 2), "there is a stream 1 already"),
        (e.Allocated(4, "device", 1, 1, 2), "there is a buffer 4 already"),
        (e.Allocated(9, "device", -1, 1, 2), "its size is negative"),
        (e.NewGroup(9, "1", (1,), "gloo", False, 2), "rank 0, whose trace this is, is no member"),
        (e.NewGroup(9, "1", (0, 2), "gloo", False, 2), "a member is outside the world of 2"),
        (e.NewGroup(9, "1", (0, 0), "gloo", False, 2), "a member is listed twice"),
        (started("allreduce"), "no collective is named 'allreduce'"),
        (started("isend"), "its isend names no peer"),
        (started("broadcast", peer=2), "the peer 2 is outside its group of 2 ranks"),
        (started("all_to_all", gives=(1,)), "it has 1 split for its group of 2 ranks"),
        (started("all_to_all", takes=(1, -1)), "a split is negative"),
        (started("barrier", site=8), "no earlier line introduces site 8"),
        (started("all_reduce", (e.Contents("int8", (2**30, 2**30)),)), "a tensor's size is"),
        (started("all_reduce", (e.Contents("int8", (1,) * 65),)), "a tensor has more than 64"),
        (started("all_reduce", reads=(e.Extent(4, -1, 1),)), "an extent is negative"),
        (touching(0, 2**56), "an extent is negative, or not below the limit"),
        (touching(0, 1, ((2**30, 2**30),)), "an extent is negative, or not below the limit"),
        (touching(0, 1, ((0, 8),)), "an extent has rows that are empty, or that overlap"),
        (touching(0, 4, ((2, 8), (2, 6))), "an extent has rows that are empty, or that overlap"),
    ],
)
def test_an_event_that_no_run_gives_is_refused_at_its_line(folder, event, cause):
    forge(folder, trace_of(folder) + msgspec.json.encode(event) + b"\n")
    with pytest.raises(InputError) as caught:
        read_recording(folder)
    assert f"{trace_name(0)}: line 8: {type(event).__name__}: {cause}" in str(caught.value)
