"""Runs the `schedproof` command."""

import contextlib
import io
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

from schedproof.cli.main import main


def run(*arguments):
    """In this process, which is quick."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    with (
        mock.patch.object(sys, "argv", ["schedproof", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code
        finally:
            signal.signal(signal.SIGINT, on_ctrl_c)
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in (out, err))
    return SimpleNamespace(returncode=status, stdout=stdout, stderr=stderr)


def spawn(*arguments, **options):
    """In a process of its own, as users run it."""
    command = [sys.executable, "-m", "schedproof", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.run(command, check=False, **options)
