"""Runs the examples of the README and of each page in docs/, and follows their links."""

import re
import shutil
import sys
import types

import jsonschema
import pytest
import yaml
from check_jsonschema.builtin_schemas import get_builtin_schema

from schedproof import __version__
from schedproof.kinds.table import FORMATS
from tests.support.manual import BLOCK, check_session, follow
from tests.support.shared import ROOT

README, DOCS = ROOT / "README.md", ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
each_page = pytest.mark.parametrize(
    "page", [README, *MANUAL], ids=lambda page: page.relative_to(ROOT).as_posix()
)


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in found]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    words = (re.sub(r"\]\([^)]*\)|[^\w\- ]", "", heading) for heading in headings)
    return {heading.lower().replace(" ", "-") for heading in words}


def dead_links(page):
    return [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.fixture
def own_formats():
    """A page may register a format, which no other test is to meet."""
    before = list(FORMATS)
    yield
    FORMATS[:] = before


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch, own_formats):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    if page == README:  # Only its reader stands in the checkout.
        shutil.copytree(ROOT / "examples", "examples")
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    follow(page, vars(module))


def test_the_tutorials_workflow_is_valid_and_runs_a_command_of_the_tutorial():
    tutorial = (DOCS / "tutorial.md").read_text()
    [workflow] = [yaml.safe_load(b) for kind, _, b in BLOCK.findall(tutorial) if kind == "yaml"]
    workflow["on"] = workflow.pop(True)  # YAML 1.1 reads that key as a boolean.
    jsonschema.validate(workflow, get_builtin_schema("github-workflows"))
    action = workflow["jobs"]["prove"]["steps"][-1]
    assert action["uses"] == f"OWNER/schedproof@v{__version__}"
    assert f"$ schedproof run {action['with']['run']}\n" in tutorial


@pytest.mark.parametrize(
    "session",
    [
        "$ schedproof explain race\nrace: All is well.\n",
        "$ schedproof explain race\n$ echo $?\n1\n",
        "$ schedproof verify missing.json\n",
        "$ python -c 'raise SystemExit(1)'\n",
    ],
)
def test_a_session_that_shows_what_does_not_happen_fails(session):
    with pytest.raises(AssertionError):
        check_session(session)


@each_page
def test_links_lead_somewhere(page):
    assert dead_links(page) == []


def test_a_link_to_a_missing_page_or_heading_is_dead(tmp_path):
    page = tmp_path.resolve() / "page.md"
    page.write_text("# Why `a.b`?\n[1](#why-ab) [2](page.md#why) [3](gone.md) [4](page.md)\n")
    assert dead_links(page) == [(page, "why"), (page.with_name("gone.md"), "")]


def test_every_page_is_in_the_nav_or_the_index():
    nav = re.findall(r"[\w/.-]+\.md", (ROOT / "mkdocs.yml").read_text())
    listed = {DOCS / name for name in nav} | {file for file, _ in links(DOCS / "index.md")}
    assert [page for page in MANUAL if page not in listed and not page.is_symlink()] == []


@pytest.mark.parametrize("page", [README, DOCS / "index.md"], ids=lambda page: page.name)
def test_the_front_pages_list_the_guides_and_the_main_pages(page):
    main = ["tutorial", "glossary", "contributing"]
    main += [f"reference/{name}" for name in ("commands", "api", "codes", "reports", "trust")]
    wanted = {*(DOCS / f"{name}.md" for name in main), *DOCS.glob("guides/*.md")}
    assert wanted - {file for file, _ in links(page)} == set()
