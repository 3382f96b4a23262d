"""Runs the same work under the release 0.2.0 and under today's code, each in a child process.

    with both() as (old, new):
        before, after = old.python(SNIPPET, 1000), new.python(SNIPPET, 1000)
        print(float(before.printed) / float(after.printed), after.megabytes)
        new.schedproof("verify", path, status=1).cpu_seconds

A snippet has to run under both, so it imports public names or the paths that 0.2.0 had. The release
is unpacked afresh, so its first large plan also pays for numba's compiler: ask for `repeats=2`.
"""

import compileall
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.table import measure

ROOT = Path(__file__).resolve().parents[1]
VERSION = "0.2.0"
COMMIT = "ddc24ed"


class MissingReleaseError(Exception):
    """The clone has no history to unpack the release from."""


@dataclass(frozen=True)
class Code:
    """A version of schedproof. Its methods take `status` and `repeats`, and return a `Cost`."""

    name: str
    folder: Path | None = None  # holds the package; without it, the installed one is used

    def python(self, snippet, *arguments, **options):
        """Runs source text, with the arguments in `sys.argv[1:]`."""
        return self._run("-c", snippet, *arguments, **options)

    def schedproof(self, *arguments, **options):
        """Runs a command line."""
        return self._run("-m", "schedproof", *arguments, **options)

    def _run(self, *arguments, repeats=1, **options):
        # PYTHONPATH comes before the installed package, and the child's own children inherit it.
        path = os.pathsep.join(str(folder) for folder in (self.folder, ROOT) if folder)
        environment = os.environ | {"PYTHONPATH": path}
        return measure(sys.executable, *arguments, env=environment, repeats=repeats, **options)


TODAY = Code("today")


@contextmanager
def released():
    """The release, unpacked into a folder that lasts as long as the block."""
    with tempfile.TemporaryDirectory(prefix="schedproof-release-") as folder:
        package = Path(folder, "schedproof")
        _unpack("harness", package)
        for part in ("specs", "core", "proofs"):
            _unpack(part, package / part)
        compileall.compile_dir(package, quiet=1)  # or its first run alone would pay for this
        yield Code(VERSION, Path(folder))


@contextmanager
def both():
    """The release and today's code."""
    with released() as old:
        yield old, TODAY


def _unpack(tree, target):
    command = ["git", "-C", ROOT, "archive", f"{COMMIT}:{tree}"]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        raise MissingReleaseError(
            f"this clone lacks commit {COMMIT}, the release {VERSION} that is measured beside "
            "today's code; in a shallow clone, run `git fetch --unshallow`"
        )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(target, filter="data")
