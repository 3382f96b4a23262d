"""The claim `same-values`: outputs, writes to inputs and the generator's state are as they were.

Both graphs are run on terms. Equal terms are equal values for any data, and that is the proof.
Unequal terms may be equal values too, as `x + x` and `2 * x` are, so a refutation takes a witness:
an element that is made of other elements of the inputs, or a run on small data that differs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedproof.proofs.problem import Undecided
from schedproof.proofs.settings import Settings
from schedproof.proofs.values.boxes import TooIntricateError
from schedproof.proofs.values.faults import ProgramPair, ValueFault, check_what_is_sent, first_fault
from schedproof.proofs.values.second_engine import z3_proves
from schedproof.specs.claims import amend, unchecked, unknown
from schedproof.specs.errors import CheckerError
from schedproof.specs.fx.records import Records, graph_digest
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import clipped, counted
from schedproof.specs.values.layouts import strides_of
from schedproof.specs.values.program import (
    Exchange,
    NotFollowedError,
    Observe,
    ValueProgram,
    group_sizes,
)
from schedproof.specs.values.reader import read_values

CLAIM = "same-values"
_FUNCTIONS = (
    "an operator gives the same result for the same elements in the same order of strides, "
    "wherever they lie, and touches only the tensors that it is given"
)
_PEERS = (
    "the other ranks run the same two graphs on their own data, and so pack their buckets alike; "
    "only the place of an in-place all-gather's input may differ"
)
_ROUNDING = (
    "a reduction across ranks gives the same bits wherever an element lies in a bucket; NCCL and "
    "gloo may add in another order there, and so round otherwise"
)
_HINT = "Look at what the pass put in place of these nodes: offsets, order, reduction and type."


def with_same_values(
    report: Report,
    graphs: Sequence[Records],
    against: Sequence[Records],
    settings: Settings,
    groups: Groups | None,
    *,
    body: bool = False,
    apart: bool = True,
) -> Report:
    """The index in each list is the rank. Ranks that are alike should share their records.

    The caller of a `body` need not use the values of its outputs.
    Without `apart`, its inputs may share memory.
    """
    if skipped := unchecked(CLAIM, report.claims):
        return amend(report, [skipped])
    settings.progress("following the values")
    try:
        read: dict[tuple[int, int], ProgramPair] = {}
        for new, old in zip(graphs, against, strict=True):
            if (id(new), id(old)) not in read:
                read[id(new), id(old)] = read_values(new, old, apart=apart)
        pairs = [read[id(new), id(old)] for new, old in zip(graphs, against, strict=True)]
        engines, outcome = _agreed(pairs, graphs, against, groups, settings)
    except Undecided as why:
        return amend(report, [unknown(CLAIM, str(why))])
    except (NotFollowedError, TooIntricateError) as error:
        if list(map(graph_digest, graphs)) == list(map(graph_digest, against)):
            return amend(report, [_proved("graphs that are the same, node for node", ["graph"])])
        return amend(report, [unknown(CLAIM, str(error) or "a tensor is cut into too many parts")])
    doubts = [doubt for pair in read.values() for doubt in _doubts(*pair)]
    if outcome is None and doubts:
        return amend(report, [unknown(CLAIM, doubts[0])])
    assumptions = [*report.assumptions, *_assumptions(list(read.values()), alone=len(pairs) == 1)]
    report = replace(report, assumptions=list(dict.fromkeys(assumptions)))
    covered = _covered(pairs)
    if outcome is None:
        return amend(report, [_proved(covered, engines)])
    rank, difference = outcome.rank, outcome.difference
    text = clipped(difference.text, 900)
    text = f"on rank {rank}, {text}" if len(pairs) > 1 else text
    if body or not difference.certain:
        return amend(report, [unknown(CLAIM, text)])
    lines = {
        node.name: node.source_line() for node in graphs[rank] if node.name in difference.nodes
    }
    tasks = {prefix(rank, len(pairs)) + name: lines.get(name) for name in difference.nodes}
    finding = Finding(
        code="changed-value",
        claim=CLAIM,
        tasks=list(tasks),
        message=text,
        count=outcome.times,
        witness=list(outcome.witness),
        where={task: line for task, line in tasks.items() if line},
        hint=_HINT,
    )
    claim = Claim(claim=CLAIM, verdict=Verdict.REFUTED, engines=engines, covered=covered)
    return amend(report, [claim], [finding])


def _agreed(
    pairs: Sequence[ProgramPair],
    graphs: Sequence[Records],
    against: Sequence[Records],
    groups: Groups | None,
    settings: Settings,
) -> tuple[list[str], ValueFault | None]:
    """The engines that decided the claim, and what differs.

    Z3 knows every law that makes two terms equal, so it may prove more, but never less. A model of
    its own is no witness, so the terms are asked for one even where Z3 is the only engine.
    """
    equal = z3_proves(pairs, groups, settings)
    try:
        outcome = first_fault(pairs, graphs, against, groups, settings.timeout)
    except TooIntricateError:
        if not equal:
            raise
        return _by_z3_alone(pairs, settings)
    if equal is None:
        return ["graph"], outcome
    if equal and outcome and not outcome.difference.certain:
        return _by_z3_alone(pairs, settings)
    if equal != (outcome is None):
        ours, theirs = ("refuted", "says proved") if equal else ("proved", "finds a difference")
        raise CheckerError(f"the engines disagree on {CLAIM}: graph says {ours}, and z3 {theirs}")
    return ["z3"] if settings.engine == "z3" else ["graph", "z3"], outcome


def _by_z3_alone(pairs: Sequence[ProgramPair], settings: Settings) -> tuple[list[str], None]:
    check_what_is_sent(pairs, settings.timeout)
    return ["z3"], None


def _doubts(new: ValueProgram, old: ValueProgram) -> Iterator[str]:
    """What may go wrong though every element is as it was."""
    ours, theirs = (
        [step for step in program.steps if isinstance(step, Observe) and step.kind == "output"]
        for program in (new, old)
    )
    for now, then in zip(ours, theirs, strict=False):
        # A caller's `view` of it may fail, or see other elements.
        if now.view.numel and strides_of(now.view) != strides_of(then.view):
            yield f"{now.label} has other strides than it had"
    sizes = group_sizes(old)
    for step in new.steps:
        if isinstance(step, Exchange) and step.size:
            size = sizes.setdefault(step.group, step.size)
            if size != step.size:
                yield (
                    f"{step.node} takes group {step.group} to have {counted(step.size, 'rank')}, "
                    f"and another call {size}"
                )


def _assumptions(pairs: Sequence[ProgramPair], *, alone: bool) -> Iterator[str]:
    yield _FUNCTIONS
    steps = [step for pair in pairs for program in pair for step in program.steps]
    if alone and any(getattr(step, "group", None) is not None for step in steps):
        yield _PEERS
        new, old = map(group_sizes, pairs[0])
        for group in sorted(new.keys() - old.keys()):
            ranks = counted(new[group], "rank")
            yield f"group {group} has {ranks}, as only the rewritten graph says"
    if any(isinstance(step, Exchange) and step.reduction for step in steps):
        yield _ROUNDING
    for pair in pairs:
        yield from pair[0].assumptions


def _covered(pairs: Sequence[ProgramPair]) -> str:
    kinds = [step.kind for _, old in pairs for step in old.steps if isinstance(step, Observe)]
    inputs = sum(len(old.inputs) for _, old in pairs)
    outputs = counted(kinds.count("output"), "output")
    return f"{outputs}, {counted(inputs, 'input')} and the generator's state, for any data"


def _proved(covered: str, engines: list[str]) -> Claim:
    return Claim(claim=CLAIM, verdict=Verdict.PROVED, engines=engines, covered=covered)
