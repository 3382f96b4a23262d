"""The generated reference is up to date, and leaves nothing without words."""

from importlib import import_module

import pytest

from manual import api, commands
from manual.markdown import escaped, table
from manual.pages import GENERATED, text_of


@pytest.mark.parametrize("page", GENERATED, ids=lambda page: page.name)
def test_a_generated_page_is_up_to_date(page):
    assert page.read_text(encoding="utf-8") == text_of(page), "run `make reference`"


def test_every_public_name_and_method_has_a_docstring():
    entries = [entry for module in api.MODULES for _, entry in api.entries(module)]
    members = [member for entry in entries if entry.is_class for member in api.members(entry)]
    described = [*entries, *filter(api.is_computed, members)]
    assert [each.path for each in described if not each.docstring] == []


@pytest.mark.parametrize("module", ["schedproof", "schedproof.strategies"])
def test_the_source_shows_the_names_that_an_import_gives(module):
    assert {name for name, _ in api.entries(module)} >= set(import_module(module).__all__)


def test_every_option_has_a_help_text():
    options = [(c.command_path, option) for c in commands.contexts() for option in c.command.params]
    flags = [(path, option) for path, option in options if option.param_type_name == "option"]
    assert len(flags) > 100
    assert [(path, flag.name) for path, flag in flags if not (flag.help or flag.hidden)] == []


def test_a_help_text_stays_text():
    assert escaped("rank<N>.pt2 * 2, `a < b * c`") == r"rank&lt;N>.pt2 \* 2, `a < b * c`"
    assert table(["A"], [["x|\ny"]]) == "| A |\n| --- |\n| x\\| y |"
