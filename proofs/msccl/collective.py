"""`collective`: an algorithm leaves in each output what its `coll` defines.

If a plan has no deadlock, race or mismatched message, every run computes the same values. So one
run is replayed, with each chunk held as a formal sum of input chunks. That covers every input and
every reduction that is associative and commutative. It leaves out rounding, but for an allreduce
it compares the orders in which the gpus add.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from schedproof.proofs.msccl.chunks import UNWRITTEN, Allowance, ChunkBuffer, ChunkRun, Sum, added
from schedproof.proofs.msccl.doubts import overlap_in_part
from schedproof.proofs.msccl.orders import Orders
from schedproof.proofs.problem import Undecided
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.specs.claims import unchecked, unknown
from schedproof.specs.msccl import collectives
from schedproof.specs.msccl.algorithm import Chunk
from schedproof.specs.msccl.lowering import Lowering, Need, Piece
from schedproof.specs.remedies import UNNAMED_COLLECTIVE
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict
from schedproof.specs.text.prose import clipped, counted, listed

CLAIM = "collective"


class _Wrong(NamedTuple):
    gpu: int
    chunk: int
    run: ChunkRun
    due: Sum


class _Unlike(NamedTuple):
    """An output chunk that `gpu` adds up in another order than gpu 0."""

    gpu: int
    chunk: int
    runs: tuple[ChunkRun, ChunkRun]


def check_collective(lowering: Lowering, premises: Report) -> Report:
    """The one claim, given the report on the lowering's plan."""
    if skipped := unchecked(CLAIM, premises.claims):
        return Report(claims=[skipped])
    try:
        return _decided(lowering)
    except Undecided as why:
        return Report(claims=[unknown(CLAIM, str(why), why.remedy)])


def _decided(lowering: Lowering) -> Report:
    algorithm = lowering.algorithm
    name, gpus, chunks = algorithm.collective, algorithm.gpus, algorithm.chunks
    if name not in collectives.DEFINED:
        given = f"coll is {clipped(name, 40)!r}" if name else "the file has no coll"
        known = listed(collectives.DEFINED, most=len(collectives.DEFINED))
        raise Undecided(f"{given}, and a result is defined only for {known}", UNNAMED_COLLECTIVE)
    if name in collectives.SHARED_OUT and chunks % gpus:
        raise Undecided(f"{name} is not defined: ngpus={gpus} does not divide {chunks} chunks")
    covered = f"{name} of {counted(chunks, 'chunk')} on {counted(gpus, 'gpu')}"
    assumptions, notes, warnings = [], [], []
    if not (finding := _overrun(lowering)):
        replay = _Replay(lowering)
        root = replay.likeliest_root()
        if wrong := list(replay.wrong(root)):
            finding = _wrong_result(lowering, wrong)
        elif name == "allreduce" and (unlike := next(replay.unlike_orders(), None)):
            warnings.append(_ranks_differ(lowering, unlike, replay.orders))
        if name in collectives.ROOTED:
            covered += f", with root {root}"
            assumptions.append(f"the {lowering.call} has root {root}, which the file does not say")
    writers = (p for p in lowering.pieces if p.destination and p.destination.buffer == "i")
    if not lowering.in_place and (writer := next(writers, None)):
        notes.append(f"{writer.name} writes to the input, which a caller may expect to keep")
    verdict = Verdict.REFUTED if finding else Verdict.PROVED
    return Report(
        claims=[Claim(claim=CLAIM, verdict=verdict, engines=["replay"], covered=covered)],
        findings=[finding] if finding else [],
        assumptions=assumptions,
        notes=notes,
        warnings=warnings,
    )


def _overrun(lowering: Lowering) -> Finding | None:
    """A file can declare larger buffers than the caller passes."""
    algorithm = lowering.algorithm
    sizes = collectives.buffer_sizes(algorithm.collective, algorithm.gpus, algorithm.chunks)
    for piece in lowering.pieces:
        for buffer, offset in filter(None, (piece.step.source, piece.step.destination)):
            if buffer in sizes and (stop := offset + piece.step.count) > sizes[buffer]:
                return Finding(
                    code="wrong-result",
                    claim=CLAIM,
                    tasks=[piece.name],
                    message=f"{piece.name} touches {buffer}[{offset}:{stop}], but in this "
                    f"{algorithm.collective} the caller's {buffer} has only "
                    f"{counted(sizes[buffer], 'chunk')}",
                    where={piece.name: f"{algorithm.path}:{piece.step.line}"},
                    hint="correct nchunksperloop, or use the scratch buffer s for extra room",
                )
    return None


