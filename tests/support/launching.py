"""For tests of the recorder's processes."""

import time


def assert_finished(recording):
    for trace in recording.ranks.values():
        assert trace.ending == "finished", trace.detail


def contents(folder):
    """Everything below a folder, with each file's bytes and time."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in folder.rglob("*")
    }


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
