import re

import click
import pytest

from schedproof.cli import output
from schedproof.specs.report import Claim, Finding, Report, Verdict
from tests.support.cli import run

REPORT = Report(
    source="a\x1b[31m",
    claims=[
        Claim(claim="permutation", verdict=Verdict.PROVED),
        Claim(
            claim="messages",
            verdict=Verdict.UNKNOWN,
            reason="a task is named: proved",
            advice="ask",
        ),
    ],
)


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setattr(output, "is_terminal", lambda stream: True)
    monkeypatch.delenv("NO_COLOR", raising=False)


def test_a_terminal_gets_the_verdicts_in_colour_and_nothing_else(capfd):
    output.finish([REPORT], "text", strict=False, verbose=True)
    text = capfd.readouterr().out
    painted = re.findall(r"\x1b\[(3\d)m(\w*)", text)
    assert painted == [("33", "unknown"), ("32", "proved"), ("33", "unknown")]
    assert click.unstyle(text) == f"{REPORT}\n"


def test_a_file_another_format_and_no_color_get_none(capfd, tmp_path, monkeypatch):
    output.finish([REPORT], "text", strict=False, output=str(tmp_path / "out"))
    output.finish([REPORT], "json", strict=False)
    monkeypatch.setenv("NO_COLOR", "1")
    output.finish([REPORT], "text", strict=False)
    assert "\x1b" not in capfd.readouterr().out + (tmp_path / "out").read_text()


FAULTY = Report(
    claims=[Claim(claim="race-free", verdict=Verdict.REFUTED)],
    findings=[Finding(code="race", claim="race-free", message="a and b meet " * 5)],
)


def test_a_findings_code_is_red(capfd):
    output.finish([FAULTY], "text", strict=False)
    assert re.findall(r"\x1b\[31m(\w*)", capfd.readouterr().out) == ["refuted", "race"]


def test_text_is_wrapped_to_the_columns_but_not_in_a_file_or_a_plain_pipe(
    capfd, tmp_path, monkeypatch
):
    monkeypatch.setattr(output, "is_terminal", lambda stream: False)
    whole = f"{FAULTY.summary()}\n"
    output.finish([FAULTY], "text", strict=False)
    assert capfd.readouterr().out == whole
    monkeypatch.setenv("COLUMNS", "40")
    output.finish([FAULTY], "text", strict=False)
    output.finish([FAULTY], "text", strict=False, output=str(tmp_path / "out"))
    wrapped = capfd.readouterr().out
    assert max(map(len, wrapped.splitlines())) <= 40 and wrapped.split() == whole.split()
    assert (tmp_path / "out").read_text() == whole


@pytest.mark.parametrize(
    "command",
    ["verify", "run", "prove", "inline", "plan moe", "plan mhc", "plan pipeline", "sweep moe"],
)
def test_each_command_that_prints_reports_can_print_everything(command):
    assert "-v, --verbose" in run(*command.split(), "--help").stdout
