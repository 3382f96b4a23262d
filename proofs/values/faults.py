"""The graph engine's answer: whether the terms differ, and a witness if there is one."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from schedproof.proofs.problem import Undecided
from schedproof.proofs.ranks.wording import ALL_RANKS
from schedproof.proofs.values.boxes import Box, uncovered
from schedproof.proofs.values.differences import Difference, Differences
from schedproof.proofs.values.evaluation import Evaluation, evaluated
from schedproof.proofs.values.members import members_of_all, members_of_one
from schedproof.proofs.values.terms import TermTable
from schedproof.proofs.values.trial import tried
from schedproof.specs.fx.records import Records
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.values.program import Exchange, ValueProgram

#: How many differences of one rank are looked at for a witness.
_MOST_DIFFERENCES = 64

ProgramPair = tuple[ValueProgram, ValueProgram]


class ValueFault(NamedTuple):
    """The first difference that is certain, or else the first of all."""

    rank: int
    difference: Difference
    #: How many outputs and inputs are known to differ.
    times: int
    witness: Sequence[str] = ()


def first_fault(
    pairs: Sequence[ProgramPair],
    graphs: Sequence[Records],
    against: Sequence[Records],
    groups: Groups | None,
    timeout: float | None,
) -> ValueFault | None:
    deadline = _deadline(timeout)
    alone = len(pairs) == 1
    if alone or all(pair is pairs[0] for pair in pairs):
        # Ranks that are all alike are what the proof of one rank takes them to be.
        table, (new,), (old,) = _evaluate(pairs[:1], None, deadline)
        members = members_of_one(pairs[0])
        places = range(len(members)) if alone else ()
        found = [list(islice(Differences(table, new, old, places, members), _MOST_DIFFERENCES))]
        if alone and not found[0]:
            _check_exchanges(new, old)
        if not found[0] and (alone or not _gathers_in_place(pairs[0][0])):
            return None
    if not alone:
        members = members_of_all(pairs, groups)
        table, news, olds = _evaluate(pairs, members, deadline)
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
        return ValueFault(*certain[0], len(certain), steps)
    copies = len(members) if alone else 1
    runs = tried([*graphs] * copies, [*against] * copies, [*pairs] * copies, members)
    # A lone rank does not know its place, and a pass may have relied on it.
    for rank, mismatches in enumerate(runs[:1] * all(runs) if alone else runs):
        for label, text in mismatches[:1]:
            own = next(
                (each for each in found[rank] if each.label == label), Difference(label, text)
            )
            steps = [*group, f"on seeded random inputs, {text}"]
            return ValueFault(rank, own._replace(certain=True), len(mismatches), steps)
    return ValueFault(*differences[0], 1)


def check_what_is_sent(pairs: Sequence[ProgramPair], timeout: float | None) -> None:
    """Raises `Undecided` if a lone rank no longer exchanges all that it did.

    Z3 compares only what a rank can observe, so its proof needs this too.
    """
    if len(pairs) == 1 and any(
        getattr(step, "group", None) is not None for step in pairs[0][1].steps
    ):
        _, (new,), (old,) = _evaluate(pairs, None, _deadline(timeout))
        _check_exchanges(new, old)


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _evaluate(
    pairs: Sequence[ProgramPair],
    members: Sequence[dict[str, tuple[int, ...]]] | None,
    deadline: float,
) -> tuple[TermTable, list[Evaluation], list[Evaluation]]:
    table = TermTable()
    old, new = (
        evaluated([pair[side] for pair in pairs], members, table, deadline) for side in (1, 0)
    )
    return table, new, old


def _gathers_in_place(program: ValueProgram) -> bool:
    return any(
        isinstance(step, Exchange)
        and step.kind == "all_gather"
        and step.source.storage == step.target.storage
        for step in program.steps
    )


def _check_exchanges(new: Evaluation, old: Evaluation) -> None:
    """Peers may use what this rank does not, and may get a result where it gets none."""
    kept: dict[int, list[Box]] = defaultdict(list)
    for _, boxes in new.exchanged:
        for each in boxes:
            kept[each.source].append(each)
    dropped = [
        step.node
        for step, boxes in old.exchanged
        if any(uncovered(each, kept[each.source]) for each in boxes)
    ] + [
        step.node
        for call, (step, _) in old.calls.items()
        if step.group is not None and call not in new.calls
    ]
    if dropped:
        raise Undecided(
            f"nothing exchanges what {dropped[0]} did, and though this rank can do without it, "
            f"others may not; check them all: {ALL_RANKS}"
        )
