"""`make bench`: runs each benchmark, or those named, and prints its table."""

import os
import platform
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.release import MissingReleaseError
from benchmarks.table import markdown

FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in FOLDER.glob("*.py") if "\ndef run(" in path.read_text())


def main(names):
    if unknown := set(names) - set(NAMES):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(NAMES)}")
    if len(names) == 1:
        try:
            table = markdown(list(import_module(f"benchmarks.{names[0]}").run()))
        except MissingReleaseError as error:
            sys.exit(f"cannot run the benchmark {names[0]}: {error}")
        print(f"\n## {names[0]}\n\n{table}")
        return
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    failed = []
    for name in names or NAMES:  # a process each, so that none warms up or crowds another
        sys.stdout.flush()
        if subprocess.call([sys.executable, "-m", "benchmarks", name]):
            failed.append(name)
    if failed:
        sys.exit(f"these benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
