"""RATR, the rank-aware tile reorder, on one segment of transfer tasks."""

from schedproof.core.megakernel.index_maps import ratr_source
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.permutation import permutation_obligations
from schedproof.proofs.smt.symbolic import Int, below, negation, variables
from schedproof.proofs.smt.tracing import Traced, trace

slot, count, ep, local_experts, rank, other = variables("slot count ep local_experts rank other")
_experts = ep * local_experts
_SIZES = [count >= 0, local_experts >= 1, below(rank, ep)]
_LOSSLESS = (ep == 1) | (count < _experts) | (count % _experts < ep)


def _source(slot: Int, rank: Int = rank) -> Traced:
    return trace(ratr_source, slot, count, ep, local_experts, rank)


def permutation() -> list[Obligation]:
    return permutation_obligations(_source, count, [*_SIZES, _LOSSLESS])


def loses_tasks() -> list[Obligation]:
    given = [*_SIZES, negation(_LOSSLESS), below(slot, count)]
    lost = local_experts * (count // _experts)
    source = _source(slot)
    return [
        Obligation(
            "loses",
            "no slot receives the task at offset local_experts * (count // experts)",
            given,
            source.defined & below(lost, count) & (source.value != lost),
        )
    ]


def distinct_peers() -> list[Obligation]:
    (tiles,) = variables("tiles")
    whole = count == _experts * tiles
    given = [*_SIZES, whole, below(slot, count), below(other, ep), other != rank]
    ours, theirs = _source(slot), _source(slot, other)
    per_peer = local_experts * tiles
    return [
        Obligation(
            "distinct",
            "the tasks that two ranks hold at one slot address different peers",
            given,
            ours.defined & theirs.defined & (ours.value // per_peer != theirs.value // per_peer),
        )
    ]
