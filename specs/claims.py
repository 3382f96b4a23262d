"""Every claim, what it rests on, and the only ways in which a report's verdicts are changed.

A claim is proved only if the claims that it rests on are. A refutation has a witness of its own, so
it outlives them. Each function that returns a report leaves it so, and leaves each "it rests on X,
which is V" true.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from schedproof.specs.remedies import Remedy
from schedproof.specs.report import Claim, Finding, Report, Verdict

# Each table gives a kind's claims, with those that each rests on. A premise that a report does not
# make is ignored, so two kinds may share the name of a claim.

#: Every kind that lowers to a `Plan` makes these.
PLAN = {
    "permutation": (),
    "deadlock-free": ("permutation",),
    "race-free": ("permutation", "deadlock-free"),
    "dependencies": ("permutation", "deadlock-free"),
    "messages": ("permutation",),
}
GRAPH = {"memory": ("permutation",), "same-values": tuple(PLAN)}
WRAPPER = {"own-parts": ()}
PIPELINE = {
    "losses": tuple(PLAN),
    "gradients": ("permutation",),
    "sharding": ("permutation", "dependencies"),
    "stages": (),
    "activations": ("permutation", "deadlock-free", "dependencies"),
}
ALGORITHM = {"collective": ("permutation", "deadlock-free", "race-free", "messages")}
#: If `rank-sizes` is refuted there is no plan, and so nothing else is checked. If it is only
#: unknown, the other claims are still decided for the configs as they were given.
MEGAKERNEL = {"core-placement": ("permutation",), "event-table": (), "rank-sizes": ()}
_UDMA = {"peer-owner": ("permutation",)}
_SOUND = ("defined", "hoisted")
KERNEL = {
    "defined": (),
    "hoisted": ("defined",),
    "in-range": _SOUND,
    "once": _SOUND,
    "reached": (*_SOUND, "in-range", "once"),
    "race-free": (*_SOUND, "in-range", "once", "reached"),
    "reads": (*_SOUND, "in-range", "once", "reached", "race-free"),
    "vectors": _SOUND,
    "definition": _SOUND,
}
RINGS = {"ring": (), "registers": ()}
INLINE = {"shards": (), "forward": (), "backward": ("forward",)}
#: The plan of a bundle is traced from a copy that is generated again.
BUNDLE = {"files": (), **dict.fromkeys(PLAN, ("files",))}

_TABLES = (
    BUNDLE,
    PLAN,
    GRAPH,
    WRAPPER,
    PIPELINE,
    ALGORITHM,
    MEGAKERNEL,
    _UDMA,
    KERNEL,
    RINGS,
    INLINE,
)
RESTS_ON: dict[str, tuple[str, ...]] = {
    name: tuple(premise for table in _TABLES for premise in table.get(name, ()))
    for names in _TABLES
    for name in names
}


def unknown(name: str, reason: str, remedy: Remedy | None = None) -> Claim:
    return Claim(claim=name, verdict=Verdict.UNKNOWN, reason=reason, remedy=remedy)


def unchecked(name: str, decided: Iterable[Claim]) -> Claim | None:
    """The unknown claim, if it rests on one of `decided` that is not proved. Otherwise check it."""
    premise = _unmet(name, decided)
    return skipped(name, premise) if premise else None


def skipped(name: str, premise: Claim) -> Claim:
    """The claim that is not checked because `premise` is not proved."""
    claim = _resting(unknown(name, ""), premise)
    return replace(claim, reason=f"not checked: {claim.reason}")


def withdraw(
    report: Report,
    claims: Collection[str],
    reason: str,
    *,
    refutations: bool = False,
    remedy: Remedy | None = None,
) -> Report:
    """Makes the proved ones among `claims` unknown, and with them each proof that rests on one.

    With `refutations`, nothing that was said of `claims` stands: refuted ones become unknown too
    and lose their findings, and `reason` replaces any earlier reason.
    """
    if strangers := set(claims).difference(RESTS_ON):
        raise KeyError(f"no claim is named {min(strangers)}")
    void = set(Verdict) if refutations else {Verdict.PROVED}
    withdrawn = [
        replace(
            claim,
            verdict=Verdict.UNKNOWN,
            engines=[],
            reason=reason,
            unmet=None,
            remedy=remedy,
            advice="",
        )
        for claim in report.claims
        if claim.claim in claims and claim.verdict in void
    ]
    # A refutation outlives the doubt, but the doubt may hide further faults.
    doubted = [replace(c, exhaustive=False) for c in report.claims if c.claim in claims]
    return amend(report, [*doubted, *withdrawn])


def amend(report: Report, claims: Iterable[Claim], findings: Sequence[Finding] = ()) -> Report:
    """Puts each of `claims` in the place of its namesake, or else at the end, and adds `findings`.

    Proofs that now lack a premise become unknown, and only refuted claims keep their findings.
    """
    settled = {claim.claim: claim for claim in (*report.claims, *claims)}
    while changed := [c for claim in settled.values() if (c := _revised(claim, settled))]:
        settled.update((claim.claim, claim) for claim in changed)
    return replace(
        report,
        claims=list(settled.values()),
        findings=[
            finding
            for finding in (*report.findings, *findings)
            if settled[finding.claim].verdict is Verdict.REFUTED
        ],
    )


def _revised(claim: Claim, claims: dict[str, Claim]) -> Claim | None:
    """`claim` as it must read beside `claims`, or None if it does already."""
    premise = _unmet(claim.claim, claims.values())
    if claim.verdict is Verdict.PROVED:
        return _resting(claim, premise) if premise else None
    if claim.unmet is None:
        return None
    name, verdict = claim.unmet
    if claims[name].verdict is verdict:
        return None
    if premise:
        return _resting(claim, premise)
    return replace(claim, reason=f"not checked: {name} was not proved at that point", unmet=None)


def _unmet(name: str, claims: Iterable[Claim]) -> Claim | None:
    unproved = {claim.claim: claim for claim in claims if claim.verdict is not Verdict.PROVED}
    return next((unproved[premise] for premise in RESTS_ON[name] if premise in unproved), None)


def _resting(claim: Claim, premise: Claim) -> Claim:
    return replace(
        claim,
        verdict=Verdict.UNKNOWN,
        engines=[],
        reason=f"it rests on {premise.claim}, which is {premise.verdict}",
        unmet=(premise.claim, premise.verdict),
    )
