"""To accept a library's race must not let one of the program's own through."""

import pytest

from schedproof.acceptance import Acceptance, with_accepted
from schedproof.proofs.passing import passes
from tests.support.traces import BARRIER, MAIN, checked, library


def test_a_later_use_of_the_programs_own_is_a_finding_of_its_own():
    def program(s):
        s.write(x := s.tensor(), s.stream(), 10)
        s.read(x, MAIN, (library("light/log.py", 5), 11))
        s.read(x, MAIN, 12)
        s.read(x, MAIN, 13)
        s.call(BARRIER)

    report = with_accepted(checked(program), [Acceptance("race", "light/log.py", "Known.")])
    assert [bool(finding.accepted) for finding in report.findings] == [True, False]
    assert not passes(report, strict=False)


def accepted(program):
    report = with_accepted(checked(program), [Acceptance("race", "light/log.py", "Known.")])
    return [bool(finding.accepted) for finding in report.findings]


@pytest.mark.parametrize(
    ("on_the_side", "in_the_library", "expected"),
    [
        ("old use", {"old use"}, True),
        ("old use", {"old tensor"}, True),
        ("old use", {"new tensor", "new use"}, False),
        ("new use", {"new use"}, True),
        ("new use", {"old use", "new tensor"}, True),
        ("new use", {"old tensor", "old use"}, False),
        ("new use", {"new tensor"}, False),
    ],
)
def test_a_library_that_only_shares_a_block_excuses_no_race(on_the_side, in_the_library, expected):
    def program(s):
        def at(name):
            return (library("light/log.py", 5), 11) if name in in_the_library else None

        for age in ("old", "new"):
            x = s.tensor(at=at(f"{age} tensor"))
            s.write(x, s.stream() if on_the_side == f"{age} use" else MAIN, at(f"{age} use"))
            s.free(x)

    assert accepted(program) == [expected]
