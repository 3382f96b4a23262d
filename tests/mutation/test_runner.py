import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mutation.mutants import mutants, mutants_of
from tests.mutation.trial import _install

GROUP = """
tests = ["{tests}"]
targets = {{{target}}}
equivalent = [{{why = "an example", mutants = {reviewed}}}]
"""
LAX = """
from schedproof.specs.plan.columns import offsets
def test_length():
    assert len(offsets([2, 3])) == 3
"""
OFFSETS = '"specs/plan/columns.py" = ["offsets"]'
DROPPED = "offsets: «np.cumsum(sizes, out=starts[1:]) → pass»"


def run(folder, tests, reviewed=(), target=OFFSETS, flags=()):
    (folder / "test_it.py").write_text(tests)
    group = GROUP.format(tests=folder / "test_it.py", reviewed=list(reviewed), target=target)
    (folder / "sample.toml").write_text(group)
    command = [sys.executable, "-m", "tests.mutation", folder / "sample", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    return done.returncode, done.stdout


def test_a_survivor_with_no_reason_fails_the_run(tmp_path):
    status, output = run(tmp_path, LAX, [DROPPED])
    assert status == 1
    assert "«out=starts[1:] → »" in output
    assert output.endswith("5 mutants, 3 killed, 1 equivalent, 0 harmless, 1 unreviewed\n")


def test_a_reason_that_names_no_mutant_is_pointed_out(tmp_path):
    status, output = run(tmp_path, LAX, [DROPPED, "offsets: gone"], flags=["--only", DROPPED])
    assert status == 0
    assert output.splitlines() == [
        "needs no review any more: offsets: gone",
        "sample: 1 mutants, 0 killed, 1 equivalent, 0 harmless, 0 unreviewed",
    ]


@pytest.mark.nightly
def test_a_test_of_the_values_kills_every_mutant_and_makes_a_reason_needless(tmp_path):
    strict = LAX + "    assert list(offsets([2, 3])) == [0, 2, 5]\n"
    status, output = run(tmp_path, strict, [DROPPED], flags=["--reviewed"])
    assert status == 0
    assert f"needs no review any more: {DROPPED}" in output
    assert "5 mutants, 5 killed" in output


def test_edits_that_read_alike_have_keys_of_their_own(tmp_path):
    file = tmp_path / "twice.py"
    file.write_text("def f(x):\n    x.pop()\n    x.sort()\n    x.pop()\n")
    assert [mutant.key for mutant in mutants_of({file: ["*"]})] == [
        "f: «x.pop() → pass»",
        "f: «x.sort() → pass»",
        "f: «x.pop() → pass» #2",
    ]


@pytest.mark.nightly
def test_a_test_that_fails_only_in_a_fork_kills_nothing(tmp_path):
    fickle = f"import os\nPID = os.getpid()\n{LAX}    assert os.getpid() == PID\n"
    assert run(tmp_path, fickle)[0] == 2


@pytest.mark.nightly
def test_a_mutant_that_blocks_is_killed_without_waiting_for_the_clock(tmp_path):
    # It would wake and pass long before the limit on the clock.
    blocks = f"import time\n{LAX}    time.sleep(0 if offsets([2, 3])[2] == 5 else 300)\n"
    status, output = run(tmp_path, blocks, flags=["--only", DROPPED])
    assert status == 0
    assert "1 mutants, 1 killed" in output


CACHED = """
from schedproof.specs.fx.modes import _is_pytorchs_machinery as is_machinery
def test_fills_the_cache():
    is_machinery("torch.neg")
def test_finds_it_filled():
    assert not is_machinery("torch.neg")
"""


@pytest.mark.nightly
def test_a_test_reaches_a_function_whose_result_an_earlier_test_has_cached(tmp_path):
    _, output = run(tmp_path, CACHED, target='"specs/fx/modes.py" = ["_is_pytorchs_machinery"]')
    assert "survived" in output
    assert "is_operator «or → and»" not in output


def test_a_methods_call_of_super_can_be_dropped(tmp_path):
    file = tmp_path / "names.py"
    file.write_text("class Names(list):\n    def add(self, name):\n        super().append(name)\n")
    names = runpy.run_path(str(file))["Names"]()
    (mutant,) = mutants(file)
    names.add("kept")
    _install(mutant, [type(names).add])
    names.add("dropped")
    assert names == ["kept"]
