"""The move of `AutoOverlapPass._move_wait_later`: the node at `old` sinks to `new`."""

from schedproof.core.overlap.index_maps import sunk_position
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.permutation import permutation_obligations
from schedproof.proofs.smt.symbolic import Int, below, implies, variables
from schedproof.proofs.smt.tracing import Traced, trace

nodes, old, new, producer, dependent = variables("nodes old new producer dependent")
_MOVE = [old >= 0, old <= new, new < nodes]


def _position(position: Int) -> Traced:
    return trace(sunk_position, position, old, new)


def permutation() -> list[Obligation]:
    return permutation_obligations(_position, nodes, _MOVE)


def keeps_edges() -> list[Obligation]:
    edge = [*_MOVE, below(producer, dependent), dependent < nodes]
    first, second = _position(producer), _position(dependent)
    defined = first.defined & second.defined
    return [
        Obligation(
            "keeps",
            "if the node stops short of its first dependent, every edge still points forward",
            [*edge, implies(producer == old, dependent > new)],
            defined & (first.value < second.value),
        ),
        Obligation(
            "no-further",
            "if it goes as far as a dependent, that edge is reversed",
            [*edge, producer == old, dependent <= new],
            defined & (first.value > second.value),
        ),
    ]
