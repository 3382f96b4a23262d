"""Follows a page of the docs as its reader would, in the working folder.

A block with a title is a file to save, or an edit to that file if it is a `diff`. A `python` block
is run. In a `console` block each command is run, and has to print the lines below it, in which
`...` stands for any text. Other blocks are only shown.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.cli import run

BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)


def execute(program, *arguments):
    """Runs a page's command with the tests' own Python."""
    if program == "schedproof":
        return run(*arguments)
    start = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}[program]
    return subprocess.run([*start, *arguments], capture_output=True, text=True, check=False)


def follow(page, namespace, execute=execute):
    for language, title, body in BLOCK.findall(page.read_text()):
        if title and language == "diff":
            edit(Path(title), body)
        elif title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(body)
        elif language == "python":
            exec(compile(body, f"<{page.name}>", "exec"), namespace)
        elif language == "console":
            check_session(body, execute)


def edit(file, diff):
    lines = diff.splitlines()
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != sign) for sign in "+-")
    assert file.read_text().count(old) == 1, (file, old)
    file.write_text(file.read_text().replace(old, new))


def check_session(session, execute=execute):
    done = None
    for command, shown in COMMAND.findall(session):
        if command == "echo $?":
            assert done.returncode == int(shown), done.stdout + done.stderr
            continue
        done = execute(*shlex.split(command, comments=True))
        printed = done.stdout + done.stderr
        if command.startswith("schedproof"):
            assert done.returncode != 2 or "error:" in shown, printed
        else:
            assert done.returncode == 0 or re.search("failed|Error", shown), printed
        for line in filter(str.strip, shown.splitlines()):
            pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
            assert re.search(pattern, printed), (line, printed)
