"""Runs the `schedproof` command."""

import contextlib
import io
import os
import re
import subprocess
import sys
from types import SimpleNamespace

from schedproof.cli.main import status_of


def run(*arguments):
    """In this process, which is quick."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = status_of([*map(str, arguments)])
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in (out, err))
    return SimpleNamespace(returncode=status, stdout=stdout, stderr=_without_progress(stderr))


def spawn(*arguments, **options):
    """In a process of its own, as users run it."""
    command = [sys.executable, "-m", "schedproof", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    # Once readline is imported, a child would inherit a COLUMNS that `os.environ` does not have.
    options.setdefault("env", os.environ)
    done = subprocess.run(command, check=False, **options)
    if isinstance(done.stderr, str):
        done.stderr = _without_progress(done.stderr)
    return done


def _without_progress(errors):
    """Whether a command is slow enough to report its progress depends on the machine's load."""
    return re.sub(r"(?m)^\[\d+ s\] .*\n", "", errors)
