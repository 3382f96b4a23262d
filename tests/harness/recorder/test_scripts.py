"""Whole scripts, as people write them. The first line of each gives its size and its result."""

import re
from pathlib import Path

import pytest

from schedproof import verify
from schedproof.recorder.launch import record_script

SCRIPTS = sorted((Path(__file__).parents[2] / "data" / "eager").glob("*.py"))
HEADER = re.compile(r"# world size: (\d+); expected: ([a-z-]+)(?: (and|or) ([a-z-]+))?")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_gives_the_result_in_its_first_line(script):
    line = script.read_text().partition("\n")[0]
    size, first, joint, second = HEADER.match(line).groups()
    report = verify(record_script([script], int(size)))
    found = {finding.code for finding in report.findings}
    assert report.verdict == ("proved" if first == "proved" else "refuted"), str(report)
    if joint == "or":
        assert found <= {first, second}
    else:
        assert found == {first, second} - {"proved", None}, str(report)
    if "the warning swapped-messages" in line:
        assert [warning.code for warning in report.warnings] == ["swapped-messages"]
    elif ".bad" not in script.name:
        assert not report.warnings
