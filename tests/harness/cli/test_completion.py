"""What a shell offers when Tab is pressed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from schedproof.cli.main import status_of

OFFERS = {
    "ve": ["verify"],
    "plan m": ["mhc", "moe"],
    "verify --eng": ["--engine"],
    "verify --engine ": ["auto", "graph", "z3"],
    "verify --transport g": ["gloo"],
    "run --holl": ["--hollow"],
    "explain deadl": ["deadlock"],
}
#: Each loads the script as the manual says, and prints what it offers for the line in $LINE.
SHELLS = {
    "bash": """
        eval "$(_SCHEDPROOF_COMPLETE=bash_source schedproof)"
        read -ra COMP_WORDS <<< "$LINE"
        [[ $LINE == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _schedproof_completion schedproof
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    # Outside its line editor, zsh has no list of offers, so the functions that add to it print.
    "zsh": """
        compdef() { :; }
        compadd() { print -l -- ${(P)@[-1]}; }
        _describe() { print -l -- ${${(P)3}%%:*}; }
        eval "$(_SCHEDPROOF_COMPLETE=zsh_source schedproof)"
        words=("${(@s: :)LINE}")
        CURRENT=$#words
        _schedproof_completion
        true
    """,
    "fish": """
        _SCHEDPROOF_COMPLETE=fish_source schedproof | source
        complete --do-complete "$LINE" | cut -f 1
    """,
}


@pytest.fixture
def ask(monkeypatch, capfd):
    def answer(line):
        monkeypatch.setenv("_SCHEDPROOF_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", f"schedproof {line}")
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ") + 1))
        assert status_of([]) == 0
        return capfd.readouterr().out.split()

    return answer


@pytest.mark.parametrize("line", OFFERS)
def test_commands_flags_and_choices_are_offered(line, ask):
    assert ask(line) == [f"plain,{word}" for word in OFFERS[line]]


@pytest.mark.parametrize(
    "line", ["verify a", "verify --against a", "run a", "run --save a", "show a", "inline a"]
)
def test_a_path_is_left_to_the_shell(line, ask):
    assert ask(line) == ["file,a"]


def test_another_shell_is_told_which_there_are(monkeypatch, capfd):
    monkeypatch.setenv("_SCHEDPROOF_COMPLETE", "csh_source")
    assert status_of([]) == 2
    assert "must be bash_source, zsh_source or fish_source" in capfd.readouterr().err


@pytest.mark.nightly
@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_offers_them(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for line in ("ve", "verify --eng", "verify --engine "):
        environment = {"PATH": path, "HOME": str(tmp_path), "LINE": f"schedproof {line}"}
        offers = subprocess.check_output([shell, "-c", SHELLS[shell]], env=environment, text=True)
        assert sorted(offers.split()) == OFFERS[line]
