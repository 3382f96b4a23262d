"""Runs the command where things go wrong: under caps, with a stuck solver, or hit by a signal."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.support.limits import PATIENCE
from tests.support.workers import running, until

#: Stands in for Z3 in a phase that ignores its time limit.
_STUCK_Z3 = """
import pathlib, time

def Context():
    pathlib.Path(__file__).with_name("solving").touch()
    time.sleep(600)

Solver = None
"""
#: Sends the process a signal just before a file is renamed for the nth time.
_SIGNAL_AT_RENAME = """
import itertools, signal, sys

renames = itertools.count(1)

def hook(event, arguments):
    if event == "os.rename" and ".schedproof-" in str(arguments) and next(renames) == {nth}:
        signal.raise_signal({stop})

sys.addaudithook(hook)
"""


def stuck_solver(folder):
    """The environment for it. The file `solving` appears in `folder` once it is stuck."""
    return _module(folder, "z3", _STUCK_Z3)


def signal_at_rename(folder, stop, nth=1):
    return _module(folder, "sitecustomize", _SIGNAL_AT_RENAME.format(stop=int(stop), nth=nth))


def _module(folder, name, text):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(text)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def cap(limits):
    for name, most in limits.items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))


@contextmanager
def started(*arguments, env=None, limits=None, closed=(), **streams):
    """The command, as a shell's foreground job. All that it starts must end soon after it.

    The working folder has to be the test's own, since orphans are known by it.
    """

    def prepare():
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.SIG_DFL)
        cap(limits or {})
        for descriptor in closed:
            os.close(descriptor)

    assert not _at_work_here(), "the working folder is shared"
    # Python would cache cut bytecode on a full disk, and each BLAS thread reserves address space.
    own = {"PYTHONDONTWRITEBYTECODE": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", "schedproof", *map(str, arguments)],
        env={**os.environ, **own, **(env or {})},
        preexec_fn=prepare,
        start_new_session=True,
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
    ) as process:
        try:
            yield process
            # A stuck solver ends itself after a minute at the soonest, which must not count.
            until(lambda: not _at_work_here(), seconds=45)
        finally:
            for stray in _at_work_here():
                stray.kill()


def outcome(process):
    stdout, stderr = process.communicate(timeout=PATIENCE)
    lines = [line for line in (stderr or "").splitlines() if not line.startswith("[")]
    return SimpleNamespace(returncode=process.returncode, stdout=stdout, errors=lines)


def finished(*arguments, **options):
    """Its status, its output, and the lines of standard error that are not progress."""
    with started(*arguments, **options) as process:
        return outcome(process)


def _at_work_here():
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()) == Path.cwd() and process.pid != os.getpid():
                found.append(process)
    return list(filter(running, found))
