"""The claim `own-parts`: an all-gather that works in place sends the part of the rank that runs it.

Bucketing writes the rank into the code, as the place of its input within the output. A cache whose
key lacks the rank may hand that code to another. NCCL defines an all-gather in place only for an
input that lies at the rank's own part, which is the one part that no peer's data is written to.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from schedproof.specs.claims import amend, unknown
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.program import WORLD, Launch
from schedproof.specs.remedies import UNSAVED_CALLS
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted
from schedproof.specs.wrapper.issuer import InPlaceGather
from schedproof.specs.wrapper.wrapper import Wrapper, WrapperRanks

CLAIM = "own-parts"


def with_own_parts(report: Report, ranks: WrapperRanks, groups: Groups | None) -> Report:
    gathers = [
        (rank, gather)
        for rank, own in ranks.calls.items()
        for wrapper in dict.fromkeys(own)
        for gather in _gathers(wrapper)
    ]
    if not gathers:
        return report
    namers = _namers(ranks)
    findings, doubts, unseated = [], [], 0
    for rank, (launch, part) in gathers:
        seat = None if rank is None else _seat(rank, launch, ranks, groups, namers)
        where = launch.origin.source_line()
        if rank is None or (seat is None and ranks.lone):
            unseated += 1
        elif seat is None:
            doubts.append(f"the group of the all-gather at {where} is not known: pass groups=")
        elif part is None:
            doubts.append(
                f"the part that the all-gather at {where} sends depends on run-time sizes"
            )
        elif part != seat and _overlaps(part, launch):
            findings.append(_finding(prefix(rank, len(ranks.calls)), rank, launch, part, seat))
    if unseated:
        assumed = "each all-gather that works in place was compiled for the rank that runs it"
        report = replace(report, assumptions=[*report.assumptions, assumed])
    if unseated == len(gathers):
        return report
    covered = f"{counted(len(gathers) - unseated, 'all-gather')} in place"
    doubts += [each.cut for own in ranks.calls.values() for each in own if each.cut]
    if findings:
        claim = Claim(claim=CLAIM, verdict=Verdict.REFUTED, engines=["graph"], covered=covered)
        return amend(report, [claim], [replace(findings[0], count=len(findings))])
    if doubts or ranks.missing:
        remedy = UNSAVED_CALLS if ranks.missing else None
        return amend(report, [unknown(CLAIM, ranks.missing or doubts[0], remedy)])
    claim = Claim(claim=CLAIM, verdict=Verdict.PROVED, engines=["graph"], covered=covered)
    return amend(report, [claim])


def _gathers(wrapper: Wrapper) -> Iterable[InPlaceGather]:
    """Each once. One line may send another part, or on another group, on another path."""
    every = (each for path in wrapper.paths for each in path.gathers)
    return {(each.launch.name, each.part, repr(each.launch.call)): each for each in every}.values()


def _overlaps(part: float, launch: Launch) -> bool:
    """An input may also lie beside its output, as both may in one pool."""
    size = launch.call.arguments["group_size"]
    return part > -1 and (type(size) is not int or part < size)


def _namers(ranks: WrapperRanks) -> dict[str, list[int | None]]:
    namers = defaultdict(list)
    for rank, own in ranks.calls.items():
        launches = (launch for wrapper in set(own) for launch in wrapper.launches())
        for name in {str(each.call.arguments["group_name"]) for each in launches}:
            namers[name].append(rank)
    return namers


def _seat(
    rank: int,
    launch: Launch,
    ranks: WrapperRanks,
    groups: Groups | None,
    namers: dict[str, list[int | None]],
) -> int | None:
    """The rank's place in the launch's group."""
    name, size = str(launch.call.arguments["group_name"]), launch.call.arguments["group_size"]
    if groups is not None and not ranks.lone:
        members = list(groups[rank].get(name, ()))
        return members.index(rank) if rank in members else None
    if name == WORLD:
        return rank
    return namers[name].index(rank) if not ranks.lone and len(namers[name]) == size else None


def _finding(rank_prefix: str, rank: int, launch: Launch, part: float, seat: int) -> Finding:
    task = rank_prefix + launch.name
    return Finding(
        code="wrong-rank",
        claim=CLAIM,
        tasks=[task],
        message=f"{task} sends part {part:g} of its own output, but rank {rank} owns part {seat}",
        witness=["on NCCL, a peer's data may overwrite that part before it is sent"],
        where={task: launch.origin.source_line()},
        hint="this code was compiled for another rank: give each rank its own "
        "TORCHINDUCTOR_CACHE_DIR, or compile with inductor_options()",
    )
