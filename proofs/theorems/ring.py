"""The rings of fused kernels, on the functions that `with_rings` emits from."""

from schedproof.core.fusion.ring import parity, released_slot, slot
from schedproof.proofs.fusion.ring_protocol import (
    Handshake,
    Pipeline,
    handshake_obligations,
    pipeline_obligations,
    trips,
)
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.symbolic import Int, as_int, below, variables

stages, prefetch = variables("stages prefetch")
_OPTIONS = [stages >= 2, below(prefetch, stages)]


def _slot(item: Int) -> Int:
    return as_int(slot(item, stages))


def _parity(item: Int) -> Int:
    return as_int(parity(item, stages))


def specialized() -> list[Obligation]:
    ring = Handshake(
        first=lambda item: item,
        empty_slot=_slot,
        empty_parity=_parity,
        write_slot=_slot,
        landing_slot=_slot,
        full_slot=_slot,
        full_parity=_parity,
        read_slot=_slot,
        released_slot=lambda item: released_slot(item, stages, prefetch),
    )
    return handshake_obligations(ring, stages, prefetch, _OPTIONS)


def pipelined() -> list[Obligation]:
    ring = Pipeline(
        first_slot=_slot,
        loaded=lambda step: step + prefetch,
        loads_at=lambda step: step + prefetch < trips,
        write_slot=lambda step: _slot(step + prefetch),
        read_slot=_slot,
    )
    return pipeline_obligations(ring, stages, prefetch, trips, [*_OPTIONS, trips >= stages])
