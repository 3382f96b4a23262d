"""An option is written once, in its kind, and reaches the check from every way of giving it."""

import json
from pathlib import Path

import pytest

from schedproof import InputError, verify
from schedproof.kinds.graph import MAX_MEMORY_GROWTH
from schedproof.kinds.options import Flag
from schedproof.kinds.plan import PlanKind
from schedproof.kinds.table import kind_options
from schedproof.running.project import project_defaults
from tests.support.cli import run
from tests.support.plans import document, plan, saved

FLAGS = [option for option in kind_options() if isinstance(option, Flag)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("new/a.json", "new/added.json", "old/a.json"):
        saved(Path(name), document())


@pytest.fixture
def budgets(monkeypatch):
    """Plans stand in for graphs. Gives the budget that each check got."""
    got, check = [], PlanKind.check

    def noting(self, subject, against, settings, given):
        got.append(MAX_MEMORY_GROWTH.of(given))
        return check(self, subject, against, settings, given)

    monkeypatch.setattr(PlanKind, "options", (MAX_MEMORY_GROWTH,))
    monkeypatch.setattr(PlanKind, "check", noting)
    return got


def configure(lines):
    Path("pyproject.toml").write_text(f"[tool.schedproof]\n{lines}")


def notes(*arguments):
    done = run("verify", *arguments, "--engine=graph", "--format=json")
    assert done.returncode == 0
    return [result["notes"] for result in json.loads(done.stdout)["results"]]


def test_verify_has_every_flag_and_show_those_of_the_kinds_that_it_draws():
    def keys(command):
        return {
            option.key for option in FLAGS if f"--{option.key}" in run(command, "--help").stdout
        }

    assert keys("show") == {
        "costs",
        "inference",
        "max-memory-growth",
        "memory",
        "p2p",
        "reuse-buffers",
        "rewritten",
        "transport",
        "workers",
    }
    assert keys("verify") == {*keys("show"), "trust-remote-code"}
    assert "--p2p [rank|pair|direction|buffered]" in run("verify", "--help").stdout
    assert "is not one of 'rank', 'pair'" in run("verify", "new", "--p2p=post").stderr


def test_a_project_cannot_ask_that_its_own_code_be_run():
    configure("trust-remote-code = true")
    with pytest.raises(InputError, match="no key `trust-remote-code`"):
        project_defaults(Path())


def test_an_option_of_another_kind_is_noted_unless_it_is_switched_off():
    assert notes("new/a.json", "--p2p=pair") == [["the option p2p does not apply to a plan"]]
    assert notes("new/a.json", "--no-reuse-buffers") == [[]]


def test_a_budget_of_zero_reaches_the_check_from_a_flag_and_from_a_key(budgets):
    assert notes("new/a.json", "--against=old", "--max-memory-growth=0") == [[]]
    configure("max-memory-growth = 0")
    notes("new/a.json", "--against=old")
    notes("new/a.json", "--against=old", "--max-memory-growth=0.5")
    run("show", "new/a.json", "--against=old/a.json", "-o", "trace.json")
    assert budgets == [0, 0, 0.5, 0]


def test_a_file_with_no_baseline_is_checked_without_the_budget_and_says_so(budgets):
    lacking = "the option max_memory_growth needs a baseline to compare against, and there is none"
    paired, added = notes("new", "--against=old", "--max-memory-growth=0.1")
    assert (paired, added[1:], budgets) == ([], [lacking], [0.1, None])
    configure("max_memory_growth = 0.1")
    assert notes("new/a.json") == [[lacking]]


@pytest.mark.parametrize("command", ["verify new", "show new/a.json -o a.html"])
def test_the_flag_for_a_budget_is_refused_in_a_run_with_no_baseline(command):
    done = run(*command.split(), "--max-memory-growth=0.1")
    assert (done.returncode, "needs a baseline: give --against" in done.stderr) == (2, True)


def test_an_object_with_a_budget_and_no_baseline_is_refused(budgets):
    assert verify(plan(), engine="graph", max_memory_growth=None)
    with pytest.raises(InputError, match="needs a baseline"):
        verify(plan(), max_memory_growth=0)
