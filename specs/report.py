"""What a check answers: a verdict for each claim, and a finding for each cause of failure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from schedproof.specs.errors import SchedproofError
from schedproof.specs.evidence_base import Evidence
from schedproof.specs.remedies import Remedy, bare
from schedproof.specs.text.coverage import coverage_lines
from schedproof.specs.text.places import Quote, without_folders, without_plumbing
from schedproof.specs.text.prose import clipped, counted, listed, printable
from schedproof.specs.text.style import LONGEST_LINE, Style

if TYPE_CHECKING:  # as with `evidence`, a proof does not pay for making its classes
    from schedproof.specs.blame import Blame
    from schedproof.specs.edits import Edits
else:  # msgspec evaluates every annotation when it reads a sweep's stored reports
    Blame = Edits = Any

_CLAIM_COLUMN = 11
#: In characters. The short form prints all assumptions if together they are no longer.
_SHORT_ASSUMPTIONS = 160
#: Fields that our own code reads. They take no part in equality, and no file holds them.
_UNSTORED = (
    "unmet",
    "evidence",
    "edits",
    "blame",
    "shown_at",
    "exhaustive",
    "files",
    "has_traceback",
    "quotes",
    "scope",
    "advice",
    "remedy",
)


class Verdict(StrEnum):
    """The answer for one claim, or for a whole report. A member equals its lower-case name."""

    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Refuted if any is, else unknown if any is. No verdict at all proves nothing."""
    seen = set(verdicts)
    ranked = (Verdict.REFUTED, Verdict.UNKNOWN, Verdict.PROVED)
    return next((verdict for verdict in ranked if verdict in seen), Verdict.UNKNOWN)


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One property of a schedule, such as `deadlock-free`, with its verdict."""

    claim: str
    verdict: Verdict
    #: The engines that decided it; none if it is unknown.
    engines: list[str] = field(default_factory=list)
    #: What the claim ranged over, so that an empty proof cannot pass for a strong one.
    covered: str = ""
    #: Why it is unknown.
    reason: str = ""
    #: If `reason` is that a premise is not proved: that claim, and the verdict that it quotes.
    unmet: tuple[str, Verdict] | None = field(default=None, compare=False, repr=False)
    #: For a refuted claim: with the faults of its findings set aside, it is proved. An engine may
    #: stop at the first faults, so this takes a check of its own.
    exhaustive: bool = field(default=False, compare=False, repr=False)
    #: For an unknown claim: what mends its cause, if that is known.
    remedy: Remedy | None = field(default=None, compare=False, repr=False)
    #: For an unknown claim: what its reader can do next.
    advice: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause for which a claim is refuted. `schedproof explain` says what its `code` means."""

    code: str
    #: The claim that it refutes.
    claim: str
    #: For a race or a broken dependency: the task held back, then the one that starts anyway.
    tasks: list[str] = field(default_factory=list)
    message: str
    #: How many faults share this cause. For a deadlock: how many tasks never run.
    count: int = 1
    #: The last steps of a run that reaches the fault, or the counterexample's working.
    witness: list[str] = field(default_factory=list)
    #: The source locations of `tasks`, for those that have one.
    where: dict[str, str] = field(default_factory=dict)
    #: What to change or to look at.
    hint: str = ""
    #: For a claim over all sizes: the parameter values at which it fails.
    counterexample: dict[str, int] = field(default_factory=dict)
    #: What replay saw, for a fault of a plan.
    evidence: Evidence | None = field(default=None, compare=False, repr=False)
    #: The edits that `hint` names. Made on a copy, they removed this finding and added none.
    edits: Edits = field(default=(), compare=False, repr=False)
    #: Against a baseline: the part of the change that causes it, if that was found.
    blame: Blame | None = field(default=None, compare=False, repr=False)
    #: The source files by which it may be accepted, if they are not just those of `where`.
    files: tuple[str, ...] = field(default=(), compare=False, repr=False)
    #: The reason for which the project accepts it, if it does.
    accepted: str = ""
    #: The lines at its places, where they are at hand.
    quotes: tuple[Quote, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class ReportWarning:
    """A likely fault that no claim refutes. It changes no verdict."""

    code: str
    message: str
    #: The source locations of what it names, for those that have one.
    where: dict[str, str] = field(default_factory=dict)
    #: The tasks at whose lines of a plan file to show it.
    shown_at: tuple[str, ...] = field(default=(), compare=False, repr=False)
    #: The lines at its places, where they are at hand.
    quotes: tuple[Quote, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Report:
    """`str(report)` is the whole text report, and `report.summary()` its short form."""

    source: str = ""
    claims: list[Claim]
    findings: list[Finding] = field(default_factory=list)
    #: What the proofs take for granted.
    assumptions: list[str] = field(default_factory=list)
    #: Anything else that the reader should know, such as what was not compared.
    notes: list[str] = field(default_factory=list)
    warnings: list[ReportWarning] = field(default_factory=list)
    #: The assumptions that say how much of the user's job was looked at. No text leaves them out.
    scope: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def verdict(self) -> Verdict:
        """Refuted if any claim is, else unknown if any is, else proved."""
        return worst(claim.verdict for claim in self.claims)

    def claim(self, name: str) -> Claim:
        """The claim of this name. Raises `KeyError` if the check did not make it."""
        return {claim.claim: claim for claim in self.claims}[name]

    def summary(self, *, width: int | None = None) -> str:
        """The text that a command prints without `-v`, wrapped to `width` columns if given."""
        return text_of(self, Style(width=width, everything="str(report)"))

    def __str__(self) -> str:
        return text_of(self, Style(verbose=True))

    def __bool__(self) -> bool:
        """True only if proved, so that `assert verify(...)` cannot pass by accident."""
        return self.verdict is Verdict.PROVED

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"warnings": [], **state})  # a pickle of 0.2.0 has no warnings


