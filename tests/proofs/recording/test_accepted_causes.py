"""To accept a library's race must not let one of the program's own through."""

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
