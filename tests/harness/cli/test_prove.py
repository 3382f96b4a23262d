import json
import subprocess
import sys
from pathlib import Path

import pytest

from schedproof.proofs.theorems import table
from schedproof.proofs.theorems.table import THEOREMS
from tests.support.cli import run


def prove(*args):
    command = [Path(sys.executable).with_name("schedproof"), "prove", *args]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.nightly
def test_every_theorem_is_proved_by_default():
    done = prove("--format", "json")
    results = json.loads(done.stdout)["results"]
    assert done.returncode == 0
    assert [(r["source"], r["verdict"]) for r in results] == [(n, "proved") for n in THEOREMS]


def test_a_theorem_says_that_its_integers_are_unbounded():
    assert "assumes: integers do not overflow" in run("prove", "sink-permutation").stdout


def test_no_name_selects_every_theorem(monkeypatch):
    kept = ["sink-permutation", "padding-in-range"]
    monkeypatch.setattr(table, "THEOREMS", {name: THEOREMS[name] for name in kept})
    done = run("prove", "--format", "json")
    results = json.loads(done.stdout)["results"]
    assert [(r["source"], r["verdict"]) for r in results] == [(name, "proved") for name in kept]


def test_a_name_selects_one_theorem():
    done = prove("sink-permutation")
    assert done.returncode == 0
    assert "sink-permutation: proved" in done.stdout
    assert "ratr" not in done.stdout


def test_an_unknown_name_lists_the_theorems():
    done = prove("sink-permutation", "nonsense")
    assert (done.returncode, done.stdout) == (2, "")
    assert all(name in done.stderr for name in ["nonsense", *THEOREMS])
    assert "Traceback" not in done.stderr


def test_smtlib_writes_each_obligation_in_each_encoding(tmp_path):
    folder = tmp_path / "new" / "queries"
    assert prove("ratr-permutation", "--smtlib", folder).returncode == 0
    assert {path.name for path in folder.iterdir()} == {
        f"ratr-permutation.{obligation}.{encoding}.smt2"
        for obligation in ("01-defined", "02-in-range", "03-injective")
        for encoding in ("native", "linear", "wide")
    }
    text = (folder / "ratr-permutation.03-injective.native.smt2").read_text()
    assert "no two positions map to the same one\n; unsat means: the obligation holds" in text


def test_smtlib_refuses_a_file_for_its_folder(tmp_path):
    taken = tmp_path / "taken"
    taken.write_text("mine")
    done = prove("sink-permutation", "--smtlib", taken)
    assert (done.returncode, done.stdout, taken.read_text()) == (2, "", "mine")
    assert "cannot make the folder" in done.stderr