class NotProvedError(SchedproofError, AssertionError):
    """Something had to be proved, and was not. Its text holds the text report."""

    def __init__(self, report: Report, preface: str = "") -> None:
        super().__init__(report, preface)
        self.report = report

    def __str__(self) -> str:
        return f"{self.args[1]}\n{self.report}".lstrip()


def conjunction(reports: Sequence[Report], *, source: str = "") -> Report:
    """One report for several: a claim is proved only if it is in each report that makes it."""
    claims = []
    for name in dict.fromkeys(claim.claim for report in reports for claim in report.claims):
        made = [(r.source, c) for r in reports for c in r.claims if c.claim == name]
        verdict = worst(claim.verdict for _, claim in made)
        deciding = [(part, claim) for part, claim in made if claim.verdict is verdict]
        part, claim = deciding[0]
        engines = [e for e in claim.engines if all(e in c.engines for _, c in deciding)]
        more = f", and {len(deciding) - 1} more" if len(deciding) > 1 else ""
        covered = claim.covered and f"{claim.covered} (in {part}{more})"
        reason = claim.reason and f"{part}: {claim.reason}"
        decided = all(c.verdict is not Verdict.UNKNOWN for _, c in made)
        claim = replace(claim, exhaustive=decided and all(c.exhaustive for _, c in deciding))
        claims.append(replace(claim, engines=engines, covered=covered, reason=reason))
    return Report(
        source=source,
        claims=claims,
        findings=[
            replace(finding, message=f"{report.source}: {finding.message}")
            for report in reports
            for finding in report.findings
        ],
        assumptions=list(dict.fromkeys(line for r in reports for line in r.assumptions)),
        scope=tuple(line for report in reports for line in report.scope),
        notes=[f"{report.source}: {note}" for report in reports for note in report.notes],
        warnings=[
            replace(warning, message=f"{report.source}: {warning.message}")
            for report in reports
            for warning in report.warnings
        ],
    )


def with_scope(report: Report, *lines: str) -> Report:
    """Adds assumptions that limit what the proof is about, and so are never left out."""
    return replace(report, assumptions=[*report.assumptions, *lines], scope=(*report.scope, *lines))


def stored(result: Any) -> dict[str, Any]:
    """The fields of a report, or of another dataclass, as a JSON file holds them."""
    return asdict(result, dict_factory=lambda pairs: {k: v for k, v in pairs if k not in _UNSTORED})