class _Replay:
    def __init__(self, lowering: Lowering) -> None:
        self._algorithm = algorithm = lowering.algorithm
        self._in_place = lowering.in_place
        runs = 8 * sum(min(piece.count, 128) + 4 for piece in lowering.pieces)
        self._budget = Allowance(runs=200_000 + runs, terms=200_000 + runs * algorithm.gpus)
        self._buffers: dict[tuple[int, str], ChunkBuffer] = defaultdict(
            lambda: ChunkBuffer(self._budget)
        )
        self._in_flight: dict[Piece | None, list[ChunkRun]] = {}
        #: The sum so far of each block that is between two fused steps.
        self._unstored: dict[str, list[ChunkRun]] = {}
        self.orders = Orders(algorithm.gpus)
        size = collectives.buffer_sizes(algorithm.collective, algorithm.gpus, algorithm.chunks)["i"]
        for gpu in range(algorithm.gpus):
            buffer, offset = algorithm.located(gpu, Chunk("i", 0), in_place=self._in_place)
            self._buffers[gpu, buffer].write(offset, [ChunkRun(size, {(gpu, 0): 1}, gpu)], "")
        for task in Interpreter(lowering.plan).run().started:
            if lowering.pieces[task].count:
                self._run(lowering.pieces[task])

    def _run(self, piece: Piece) -> None:
        gpu, source, destination = piece.block.gpu, piece.source, piece.destination
        if overlap_in_part(source, destination, piece.count):
            raise Undecided(
                f"the source and destination of {piece.name} (line {piece.step.line}) "
                "overlap in part, so its result depends on the order of its threads"
            )
        so_far = self._unstored.pop(piece.block.name, None)
        begins_sum = piece.step.type == "re" and not so_far
        places = filter(None, (source, destination if begins_sum else None))
        operands = [self._buffers[gpu, name].read(at, piece.count) for name, at in places]
        if so_far:
            operands.append(so_far)
        if piece.step.receives:
            operands.append(self._in_flight.pop(piece.waits[Need.MESSAGE]))
        total = reduce(lambda a, b: added(a, b, self._budget, self.orders), operands)
        if piece.step.fused:
            self._unstored[piece.block.name] = total
        elif destination:
            self._buffers[gpu, destination.buffer].write(destination.offset, total, piece.name)
        if piece.step.sends:
            self._in_flight[piece] = total

    def _output(self, gpu: int, start: int, length: int) -> list[ChunkRun]:
        buffer, offset = self._algorithm.located(gpu, Chunk("o", start), in_place=self._in_place)
        return self._buffers[gpu, buffer].read(offset, length)

    def likeliest_root(self) -> int:
        """If any root makes the result right, this one does."""
        algorithm = self._algorithm
        gpus = range(algorithm.gpus)
        if algorithm.collective == "broadcast":
            sources = Counter(min(self._output(gpu, 0, 1)[0].terms)[0] for gpu in gpus)
            return max(gpus, key=lambda gpu: sources[gpu])
        if algorithm.collective == "reduce":
            right = (root for root in gpus if not any(self._wrong_on(root, root)))
            return next(right, max(gpus, key=lambda gpu: len(self._output(gpu, 0, 1)[0].terms)))
        return 0

    def unlike_orders(self) -> Iterator[_Unlike]:
        algorithm = self._algorithm
        at = 0
        for ours in self._output(0, 0, algorithm.chunks):
            for gpu in range(1, algorithm.gpus):
                chunk = at
                for theirs in self._output(gpu, at, ours.length):
                    if theirs.order != ours.order:
                        yield _Unlike(gpu, chunk, (ours, theirs))
                    chunk += theirs.length
            at += ours.length

    def wrong(self, root: int) -> Iterator[_Wrong]:
        for gpu in range(self._algorithm.gpus):
            yield from self._wrong_on(gpu, root)

    def _wrong_on(self, gpu: int, root: int) -> Iterator[_Wrong]:
        algorithm = self._algorithm
        shape = algorithm.collective, algorithm.gpus, algorithm.chunks
        for start, length, gpus, first in collectives.due(*shape, gpu, root):
            at = 0
            for run in self._output(gpu, start, length):
                due = self._budget.spend(
                    ChunkRun(1, {(peer, first + at): 1 for peer in gpus})
                ).terms
                if run.terms != due:
                    yield _Wrong(gpu, start + at, run, due)
                at += run.length


def _wrong_result(lowering: Lowering, wrong: list[_Wrong]) -> Finding:
    # A chunk that a step wrote gives the reader a line to start from.
    gpu, chunk, run, due = next((each for each in wrong if each.run.writer), wrong[0])
    count = sum(each.run.length for each in wrong)
    lacking = {term: 1 for term in due if term not in run.terms}
    surplus = {term: n for term, n in run.terms.items() if n != due.get(term)}
    parts = {"lacks": lacking, "wrongly has": surplus}
    faults = [f"{verb} {_written(terms)}" for verb, terms in parts.items() if terms]
    writer = run.writer
    return Finding(
        code="wrong-result",
        claim=CLAIM,
        tasks=[writer] if writer else [],
        message=f"output chunk {chunk} of gpu{gpu} {' and '.join(faults)}"
        + (f" ({count:,} output chunks are wrong)" if count > 1 else ""),
        count=count,
        witness=[
            f"{lowering.algorithm.collective} needs {_written(due)}",
            f"{writer} writes it last, with {_written(run.terms)}"
            if writer
            else "no step writes it",
        ],
        where={writer: str(lowering.plan.task(writer).where)} if writer else {},
        hint=f"check the type and offsets of {writer}, then of the steps that feed it"
        if writer
        else f"add a step on gpu {gpu} that receives or copies into that chunk",
    )


def _ranks_differ(lowering: Lowering, unlike: _Unlike, orders: Orders) -> ReportWarning:
    ours, theirs = (orders.written(run.order) for run in unlike.runs)
    return ReportWarning(
        code="ranks-differ",
        message=f"gpu0 adds up output chunk {unlike.chunk} as {ours}, and gpu{unlike.gpu} as "
        f"{theirs}, so their floating-point results may differ",
        where={run.writer: str(lowering.plan.task(run.writer).where) for run in unlike.runs},
    )


def _written(terms: Sum) -> str:
    names = [
        "unwritten memory"
        if gpu == UNWRITTEN
        else f"gpu{gpu}.i[{chunk}]" + (" more than once" if times > 1 else "")
        for (gpu, chunk), times in sorted(terms.items())
    ]
    return " + ".join(names[:4]) + (f" + {len(names) - 4:,} more" if len(names) > 4 else "")
