"""The claim `same-values`: outputs, writes to inputs and the generator's state are as they were.

Both graphs are run on terms. Equal terms are equal values for any data, and that is the proof.
Unequal terms may be equal values too, as `x + x` and `2 * x` are, so a refutation takes a witness:
an element that is made of other elements of the inputs, or a run on small data that differs.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from schedproof.proofs.problem import Undecided
from schedproof.proofs.ranks.wording import ALL_RANKS
from schedproof.proofs.settings import Settings
from schedproof.proofs.values.boxes import TooIntricateError
from schedproof.proofs.values.contents import Content
from schedproof.proofs.values.differences import Difference, Differences
from schedproof.proofs.values.evaluation import Evaluation, evaluated
from schedproof.proofs.values.members import members_of_all, members_of_one
from schedproof.proofs.values.second_engine import z3_proves
from schedproof.proofs.values.terms import TermTable
from schedproof.proofs.values.trial import tried
from schedproof.specs.claims import amend, unchecked, unknown
from schedproof.specs.errors import CheckerError
from schedproof.specs.fx.records import Records, graph_digest
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import clipped, counted, listed
from schedproof.specs.values.layouts import strides_of
from schedproof.specs.values.program import Exchange, NotFollowedError, Observe, ValueProgram
from schedproof.specs.values.reader import read_values

CLAIM = "same-values"
#: How many differences of one rank are looked at for a witness.
_MOST_DIFFERENCES = 64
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

_Pair = tuple[ValueProgram, ValueProgram]


class _Outcome(NamedTuple):
    """The first difference that is certain, or else the first of all."""

    rank: int
    difference: Difference
    count: int
    witness: Sequence[str] = ()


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

    The caller of a `body` relies on the strides of its outputs, and need not use their values.
    Without `apart`, its inputs may share memory.
    """
    if skipped := unchecked(CLAIM, report.claims):
        return amend(report, [skipped])
    settings.progress("following the values")
    try:
        read: dict[tuple[int, int], _Pair] = {}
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
    restrided = list(dict.fromkeys(label for pair in read.values() for label in _restrided(*pair)))
    if outcome is None and body and restrided:
        return amend(report, [unknown(CLAIM, f"{restrided[0]} has other strides than it had")])
    assumptions = [*report.assumptions, *_assumptions(list(read.values()), alone=len(pairs) == 1)]
    report = replace(report, assumptions=list(dict.fromkeys(assumptions)))
    covered = _covered(pairs)
    if outcome is None:
        notes = [f"the same values, with other strides: {listed(restrided)}"] if restrided else []
        return amend(replace(report, notes=[*report.notes, *notes]), [_proved(covered, engines)])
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
        count=outcome.count,
        witness=list(outcome.witness),
        where={task: line for task, line in tasks.items() if line},
        hint=_HINT,
    )
    claim = Claim(claim=CLAIM, verdict=Verdict.REFUTED, engines=engines, covered=covered)
    return amend(report, [claim], [finding])


def _agreed(
    pairs: Sequence[_Pair],
    graphs: Sequence[Records],
    against: Sequence[Records],
    groups: Groups | None,
    settings: Settings,
) -> tuple[list[str], _Outcome | None]:
    """The engines that decided the claim, and what differs.

    Z3 knows every law that makes two terms equal, so it may prove more, but never less. A model of
    its own is no witness, so the terms are asked for one even where Z3 is the only engine.
    """
    equal = z3_proves(pairs, groups, settings)
    if equal and settings.engine == "z3":
        return ["z3"], None
    try:
        outcome = _decide(pairs, graphs, against, groups)
    except TooIntricateError:
        if equal:
            return ["z3"], None
        raise
    if equal is None:
        return ["graph"], outcome
    if equal and outcome and not outcome.difference.certain:
        return ["z3"], None
    if equal != (outcome is None):
        ours, theirs = ("refuted", "says proved") if equal else ("proved", "finds a difference")
        raise CheckerError(f"the engines disagree on {CLAIM}: graph says {ours}, and z3 {theirs}")
    return ["z3"] if settings.engine == "z3" else ["graph", "z3"], outcome