def text_of(report: Report, style: Style, *, assumptions: bool = True) -> str:
    """The verdict, the findings, and then what was proved. A run may state assumptions itself."""
    source = f"{printable(clipped(report.source, LONGEST_LINE))}: " if report.source else ""
    paragraphs = [
        *(_finding_paragraph(finding, style) for finding in report.findings),
        *(_warning_paragraph(warning, style) for warning in report.warnings),
    ]
    closing = claim_rows(report, style) if style.verbose else []
    closing += style.rows(_advice(report) if style.verbose else _claims_in_short(report))
    closing += style.rows(f"  note: {note}" for note in report.notes)
    if assumptions:
        closing += style.rows(f"  {line}" for line in assumption_lines([report], style))
    blocks = [[source + style.paint(report.verdict)], *paragraphs, closing]
    return ("\n\n" if paragraphs else "\n").join("\n".join(block) for block in blocks if block)


def claim_rows(report: Report, style: Style) -> list[str]:
    rows = []
    width = max((len(claim.claim) for claim in report.claims), default=0)
    for claim in report.claims:
        engines = f" [{', '.join(claim.engines)}]" if claim.engines else ""
        rest = f"{claim.claim:<{width}}  {_reason(claim) or claim.covered}{engines}".rstrip()
        first, *others = style.rows([" " * _CLAIM_COLUMN + rest])
        rows += [f"  {style.paint(claim.verdict)}{first[2 + len(claim.verdict) :]}", *others]
    return rows


def _reason(claim: Claim) -> str:
    return bare(claim.reason, claim.remedy) if claim.advice and claim.remedy else claim.reason


def assumption_lines(reports: Sequence[Report], style: Style) -> list[str]:
    """Each once. Where they are long, the short form counts all but those that limit a proof."""
    every = list(dict.fromkeys(line for report in reports for line in report.assumptions))
    if style.verbose or sum(map(len, every)) <= _SHORT_ASSUMPTIONS:
        return [f"assumes: {line}" for line in every]
    scope = {line for report in reports if not _fails(report) for line in report.scope}
    lines = [f"assumes: {line}" for line in every if line in scope]
    if rest := len(every) - len(lines):
        noun = "more assumption" if lines else "assumption"
        lines.append(f"{style.everything} lists {counted(rest, noun)}")
    return lines


def _fails(report: Report) -> bool:
    return not all(finding.accepted for finding in report.findings)


def _advice(report: Report) -> list[str]:
    advice = dict.fromkeys(c.advice for c in report.claims if c.verdict is Verdict.UNKNOWN)
    return [f"  next: {each}" for each in advice if each]


def _claims_in_short(report: Report) -> Iterator[str]:
    """Beside a finding that counts, nobody takes the report for a proof, so none is listed."""
    explained = {finding.claim for finding in report.findings}
    proved: dict[str, str] = {}
    reasons: dict[str, list[str]] = {}
    resting: dict[str, str] = {}
    for claim in report.claims:
        if claim.verdict is Verdict.PROVED:
            proved[claim.claim] = claim.covered
        elif claim.verdict is Verdict.REFUTED:
            if claim.claim not in explained:
                yield f"  refuted: {claim.claim}"
        elif claim.unmet:
            resting[claim.claim] = claim.unmet[0]
        else:
            reasons.setdefault(_reason(claim), []).append(claim.claim)
    for reason, names in reasons.items():
        yield f"  unknown: {listed(names, most=len(names))}: {reason}"
    yield from _advice(report)
    if resting:
        premises = [name for name in dict.fromkeys(resting.values()) if name not in resting]
        verb = "is" if len(premises) == 1 else "are"
        yield f"  open until {listed(premises)} {verb} proved: {', '.join(resting)}"
    if not _fails(report):
        yield from coverage_lines(proved)


def _finding_paragraph(finding: Finding, style: Style) -> list[str]:
    lines = [f"    - {step}" for step in finding.witness]
    lines += [f"    hint: {finding.hint}"] if finding.hint else []
    where = finding.where
    if not style.verbose:
        where = without_plumbing(where, " ".join([finding.message, *lines]))
        lines = [without_folders(line, where) for line in lines]
    return [
        *style.heading(finding_title(finding), finding.message, fault=not finding.accepted),
        *style.rows([f"    reason: {finding.accepted}"] if finding.accepted else []),
        *style.places(where, finding.quotes),
        *style.rows(lines),
    ]


def _warning_paragraph(warning: ReportWarning, style: Style) -> list[str]:
    heading = style.heading(f"warning: {warning.code}", warning.message, fault=False)
    return [*heading, *style.places(warning.where, warning.quotes)]


def finding_title(finding: Finding) -> str:
    return f"accepted: {finding.code}" if finding.accepted else finding.code
