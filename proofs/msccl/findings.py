"""Words a plan's findings in an algorithm's own terms: gpu, tb, step, depid and slots."""

from bisect import bisect_left
from collections import Counter
from dataclasses import replace

from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.specs.msccl.lowering import Lowering, Need, Piece
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import counted

_LINKS_SHOWN = 6


def reworded(finding: Finding, lowering: Lowering) -> Finding:
    named = {piece.name: piece for piece in lowering.pieces}
    pieces = [named[task] for task in finding.tasks if task in named]
    if finding.code == "deadlock":
        return _deadlock(finding, lowering, pieces)
    if finding.code in ("race", "broken-dependency"):
        witness = [step.partition(", since ")[0] for step in finding.witness]
        return replace(finding, witness=witness, hint=_ordering_hint(finding, lowering, *pieces))
    if finding.code == "mismatched-message":
        hint = "send n of a connection meets its receive n, so both tbs need the same list of cnt"
        return replace(finding, hint=hint)
    return finding


def slots_note(lowering: Lowering) -> str | None:
    """For a lowering that deadlocks: how many slots would let it finish, if any number would."""

    def finishes(slots: int) -> bool:
        roomier = replace(lowering, slots=slots)
        return len(_finished(roomier)) == len(roomier.pieces)

    most = max(Counter(p.block.name for p in lowering.pieces if p.step.sends).values(), default=0)
    if most <= lowering.slots or not finishes(most):
        return None
    enough = bisect_left(range(most), True, lo=lowering.slots + 1, key=finishes)
    return (
        f"the deadlock would go away with more slots: {enough:,} for each connection are enough, "
        f"and {lowering.algorithm.protocol} has {lowering.slots}"
    )


def _finished(lowering: Lowering, held: Piece | None = None) -> set[Piece]:
    tasks = [lowering.pieces.index(held)] if held else []
    started = Interpreter(lowering.plan).run(held=tasks).started
    return {lowering.pieces[task] for task in started if task not in tasks}


def _deadlock(finding: Finding, lowering: Lowering, heads: list[Piece]) -> Finding:
    done = _finished(lowering)
    stops = {p.block.name: p for p in reversed(lowering.pieces) if p not in done}
    links, needs, starved = [], set(), False
    for head in heads:
        unmet = [(need, other) for need, other in head.waits.items() if other not in done]
        # Of several unmet waits, show one that nothing meets, or else one that stays in the cycle.
        need, other = min(
            unmet, key=lambda w: 1 + (stops[w[1].block.name] not in heads) if w[1] else 0
        )
        needs.add(need)
        starved |= other is None
        if other is None:
            why = _never(head, need)
        elif (stop := stops[other.block.name]) is other:
            why = f"that takes {other.name}, which is itself stopped"
        else:
            why = f"that takes {other.name}, which stands behind {stop.name}"
        links.append(f"{head.name} ({head.step.type}) waits for {_awaited(head, need)}: {why}")
    if starved and Need.DEPENDENCY in needs:
        hint = 'correct depid and deps, or set hasdep="1" on the step that is meant'
    elif starved:
        hint = "give the two tbs of this connection as many sends as receives"
    elif Need.SLOT in needs:
        hint = (
            f"a tb can be only {counted(lowering.slots, 'send')} ahead of its peer: "
            "move a receive earlier, or give the sends and the receives separate tbs"
        )
    else:
        hint = "move one of the awaited steps ahead of the step that blocks its tb"
        hint += ", or drop a depid" * (Need.DEPENDENCY in needs)
    message = finding.message.replace("signals that do not", "steps that do not")
    return replace(
        finding,
        message=message.replace("a signal that", "a step that"),
        witness=links[:_LINKS_SHOWN] + ["and so on"] * (len(links) > _LINKS_SHOWN),
        hint=hint,
    )


def _awaited(piece: Piece, need: Need) -> str:
    if need is Need.MESSAGE:
        return f"a message on {piece.block.incoming}"
    if need is Need.SLOT:
        return f"a free slot on {piece.block.outgoing}"
    return "depid={} deps={}".format(*piece.step.dependency or ())


def _never(piece: Piece, need: Need) -> str:
    if need is Need.DEPENDENCY:
        return 'that tb has no step from there on that has hasdep="1" and is no nop'
    return f"the peer has no {'send' if need is Need.MESSAGE else 'receive'} left"


def _ordering_hint(finding: Finding, lowering: Lowering, first: Piece, then: Piece) -> str:
    if first.block is then.block:
        return f"move {first.name} ahead of {then.name}"
    if first not in _finished(lowering, held=then):
        if finding.code != "race":
            return f"the waits put {then.name} before {first.name} in every run; reverse that"
        first, then = then, first
    wait = f'depid="{first.block.id}" deps="{first.step.number}"'
    carrier = f"a new nop before {then.name}" if then.step.dependency else then.name
    flag = "" if first.step.publishes else f', and set hasdep="1" on {first.name}'
    either = "; or order them the other way round" if finding.code == "race" else ""
    return f"give {carrier} {wait}{flag}{either}"
