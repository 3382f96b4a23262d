"""Checks a recording, and says what its proof covers."""

from collections.abc import Iterator
from dataclasses import replace

from schedproof.proofs.recording.compilation import compilation_assumptions
from schedproof.proofs.recording.hangs import check_hangs
from schedproof.proofs.recording.races import check_races
from schedproof.proofs.recording.racing import racing_pairs
from schedproof.proofs.recording.swaps import swap_warnings
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError, RecordedError
from schedproof.specs.io.collector import without_gc
from schedproof.specs.plan import Plan
from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.program import Program
from schedproof.specs.recording.abandoned import abandoned_message
from schedproof.specs.recording.events import OnThread, Started, Stepped, Unmodelled
from schedproof.specs.recording.hang_plan import HangPlan, hang_plan
from schedproof.specs.recording.race_program import race_program
from schedproof.specs.recording.recording import Ending, RankTrace, Recording
from schedproof.specs.recording.rivals import rival_threads
from schedproof.specs.recording.sure import other_runs
from schedproof.specs.recording.teardown import Teardown
from schedproof.specs.report import Claim, Report, Verdict
from schedproof.specs.text.prose import counted, listed, ranks_named


@without_gc()
def check_recording(recording: Recording, settings: Settings) -> Report:
    """A rank that failed raises `RecordedError`, unless the run up to there is refuted."""
    hangs = _hang_plan(recording)
    claims, findings = check_hangs(hangs, settings)
    race_free, races = check_races(hangs.parts, recording.world_size, settings)
    claims, findings = [*claims, race_free], [*findings, *races]
    failed = _ended(recording, Ending.FAILED)
    # Past something that is not modelled, a rank may fail only because that had no effect.
    if not findings and (own := [r for r in failed if not _has(recording.ranks[r], Unmodelled)]):
        raise RecordedError(_failure(recording, hangs, own))
    notes = []
    # A race plan does not go through `amend`: it has no deadlock, whatever the ranks do together.
    if doubt := next(_doubts(recording, hangs, claims, settings), ""):
        claims = [_doubted(claim, doubt) for claim in claims]
    if any(claim.verdict is Verdict.REFUTED and not claim.exhaustive for claim in claims):
        notes.append("there may be further faults, which would show once these are mended")
    for rank in failed[:1]:
        cause = recording.ranks[rank].detail.strip().rpartition("\n")[2]
        notes.append(f"{ranks_named(failed)} failed; on rank {rank}: {cause}")
    return Report(
        source=recording.source,
        claims=claims,
        findings=findings,
        assumptions=list(_assumptions(recording)),
        scope=tuple(_scope(recording)),
        notes=[*notes, *_last_places(recording), *_other_torch(recording)],
        warnings=swap_warnings(hangs),
    )


@without_gc()
def recording_plan(recording: Recording) -> Plan:
    """The ranks' race plans side by side if the only faults are races, and else the hang plan."""
    hangs = _hang_plan(recording)
    if not check_hangs(hangs, Settings(engine="graph"))[1]:
        races = {rank: race_program(rank, part.events) for rank, part in hangs.parts.items()}
        if any(next(racing_pairs(each), None) for each in races.values()):
            programs = [Program(instructions=())] * recording.world_size
            for rank, each in races.items():
                programs[rank] = each.program()
            return lower(programs)[0].plan
    return hangs.lowered.plan


def _hang_plan(recording: Recording) -> HangPlan:
    if not recording.ranks:
        raise InputError("the recording holds no rank")
    return hang_plan(recording)


def _ended(recording: Recording, ending: Ending) -> list[int]:
    return [rank for rank, trace in sorted(recording.ranks.items()) if trace.ending is ending]


def _has(trace: RankTrace, kind: type) -> bool:
    return kind in map(type, trace.events)


def _failure(recording: Recording, hangs: HangPlan, failed: list[int]) -> str:
    """A rank that fails on a guess may only follow one that failed by itself."""
    rank = min(failed, key=lambda each: bool(hangs.parts[each].doubt))
    also = [each for each in failed if each != rank]
    text = f"rank {rank} failed" + (f", as did {ranks_named(also)}" if also else "")
    if doubt := hangs.parts[rank].doubt:
        text += f", perhaps only because {doubt}"
    return f"{text}:\n{recording.ranks[rank].detail.rstrip()}"


