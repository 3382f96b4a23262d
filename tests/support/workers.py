"""Work for other processes, which import it from here, and ways to watch them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.limits import PATIENCE

#: Sizes at which a layer is proved in a moment.
SMALL = ["--tp", "1", "--seq-size", "128", "--top-k", "2", "--cube-cores", "2"]


def square(item):
    """Kills its process if given "die", or a path that does not exist yet."""
    if isinstance(item, Path) and item.exists():
        return "survived"
    if isinstance(item, Path):
        item.touch()
    if not isinstance(item, int):
        os.kill(os.getpid(), signal.SIGKILL)
    return item * item


def linger(mark):
    """Starts a child, as a proof starts the solver, and waits for it."""
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]):
        Path(mark).touch()


def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
