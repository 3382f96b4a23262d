import re

from schedproof.writers.codes import CODES
from tests.support.cli import run
from tests.support.shared import ROOT


def test_every_code_that_a_proof_can_give_is_explained():
    files = [*(ROOT / "proofs").rglob("*.py"), *(ROOT / "harness/kinds").rglob("*.py")]
    source = "".join(path.read_text() for path in files)
    before = r"\bcode(?:, \w+)* ?= ?|Misfit\.\w+: \(|Requirement\("
    codes = set(re.findall(rf'(?:{before})"([a-z-]+)"', source))
    sample = {"race", "lost-task", "division-by-zero", "edited-bundle", "similar-names"}
    assert sample <= codes <= CODES.keys()


def test_a_code_is_explained_however_it_is_cased():
    assert run("explain", "Lost_Task").stdout.startswith("lost-task: A task never runs.")


def test_no_code_lists_them_and_an_unknown_one_is_an_error():
    assert len(run("explain").stdout.splitlines()) == len(CODES)
    done = run("explain", "hang")
    assert (done.returncode, "the codes are lost-task" in done.stderr) == (2, True)
