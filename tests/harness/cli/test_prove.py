import json
import subprocess
import sys
from pathlib import Path

from schedproof.proofs.theorems.table import THEOREMS


def prove(*args):
    command = [Path(sys.executable).with_name("schedproof"), "prove", *args]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_theorem_is_proved_by_default():
    done = prove("--format", "json")
    results = json.loads(done.stdout)["results"]
    assert done.returncode == 0
    assert [(r["source"], r["verdict"]) for r in results] == [(n, "proved") for n in THEOREMS]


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
