"""Runs the examples of the README and of each page in docs/."""

import re
import shlex
import sys
import textwrap
import types
from pathlib import Path

import pytest

from schedproof import verify
from schedproof.kinds.table import FORMATS
from tests.support.cli import run
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.M | re.S)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def check_session(session):
    for command, shown in re.findall(r"^\$ schedproof (.*)\n((?:(?!\$ ).*\n)*)", session, re.M):
        done = run(*shlex.split(command, comments=True))
        assert done.returncode != 2 or "error:" in shown, done.stderr
        for line in filter(str.strip, shown.splitlines()):
            pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
            assert re.search(pattern, done.stdout + done.stderr), (line, done.stdout)


@pytest.fixture
def own_formats():
    """A page may register a format, which no other test is to meet."""
    before = list(FORMATS)
    yield
    FORMATS[:] = before


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch, own_formats):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for language, title, body in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(body)
        elif language == "python":
            exec(compile(body, f"<{page.name}>", "exec"), vars(module))
        elif language == "console":
            check_session(body)


@each_page
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_readmes_finding_is_the_one_that_torchs_schedule_gets():
    from examples.deferred_receives import on_paper

    (shown,) = [body for kind, _, body in BLOCK.findall(PAGES[0].read_text()) if kind == "text"]
    report = verify(on_paper("ZBVZeroBubble", True), p2p="buffered")
    assert textwrap.indent(shown, "  ") in str(report)
