"""Gathers racing pairs by what would mend them, and words one finding for each such cause."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache

from schedproof.proofs.recording.racing import RacingPair
from schedproof.proofs.recording.wording import (
    by_name,
    files_of,
    lines_of_site,
    noun_of,
    where_of,
)
from schedproof.specs.evidence_base import Evidence
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.allocator import Reuse
from schedproof.specs.recording.events import CallSite
from schedproof.specs.recording.issued import Issued
from schedproof.specs.recording.race_program import RaceProgram
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import ranks_named


@dataclass
class _Cause:
    #: The first pair that has it, and that pair's rank.
    pair: RacingPair
    rank: int
    races: RaceProgram
    ranks: set[int] = field(default_factory=set)
    count: int = 0


class RaceCauses:
    """Pairs are of one cause if one edit mends them, or if they are between the same two lines.

    A project accepts a finding by a file on its stacks. So pairs that one wait would mend are kept
    apart if their earlier uses come from different files. Those that one `record_stream` would mend
    are kept apart only by package, since a library passes one tensor through several of its files.
    So are later uses, or to accept a library's would let the program's own through with it.
    """

    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        self._causes: dict[Hashable, _Cause] = {}
        self._lines = cache(lines_of_site)
        self._files = cache(lambda site: files_of([site]))
        self._packages = cache(_libraries_of)

    def add(self, rank: int, races: RaceProgram, pairs: Iterable[RacingPair]) -> None:
        #: For two lanes: the use before which a wait is missing, and the key of that cause.
        missing: dict[Hashable, tuple[int, Hashable]] = {}
        for pair in pairs:
            first, then, reuse = pair.first, pair.then, races.reuses.get(pair.buffer)
            files = self._files(first.act.site)
            key: Hashable
            if reuse and first.lane != reuse.old.home:
                users = frozenset(frame.package or frame.file for frame in first.act.site.frames)
                key = ("record_stream", self._lines(reuse.old.site), users - {"torch"})
            else:
                # A wait for a stream covers all that is on it so far, and one for a work only that.
                awaited = first.lane if _is_queued(first, races) else first
                others = self._packages(then.act.site) - self._packages(first.act.site)
                wait = awaited, then.lane, files, others
                place, key = missing.get(wait, (-1, None))
                if first.index > place:
                    sides = [
                        (self._lines(x.act.site), self._files(x.act.site)) for x in (first, then)
                    ]
                    key = frozenset(sides)
                    missing[wait] = then.index, key
            cause = self._causes.setdefault(key, _Cause(pair, rank, races))
            cause.ranks.add(rank)
            cause.count += 1

    def findings(self) -> list[Finding]:
        return [self._finding(cause) for cause in self._causes.values()]

    def _finding(self, cause: _Cause) -> Finding:
        pair, races = cause.pair, cause.races
        first, then, reuse = pair.first, pair.then, races.reuses.get(pair.buffer)
        one, other = noun_of(first.act), noun_of(then.act)
        if one == other:
            one, other = f"the earlier {one}", f"the later {other}"
        named = [(one, first.act.site), (other, then.act.site)]
        witness = [
            f"{name} runs {_where_it_runs(use, races)}, from {spelled_site(use.act.site)}"
            for name, use in ((one, first), (other, then))
        ]
        hint = _missing_wait(first, then, races)
        if reuse is None:
            what = (
                f"{one} may still be {'writing' if pair.first_mode == Mode.WRITE else 'reading'} "
                f"a tensor when {other} {Mode(pair.then_mode).field} it"
            )
        else:
            what = f"{one} may still be using a freed tensor when {other} gets its memory"
            home = _stream_named(reuse.old.home, races)
            witness.insert(
                1,
                f"its tensor, allocated at {spelled_site(reuse.old.site)}, is then freed, and the "
                f"allocation at {spelled_site(reuse.new.site)} may get its block, as both are "
                f"made on {home}",
            )
            named.append(("the freed tensor's allocation", reuse.old.site))
            if first.lane != reuse.old.home:
                hint = _missing_record(first, reuse.old.site, home, races)
        sites = by_name(named)
        start = prefix(cause.rank, self._world_size)
        return Finding(
            code="race",
            claim="race-free",
            tasks=[one, other],
            message=f"on {ranks_named(cause.ranks)}, {what}",
            count=cause.count,
            witness=witness,
            where=where_of(sites),
            hint=hint,
            evidence=Evidence(tasks=(start + first.name, start + then.name)),
            files=_files_at_fault(pair, reuse),
        )


def _files_at_fault(pair: RacingPair, reuse: Reuse | None) -> tuple[str, ...]:
    """Those by which a project may accept the race.

    One side of a reuse is a bystander, which has only happened to have the same block: the new
    tensor's user if a `record_stream` is missing, and otherwise the freed one's. The latter still
    counts if it has also made the new tensor, since it has then handed that on too early.
    """
    first, then = pair.first.act.site, pair.then.act.site
    if reuse is None:
        return files_of([first, then])
    if pair.first.lane != reuse.old.home:
        return files_of([first, reuse.old.site])
    makers = set(files_of([first])) & set(files_of([reuse.new.site]))
    return tuple(sorted({*files_of([then]), *makers}))


def _libraries_of(site: CallSite) -> frozenset[str]:
    return frozenset(frame.package for frame in site.frames) - {"", "torch"}


def _is_queued(use: Issued, races: RaceProgram) -> bool:
    """It runs on a stream or a thread of the program's, and not as a work in flight."""
    return use.lane in races.streams or use.act.started is None


def _stream_named(lane: str, races: RaceProgram) -> str:
    site = races.streams.get(lane)
    return f"the stream made at {spelled_site(site)}" if site else "the default stream"


def _where_it_runs(use: Issued, races: RaceProgram) -> str:
    if use.lane in races.streams:
        return f"on {_stream_named(use.lane, races)}"
    return "on the host" if use.act.started is None else "in the background until it is awaited"


def _issuing_stream(use: Issued, races: RaceProgram) -> str | None:
    """None for the host."""
    lane = str(use.act.started.stream) if use.act.started else use.lane
    return _stream_named(lane, races) if lane in races.streams else None


def _missing_wait(first: Issued, then: Issued, races: RaceProgram) -> str:
    before, waiter = f"before {spelled_site(then.act.site)}", _issuing_stream(then, races)
    if first.act.started and first.act.started is then.act.started:
        return "the parts of a batch run at the same time: give each receive a tensor of its own"
    if not _is_queued(first, races):
        work = f"{before}, nothing calls wait() on the work of the {noun_of(first.act)}"
        work += f" from {spelled_site(first.act.site)}"
        if waiter:
            return f"{work}, with {waiter} as the current one"
        on_nccl = first.act.group and first.act.group.backend == "nccl"
        return f"{work}, and then synchronizes the stream" if on_nccl else work
    awaited = _stream_named(first.lane, races)
    if waiter:
        return f"{before}, {waiter} does not wait for {awaited}, with wait_stream or wait_event"
    return f"{before}, the host does not wait for {awaited}, with synchronize() on it or an event"


def _missing_record(use: Issued, allocation: CallSite, home: str, races: RaceProgram) -> str:
    stream = "the stream that waits for that work"
    if use.lane in races.streams:
        stream = _stream_named(use.lane, races)
    return (
        f"nothing calls record_stream on the tensor from {spelled_site(allocation)}, "
        f"with {stream}, and the tensor is freed before {home} has waited for that use"
    )
