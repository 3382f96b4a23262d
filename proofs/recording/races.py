"""`race-free`: each rank is checked alone, so a hang takes nothing from this claim."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.recording.race_causes import RaceCauses
from schedproof.proofs.recording.racing import RacingPair, racing_pairs
from schedproof.proofs.recording.wording import noun_of
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import unknown
from schedproof.specs.errors import CheckerError
from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.program import Program
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.issued import Issued
from schedproof.specs.recording.race_program import RaceProgram, race_program
from schedproof.specs.recording.sure import SurePart
from schedproof.specs.report import Claim, Finding, Verdict
from schedproof.specs.text.prose import counted

_CLAIM = "race-free"


def check_races(
    parts: Mapping[int, SurePart], world_size: int, settings: Settings
) -> tuple[Claim, list[Finding]]:
    causes, doubts, engines = RaceCauses(world_size), [], []
    accesses = reuses = 0
    for rank, part in parts.items():
        settings.progress(f"races of rank {rank}")
        races = race_program(rank, part.events)
        if races.doubt:
            doubts.append(f"on rank {rank}, {races.doubt}")
        reuses += len(races.reuses)
        accesses += sum(len(each.accesses) for each in races.issued) - 2 * len(races.reuses)
        if not any(each.accesses for each in races.issued):
            continue
        claim = _claim(races.program(), settings)
        engines.append(claim.engines)
        if claim.verdict is Verdict.UNKNOWN:
            doubts.append(claim.reason)
        elif claim.verdict is Verdict.REFUTED:
            pairs = list(racing_pairs(races))
            reasons = [_doubt(rank, pair) for pair in pairs]
            causes.add(rank, races, [p for p, why in zip(pairs, reasons, strict=True) if not why])
            doubts += filter(None, [*reasons, _rest(races, pairs, settings)])
    covered = (
        f"{counted(accesses, 'access', 'accesses')} to memory that streams, threads or transfers "
        f"share, and {counted(reuses, 'reuse')} of freed memory"
    )
    findings = causes.findings()
    if doubts and not findings:
        return replace(unknown(_CLAIM, doubts[0]), covered=covered), []
    deciders = [name for name in ("graph", "z3") if all(name in each for each in engines)]
    return Claim(
        claim=_CLAIM,
        verdict=Verdict.REFUTED if findings else Verdict.PROVED,
        engines=deciders if engines else [],
        covered=covered,
        exhaustive=bool(findings) and not doubts,
    ), findings


def _claim(program: Program, settings: Settings) -> Claim:
    return check_plan(lower([program])[0].plan, settings=settings).claim(_CLAIM)


def _doubt(rank: int, pair: RacingPair) -> str:
    """Why the pair may be no race of the real program, if there is such a reason."""
    if not (pair.widened or pair.across_threads):
        return ""
    uses = " and ".join(
        f"{noun_of(use.act)} at {spelled_site(use.act.site)}" for use in (pair.first, pair.then)
    )
    if pair.widened:
        return f"on rank {rank}, whether {uses} race depends on {pair.widened}"
    return f"two threads of rank {rank} use one tensor, and no hand-off orders them: {uses}"


def _rest(races: RaceProgram, pairs: list[RacingPair], settings: Settings) -> str:
    """Has the engines confirm that no race is left once the pairs are ordered, or says why not."""
    waits: dict[Issued, set[Issued]] = defaultdict(set)
    for pair in pairs:
        waits[pair.then].add(pair.first)
    claim = _claim(races.program(waits), settings)
    if claim.verdict is Verdict.REFUTED:
        raise CheckerError("an engine reported a race that is not among those that were listed")
    return claim.reason
