"""The claim `memory`: on every rank, peak live bytes grow by no more than a given share.

A rank's nodes run in one order, so the peak is computed and not searched for. `specs/fx/memory.py`
says what is live. If a size cannot be found, the claim is unknown.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch.fx import GraphModule

from schedproof.specs.errors import InputError
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.memory import Memory, budget, check_growth
from schedproof.specs.fx.sizes import Sizes
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import listed

_SHOWN = 3


def with_memory_claim(
    report: Report,
    graphs: Sequence[GraphModule],
    against: Sequence[GraphModule] | None,
    max_memory_growth: float,
) -> Report:
    """`report`, which is about these graphs, with one more claim. The index is the rank."""
    check_growth(max_memory_growth)
    if against is None or len(against) != len(graphs):
        raise InputError("max_memory_growth needs a baseline for each rank: pass against=")
    if any(c.claim == "permutation" and c.verdict is not Verdict.PROVED for c in report.claims):
        reason = "it rests on permutation, which is not proved"
        claim = Claim(claim="memory", verdict=Verdict.UNKNOWN, reason=reason)
        return replace(report, claims=[*report.claims, claim])

    prefixes = [f"rank{rank}:" if len(graphs) > 1 else "" for rank in range(len(graphs))]
    ranks = [
        (_Peak(new, prefix), _Peak(old, prefix))
        for new, old, prefix in zip(graphs, against, prefixes, strict=True)
    ]
    doubts = [new.doubt or old.doubt for new, old in ranks]
    sized = [pair for pair, doubt in zip(ranks, doubts, strict=True) if not doubt]
    findings = [
        _finding(new, old, max_memory_growth)
        for new, old in sized
        if new.bytes > budget(old.bytes, max_memory_growth)
    ]
    if any(doubts) and not findings:
        claim = Claim(claim="memory", verdict=Verdict.UNKNOWN, reason=next(filter(None, doubts)))
    else:
        new, old = max(sized, key=lambda pair: pair[0].bytes / max(pair[1].bytes, 1))
        claim = Claim(
            claim="memory",
            verdict=Verdict.REFUTED if findings else Verdict.PROVED,
            engines=["graph"],
            covered=f"a peak of {new.bytes:,} live bytes against {old.bytes:,}, "
            f"with {100 * max_memory_growth:g}% growth allowed",
        )
    assumed = (line for pair in ranks for peak in pair for line in peak.assumptions())
    return replace(
        report,
        claims=[*report.claims, claim],
        findings=[*report.findings, *findings],
        assumptions=list(dict.fromkeys([*report.assumptions, *assumed])),
    )


class _Peak:
    """One graph at the step where the most bytes are live."""

    def __init__(self, module: GraphModule, prefix: str) -> None:
        self.prefix, self.records = prefix, read_graph(module, values=False)
        effects = footprints(self.records)
        self.sizes = Sizes(module, effects)
        self.memory = Memory(effects, self.sizes)
        profile = self.memory.profile(range(len(self.records)))
        self.step, self.bytes = int(profile.argmax()), int(profile.max())
        self.doubt = ""
        seen: set[str] = set()
        for record in self.records:
            if not seen.issuperset(record.inputs):
                self.doubt = f"{prefix}{record.name} stands above one of its inputs"
                break
            seen.add(record.name)
        if not self.doubt and (unsized := [prefix + name for name in self.memory.unsized]):
            self.doubt = f"no size is known for {listed(unsized)}: set meta['val']"

    def results(self) -> dict[str, tuple[int, str]]:
        """For each node with a live result: its bytes, and the last node that needs it."""
        live: dict[str, tuple[int, str]] = {}
        firsts, lasts = self.memory.lifetimes(range(len(self.records)))
        for maker, size, first, last in zip(
            self.memory.makers, self.memory.bytes, firsts, lasts, strict=True
        ):
            if first <= self.step <= last:
                name = self.records[maker].name if maker >= 0 else "the inputs"
                live[name] = (size + live.get(name, (0, ""))[0], self.records[last].name)
        return live

    def assumptions(self) -> Iterator[str]:
        held = "parameters" if self.memory.backward else "inputs"
        yield (
            f"{held} stay live throughout, any other tensor is freed after its last use, "
            "and operators need no workspace"
        )
        for numbers, source in (
            (self.sizes.hinted, "their hints"),
            (self.sizes.defaulted, "a default, since they have no hint"),
        ):
            if numbers:
                values = ", ".join(f"{name} = {numbers[name]:,}" for name in sorted(numbers))
                yield f"symbolic sizes take {source}: {values}"
        if unused := self.sizes.statements:
            yield f"unused calls with no meta['val'] allocate nothing: {listed(unused)}"


def _finding(new: _Peak, old: _Peak, growth: float) -> Finding:
    record, before, now = new.records[new.step], old.results(), new.results()
    added = [name for name in now if now[name][0] > before.get(name, (0, ""))[0]]
    added.sort(key=lambda name: -now[name][0])
    task, line = new.prefix + record.name, record.source_line()
    return Finding(
        code="memory-growth",
        claim="memory",
        tasks=[task],
        message=f"{new.bytes:,} bytes are live at {task}. The baseline's peak is {old.bytes:,}, "
        f"so at most {budget(old.bytes, growth):,} are allowed",
        witness=[
            f"{now[name][0]:,} bytes of {name} are live until {now[name][1]}, "
            "and were not at the baseline's peak"
            for name in added[:_SHOWN]
        ],
        where={task: line} if line else {},
        hint="make these results later or use them sooner, or raise max_memory_growth",
    )
