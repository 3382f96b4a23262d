"""The mHC planner at every token count: its events fit their table, and its ring is safe."""

from collections.abc import Callable, Iterator
from typing import Any

from schedproof.core.megakernel.mhc_events import (
    EVENT_CAPACITY,
    Events,
    backward_tile,
    backward_wiring,
    forward_tile,
    forward_wiring,
    tile_count,
)
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.symbolic import (
    Bool,
    Int,
    all_of,
    as_int,
    below,
    implies,
    variables,
)
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.megakernel.config import ADD_WORDS, NONE
from schedproof.specs.megakernel.mhc import cube_tile_count
from schedproof.specs.megakernel.mhc_stages import RING_TOKENS_PER_CORE, ring_slots, ring_start

tokens, requested, cores, i, j = variables("tokens requested cores i j")
tiles, tile, slots = variables("tiles tile slots")
_CAST, _PROJECTION = "mhc_norm_cast", "mhc_projection"


class _Calls:
    """Traces functions, and gathers the condition that none of them divides by zero."""

    def __init__(self) -> None:
        self._defined: list[Bool] = []

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        traced = trace(function, *args)
        self._defined.append(traced.defined)
        return traced.value

    def show(self, name: str, sentence: str, given: list[Bool], *goals: Bool) -> Obligation:
        return Obligation(name, sentence, given, all_of([*self._defined, *goals]))


def _in_table(events: Events, counts: dict[str, Int]) -> Iterator[Bool]:
    for stage, (waits, triggers, _) in events.items():
        awaitable = (as_int(waits) == NONE) | below(as_int(waits), EVENT_CAPACITY)
        addable = below(as_int(triggers), EVENT_CAPACITY - ADD_WORDS + 1)
        yield implies(below(i, counts.get(stage, tiles)), awaitable & addable)


def _resolved(call: _Calls, resolve: Callable[..., Any], reserve: int) -> list[Bool]:
    """Names the tile and the tile count that the planner takes."""
    return [
        *(tokens >= 1, requested >= 1, cores >= 1),
        tile == call(resolve, tokens, requested, reserve),
        tiles == call(tile_count, tokens, tile),
    ]


def _backward_events(reserve: int) -> Obligation:
    call = _Calls()
    given = _resolved(call, backward_tile, reserve)
    counts = {"grad_output_init": 2 * cores, "mhc_grad_phi_rms": call(cube_tile_count, tiles, tile)}
    return call.show(
        "backward",
        "each backward task's wait, and all 8 words of its add, lie in the table",
        given,
        *_in_table(call(backward_wiring, i, tiles, tile, 2 * cores), counts),
    )


def events_fit(reserve: int = ADD_WORDS) -> list[Obligation]:
    """`reserve` is how many slots the planner keeps from the final event on."""
    call = _Calls()
    given = [*_resolved(call, forward_tile, reserve), slots >= 1]
    forward = call.show(
        "forward",
        "each forward task's wait, and all 8 words of its add, lie in the table",
        given,
        *_in_table(call(forward_wiring, i, tiles, slots), {}),
    )
    return [forward, _backward_events(reserve)]


def ring_is_safe() -> list[Obligation]:
    """Together these give, by induction over the tiles that use a slot: each one's cast is followed
    by its projection, and that by the next one's cast."""
    call = _Calls()
    room = RING_TOKENS_PER_CORE * cores
    sized = [tiles >= 1, tile >= 1, tile <= room]
    count = call(ring_slots, tiles, tile, cores)
    start = call(ring_start, i, count, tile)
    fits = call.show(
        "in-workspace",
        "the ring has a slot, and each tile's slot lies in the workspace",
        [*sized, below(i, tiles)],
        *(count >= 1, start >= 0, start + tile <= room),
    )

    call = _Calls()
    given = [slots >= 1, tile >= 1, below(j, tiles)]
    earlier, later = (call(ring_start, k, slots, tile) for k in (i, j))
    overlap = (earlier < later + tile) & (later < earlier + tile)
    turns = [
        call.show(
            "apart",
            "two tiles have the same slot, or slots with no row in common",
            [*given, below(i, j), overlap],
            earlier == later,
        ),
        call.show(
            "turns",
            "a tile shares no slot with an earlier tile less than a round away",
            [*given, below(i, j), j - i < slots],
            earlier != later,
        ),
    ]
    before = call(ring_start, j - slots, slots, tile)
    sentence = "a tile has the slot of the tile one round earlier"
    turns.append(call.show("same-slot", sentence, [*given, j >= slots], before == later))

    call = _Calls()
    own, last, other = (call(forward_wiring, k, tiles, slots) for k in (j, j - slots, i))

    def follows(stage: str, source: str, events: Events, index: Int) -> Bool:
        """Task j of `stage` waits for one signal, which only task `index` of `source` gives."""
        awaited, (_, triggered, threshold) = as_int(own[stage][0]), events[source]
        senders = [
            implies(awaited == trigger, (i == index) & (name == source))
            for name, (_, trigger, _) in other.items()
        ]
        return all_of([awaited == triggered, as_int(threshold) == 1, below(index, tiles), *senders])

    given = [*given, below(i, tiles)]
    return [
        fits,
        *turns,
        call.show(
            "filled",
            "a tile's projection waits for the cast that fills its slot",
            given,
            follows(_PROJECTION, _CAST, own, j),
        ),
        call.show(
            "drained",
            "past the first round, a cast waits for the projection of the tile one round earlier",
            [*given, j >= slots],
            follows(_CAST, _PROJECTION, last, j - slots),
        ),
    ]
