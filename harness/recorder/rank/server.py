"""Imports torch once, and forks a rank for each request. It ends when the parent's socket closes.

It outlives its rank, and for a moment its parent, so it can tidy up after either is killed.
"""

import ctypes
import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from schedproof.recorder.orders import RankFiles
from schedproof.recorder.workspace import Workspace

_PR_SET_CHILD_SUBREAPER = 36


def serve(parent: socket.socket) -> None:
    gc.disable()  # scanning what the imports make, again and again, is a seventh of the start
    import torch._dynamo  # every optimizer imports it, which takes as long as torch

    try:
        from schedproof.recorder.rank.main import run_rank
    except (AttributeError, ImportError) as error:  # the stand-ins rest on torch's private names
        sys.exit(
            f"schedproof cannot record under torch {torch.__version__} ({error}). "
            "It is tested with torch 2.13: pip install 'torch==2.13.*'"
        )
    if sys.platform == "linux":  # a rank's orphans come to us, even from other sessions
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    gc.freeze()
    gc.enable()
    while True:
        request, descriptors, _, _ = socket.recv_fds(parent, 4096, 3)
        if not request:
            return
        files = RankFiles(Path(os.fsdecode(request)))
        workspace = Workspace(files.folder.parent)
        with workspace.in_use() as lock:
            if (pid := os.fork()) == 0:
                os.setsid()
                os.close(lock)
                parent.close()
                run_rank(files, *descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            asked = b""
            with suppress(OSError):
                asked = parent.recv(1)
            status = _reap(pid)
        try:
            parent.sendall(str(status).encode())
        except OSError:
            asked = b""
        if not asked:
            workspace.clear()
            return


def _reap(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    while orphans := _children():
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)
    return status


def _children() -> list[int]:
    """Only Linux lists them."""
    lists = Path("/proc/self/task").glob("*/children")
    return [int(pid) for each in lists for pid in each.read_text().split()]


if __name__ == "__main__":
    with suppress(ConnectionError, FileNotFoundError):  # the parent has gone, and its folder too
        serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
