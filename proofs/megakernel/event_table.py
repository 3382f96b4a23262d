"""`event-table`: no wait or trigger reaches past the table of events, where it would trap."""

from schedproof.specs.claims import amend
from schedproof.specs.megakernel.config import ADD_WORDS
from schedproof.specs.megakernel.reading import Reading
from schedproof.specs.report import Claim, Finding, Report, Verdict

_CLAIM = "event-table"
_MOST_FINDINGS = 6


def with_event_table(report: Report, reading: Reading) -> Report:
    findings = [
        Finding(
            code="event-overflow",
            claim=_CLAIM,
            tasks=[overflow.task] if overflow.task else [],
            message=overflow.what,
            count=overflow.uses,
            hint="use fewer events, as taller tiles may, or a larger event table",
        )
        for overflow in reading.overflows[:_MOST_FINDINGS]
    ]
    highest = max(int(wiring.triggers.max()) for wiring in reading.wirings)
    claim = Claim(
        claim=_CLAIM,
        verdict=Verdict.REFUTED if findings else Verdict.PROVED,
        engines=["graph"],
        covered=f"{ADD_WORDS}-word adds up to event {highest}, "
        f"in a table of {len(reading.wirings[0].thresholds)}",
    )
    return amend(report, [claim], findings)
