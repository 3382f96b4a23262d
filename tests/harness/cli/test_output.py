import re

import click
import pytest

from schedproof.cli import output
from schedproof.specs.report import Claim, Report, Verdict

REPORT = Report(
    source="a\x1b[31m",
    claims=[
        Claim(claim="permutation", verdict=Verdict.PROVED),
        Claim(claim="messages", verdict=Verdict.UNKNOWN, reason="a task is named: proved"),
    ],
)


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setattr(output, "is_terminal", lambda stream: True)
    monkeypatch.delenv("NO_COLOR", raising=False)


def test_a_terminal_gets_the_verdicts_in_colour_and_nothing_else(capfd):
    output.finish([REPORT], "text", strict=False)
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
