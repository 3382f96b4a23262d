"""The obligations of a ring, on any slot and parity functions, for any trip count.

Warp-specialised. The loader has started `loads` copies. A compute thread has arrived `arrivals`
times on the empty barriers, so its next item is arrivals - prefetch - 1, and the slowest has
arrived `permits` times. The invariant is loads <= permits <= arrivals <= loads + prefetch + 1, and
that a copy in flight is of an item that no thread has read. A barrier's phase is `_turns` of the
arrivals that are complete, so copies may land in any order. It holds at the start, when no barrier
has moved.

Left out: memory models weaker than sequential consistency.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.symbolic import Bool, Int, below, choice, implies, negation, variables

OfItem = Callable[[Int], Int]
item, other, place = variables("item other_item slot")
loads, permits, arrivals, flying, trips = variables("loads permits arrivals in_flight trips")


@dataclass(frozen=True)
class Handshake:
    """Each is a function of the item. `first` is of the number of the first arrival."""

    first: OfItem
    empty_slot: OfItem
    empty_parity: OfItem
    write_slot: OfItem
    landing_slot: OfItem
    full_slot: OfItem
    full_parity: OfItem
    read_slot: OfItem
    released_slot: OfItem


@dataclass(frozen=True)
class Pipeline:
    """Each is a function of the step, of the prologue or of the main loop."""

    first_slot: OfItem
    loaded: OfItem
    loads_at: Callable[[Int], Bool]
    write_slot: OfItem
    read_slot: OfItem


def _turns(count: Int, slot: Int, stages: Int) -> Int:
    """How many of the first `count` items fall to `slot`."""
    return count // stages + choice(slot < count % stages, 1, 0)


def _same(a: Bool, b: Bool) -> Bool:
    return implies(a, b) & implies(b, a)


def handshake_obligations(
    ring: Handshake, stages: Int, prefetch: Int, given: Sequence[Bool] = ()
) -> list[Obligation]:
    def invariant(started: Int, arrived: Int) -> Bool:
        return (started <= permits) & (permits <= arrived) & (arrived <= started + prefetch + 1)

    def counts(number: Int, slot: Int) -> Bool:
        before, after = (_turns(count, place, stages) for count in (number, number + 1))
        return below(slot, stages) & (after == before + choice(slot == place, 1, 0))

    state = [*given, prefetch >= 0, loads >= 0, invariant(loads, arrivals)]
    any_item = [*given, item >= 0, below(place, stages)]
    current, slowest = arrivals - prefetch - 1, permits - prefetch - 1
    empty, full = ring.empty_slot(loads), ring.full_slot(current)
    landed = _turns(loads, full, stages) - flying
    in_flight = (other >= current) & (other < loads) & (ring.landing_slot(other) == full)
    unreleased = below(other, loads) & (other >= slowest)
    apart = ring.write_slot(loads) != ring.write_slot(other)
    apart &= ring.landing_slot(loads) != ring.landing_slot(other)
    return [
        Obligation(
            "first-arrivals",
            "each first arrival counts towards its own item's empty barrier",
            [*any_item, item <= prefetch],
            (_turns(item * 0, place, stages) == 0) & counts(item, ring.first(item)),
        ),
        Obligation(
            "releases",
            "reading an item releases the slot of the item prefetch + 1 later",
            any_item,
            counts(item + prefetch + 1, ring.released_slot(item)),
        ),
        Obligation(
            "landings",
            "a copy arrives on its own item's full barrier, and the item is read where it lands",
            any_item,
            counts(item, ring.landing_slot(item))
            & below(ring.write_slot(item), stages)
            & (ring.read_slot(item) == ring.write_slot(item)),
        ),
        Obligation(
            "phases",
            "no compute thread arrives twice in one phase of an empty barrier",
            [*state, current < loads],
            _turns(arrivals, arrivals % stages, stages)
            == _turns(permits, arrivals % stages, stages),
        ),
        Obligation(
            "loader-waits",
            "the loader's wait passes exactly when every compute thread has released the slot",
            state,
            below(empty, stages)
            & _same(_turns(permits, empty, stages) % 2 != ring.empty_parity(loads), loads < permits)
            & below(ring.empty_parity(loads), 2),
        ),
        Obligation(
            "compute-waits",
            "a compute thread's wait passes exactly when its own item has landed",
            [*state, current >= 0, below(flying, 2), implies(flying == 1, in_flight)],
            below(full, stages)
            & (full == ring.landing_slot(current))
            & implies(flying == 1, other == current)
            & _same(landed % 2 != ring.full_parity(current), (current < loads) & (flying == 0))
            & below(ring.full_parity(current), 2),
        ),
        Obligation(
            "no-overwrite",
            "a copy never shares a slot with an item that is in flight or still to be read",
            [*state, loads < permits],
            implies(unreleased, apart),
        ),
        Obligation(
            "progress",
            "each step keeps the invariant, and until all is read some thread can take one",
            [*state, loads <= trips, slowest < trips],
            implies(loads < permits, invariant(loads + 1, arrivals))
            & implies(current < loads, invariant(loads, arrivals + 1))
            & ((slowest < loads) | ((loads < permits) & (loads < trips))),
        ),
    ]


def pipeline_obligations(
    ring: Pipeline, stages: Int, prefetch: Int, items: Int, given: Sequence[Bool]
) -> list[Obligation]:
    """Steps are separated by barriers, or each thread keeps to its own elements."""
    step, slot = [*given, below(item, items)], ring.read_slot(item)
    later = item + prefetch
    return [
        Obligation(
            "prologue",
            "the prologue loads only items that exist, each into the slot it is read from",
            given,
            (prefetch <= items) & implies(below(item, prefetch), ring.first_slot(item) == slot),
        ),
        Obligation(
            "prefetch",
            "each step loads the item prefetch later, if any, into the slot it is read from",
            step,
            _same(ring.loads_at(item), later < items)
            & (ring.loaded(item) == later)
            & (ring.write_slot(item) == ring.read_slot(later)),
        ),
        Obligation(
            "no-overwrite",
            "no load shares a slot with an item that is still to be read",
            step,
            below(slot, stages)
            & negation(
                (other > item)
                & (other <= later)
                & (other < items)
                & (ring.read_slot(other) == slot)
            ),
        ),
    ]