def _other_torch(recording: Recording) -> Iterator[str]:
    """The recorder stands in for private parts of torch, which any release may change."""
    version = recording.torch_version
    if version and version.split(".")[:2] != ["2", "13"]:
        yield f"this was recorded under torch {version}, and the recorder is tested only with 2.13"


def _last_places(recording: Recording) -> Iterator[str]:
    """Of every rank that met a limit, since the first may only be waiting for one that spins."""
    ranks: dict[str, list[int]] = {}
    for rank in _ended(recording, Ending.LIMIT):
        if place := recording.ranks[rank].detail.partition("\n")[2]:
            ranks.setdefault(place, []).append(rank)
    return (f"{ranks_named(alike)} stood {place}" for place, alike in ranks.items())


def _doubts(
    recording: Recording, hangs: HangPlan, claims: list[Claim], settings: Settings
) -> Iterator[str]:
    """Why nothing is proved."""
    if limited := _ended(recording, Ending.LIMIT):
        limit = recording.ranks[limited[0]].detail.partition("\n")[0]
        yield f"{ranks_named(limited)} had to be ended: {limit}"
    yield from (part.doubt for part in hangs.parts.values() if part.doubt)
    yield from filter(None, (other_runs(r, trace.events) for r, trace in recording.ranks.items()))
    yield from filter(None, (rival_threads(r, part.events) for r, part in hangs.parts.items()))
    teardown = Teardown(recording)
    if reason := teardown.crossing():
        yield reason
    for rank in _ended(recording, Ending.FAILED):
        yield f"rank {rank} failed before its end"
    if stopped := _ended(recording, Ending.STOPPED):
        yield f"the recorder had to stop {ranks_named(stopped)} before the end"
    for rank, trace in recording.ranks.items():
        if reason := abandoned_message(rank, trace):
            yield reason
    if not any(_has(trace, Started) for trace in recording.ranks.values()):
        yield "no rank communicated, so the program may have ended before its work"
    if _cannot_hang(claims) and (places := teardown.early_places()):
        waiting = hang_plan(teardown.as_meetings())
        # A teardown's wait for the device may cut a sure part short, and so hide what follows.
        yield from (part.doubt for part in waiting.parts.values() if part.doubt)
        if not _cannot_hang(check_hangs(waiting, settings)[0]):
            yield (
                "a group's members destroy it at different points among their other calls, which "
                f"may hang NCCL: at {listed(places)}"
            )


def _cannot_hang(claims: list[Claim]) -> bool:
    return any(c.claim == "deadlock-free" and c.verdict is Verdict.PROVED for c in claims)


def _doubted(claim: Claim, reason: str) -> Claim:
    if claim.verdict is Verdict.REFUTED:
        return replace(claim, exhaustive=False)
    return replace(claim, verdict=Verdict.UNKNOWN, engines=[], reason=reason)


def _scope(recording: Recording) -> Iterator[str]:
    """The steps, and then what was left out of them."""
    traces = recording.ranks.values()
    steps = max(list(map(type, trace.events)).count(Stepped) for trace in traces)
    run = counted(steps, "optimizer step") if steps else "with no optimizer step"
    if _ended(recording, Ending.STEPS):
        run = f"the first {run}"
    yield (
        f"a proof covers the recorded steps ({run}), their data, and the world size of "
        f"{recording.world_size:,}; other runs may make other calls"
    )
    if absent := recording.world_size - len(recording.ranks):
        yield (
            f"the {counted(absent, 'rank')} that {'was' if absent == 1 else 'were'} not recorded "
            f"would match the calls of {ranks_named(recording.ranks)}, with no race or hang"
        )
    if recording.hollow:
        yield "large tensors were hollow: they had their sizes, but no values"


def _assumptions(recording: Recording) -> Iterator[str]:
    steps, *left_out = _scope(recording)
    yield steps
    yield (
        "each rank's string hashes, which order its sets, and its unseeded random numbers were "
        "one fixed draw; another draw may give other calls"
    )
    yield (
        "no call depends on a clock or a memory counter, which read otherwise on a GPU, and no "
        "tensor is used unseen, through its address or with dispatch modes off"
    )
    yield "autocast casts the operators that it does on the CPU"
    yield from compilation_assumptions(recording)
    yield "look-alike messages meet by position, and are the ones that are meant for each other"
    yield from left_out
    if any(_has(trace, OnThread) for trace in recording.ranks.values()):
        yield (
            "nothing depends on which thread is first at a lock, a variable, as_completed, or a "
            "queue other than queue.Queue"
        )
        yield "no thread holds up another with a lock while it waits for other ranks"
