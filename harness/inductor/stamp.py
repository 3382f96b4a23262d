"""What was proved of a graph before lowering, kept as a comment in the code that came of it.

Inductor caches the comment with the code. No hook runs on a cache hit, so the stamp is all that is
then known of the graph.
"""

import re

import msgspec

from schedproof.specs.report import Claim, Report, Verdict

_PREFIX = "# schedproof: "
_LINE = re.compile(rf"^[ \t]*{_PREFIX}(.*)$", re.MULTILINE)


class StampedCall(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    #: The FX node's name.
    node: str
    #: As a wrapper's steps name it.
    operator: str
    #: The buffer that it makes, or else its first input, tells look-alike calls apart.
    result: str = ""
    first_input: str = ""
    #: A template's kernel has no name yet. It is the first to be given one of these buffers: its
    #: own result, or that of a kernel which is fused into it.
    fused: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, ...]:
        return self.operator, self.result, self.first_input


class StampedReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """The report on one pass. None that is kept has a finding."""

    name: str
    claims: list[Claim]
    notes: list[str] = []
    assumptions: list[str] = []
    #: Why the pass was undone, if it was. What runs then owes nothing to it, so it has no claims.
    undone: str = ""
    #: It was undone because its input is refuted.
    refuted: bool = False

    @classmethod
    def kept(cls, report: Report) -> "StampedReport":
        return cls(report.source, report.claims, report.notes, report.assumptions)

    @classmethod
    def dropped(cls, report: Report) -> "StampedReport":
        refuted = report.verdict is Verdict.REFUTED
        return cls(report.source, [], report.notes, undone=doubt(report), refuted=refuted)

    def report(self) -> Report:
        undone = [f"it was not used, since {self.undone}"] if self.undone else []
        return Report(
            source=self.name,
            claims=self.claims,
            notes=undone + self.notes,
            assumptions=self.assumptions,
        )


class Stamp(msgspec.Struct, frozen=True):
    """The code has one for its graph, and one for each body in that."""

    stages: list[StampedReport]
    #: The launches, waits and matrix products, in the proved order.
    calls: list[StampedCall]

    def comment(self) -> str:
        return _PREFIX + msgspec.json.encode(self).decode()


def read_stamps(code: str) -> list[Stamp]:
    return [msgspec.json.decode(line, type=Stamp) for line in _LINE.findall(code)]


def doubt(report: Report) -> str:
    """Why a report is not proved."""
    if report.findings:
        return f"it has a {report.findings[0].code}: {report.findings[0].message}"
    claim = next(claim for claim in report.claims if claim.verdict is not Verdict.PROVED)
    return f"{claim.claim} is {claim.verdict}: {claim.reason}"