def _decide(
    pairs: Sequence[_Pair],
    graphs: Sequence[Records],
    against: Sequence[Records],
    groups: Groups | None,
) -> _Outcome | None:
    alone = len(pairs) == 1
    if alone or all(pair is pairs[0] for pair in pairs):
        # Ranks that are all alike are what the proof of one rank takes them to be.
        table, (new,), (old,) = _evaluate(pairs[:1], None)
        members = members_of_one(pairs[0])
        places = range(len(members)) if alone else ()
        found = [list(islice(Differences(table, new, old, places, members), _MOST_DIFFERENCES))]
        if alone and not found[0]:
            found = [list(islice(_dropped(new, old), 1))]
        if not found[0] and (alone or not _gathers_in_place(pairs[0][0])):
            return None
    if not alone:
        members = members_of_all(pairs, groups)
        table, news, olds = _evaluate(pairs, members)
        found = [
            list(islice(Differences(table, new, old, [rank], members), _MOST_DIFFERENCES))
            for rank, (new, old) in enumerate(zip(news, olds, strict=True))
        ]
    differences = [(rank, each) for rank, own in enumerate(found) for each in own]
    if not differences:
        return None
    group = [f"on a group of {len(members)} ranks"] if alone and len(members) > 1 else []
    if certain := [(rank, each) for rank, each in differences if each.certain]:
        steps = [*group, "give each element of the inputs a value of its own"]
        return _Outcome(*certain[0], len(certain), steps)
    copies = len(members) if alone else 1
    runs = tried([*graphs] * copies, [*against] * copies, [*pairs] * copies, members)
    # A lone rank does not know its place, and a pass may have relied on it.
    for rank, mismatches in enumerate(runs[:1] * all(runs) if alone else runs):
        for label, text in mismatches[:1]:
            own = next(
                (each for each in found[rank] if each.label == label), Difference(label, text)
            )
            steps = [*group, f"on seeded random inputs, {text}"]
            return _Outcome(rank, own._replace(certain=True), len(mismatches), steps)
    return _Outcome(*differences[0], 1)


def _evaluate(
    pairs: Sequence[_Pair], members: Sequence[dict[str, tuple[int, ...]]] | None
) -> tuple[TermTable, list[Evaluation], list[Evaluation]]:
    table = TermTable()
    reads: dict[Hashable, Content] = {}
    old, new = (evaluated([pair[side] for pair in pairs], members, table, reads) for side in (1, 0))
    return table, new, old


def _gathers_in_place(program: ValueProgram) -> bool:
    return any(
        isinstance(step, Exchange)
        and step.kind == "all_gather"
        and step.source.storage == step.target.storage
        for step in program.steps
    )


def _dropped(new: Evaluation, old: Evaluation) -> Iterator[Difference]:
    """A result that this rank does not use may be one that its peers do."""
    kept = set().union(*(sources for _, sources in new.exchanged))
    for step, sources in old.exchanged:
        if not sources <= kept:
            text = (
                f"nothing exchanges what {step.node} did, and though this rank does not use its "
                f"result, others may; check them all: {ALL_RANKS}"
            )
            yield Difference(step.node, text)


def _restrided(new: ValueProgram, old: ValueProgram) -> Iterator[str]:
    ours, theirs = (
        [step for step in program.steps if isinstance(step, Observe) and step.kind == "output"]
        for program in (new, old)
    )
    for now, then in zip(ours, theirs, strict=False):
        if now.view.numel and strides_of(now.view) != strides_of(then.view):
            yield now.label


def _assumptions(pairs: Sequence[_Pair], *, alone: bool) -> Iterator[str]:
    yield _FUNCTIONS
    steps = [step for pair in pairs for program in pair for step in program.steps]
    if alone and any(getattr(step, "group", None) is not None for step in steps):
        yield _PEERS
    if any(isinstance(step, Exchange) and step.reduction for step in steps):
        yield _ROUNDING
    for pair in pairs:
        yield from pair[0].assumptions


def _covered(pairs: Sequence[_Pair]) -> str:
    kinds = [step.kind for _, old in pairs for step in old.steps if isinstance(step, Observe)]
    inputs = sum(len(old.inputs) for _, old in pairs)
    outputs = counted(kinds.count("output"), "output")
    return f"{outputs}, {counted(inputs, 'input')} and the generator's state, for any data"


def _proved(covered: str, engines: list[str]) -> Claim:
    return Claim(claim=CLAIM, verdict=Verdict.PROVED, engines=engines, covered=covered)
