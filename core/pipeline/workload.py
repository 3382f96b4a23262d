"""What a pipeline must compute in one step, as the flat arrays that the search works on.

A stream is one stage's forwards (F), input gradients (I) or weight gradients (W), and has the
number `3 * stage + kind`. An action has the number `stream * microbatches + microbatch`. An order
is one array of all actions, rank after rank. Microbatches are alike, so nothing is lost by keeping
each stream in order, and the search does.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.actions import Action
from schedproof.specs.pipeline.costs import PipelineCosts
from schedproof.specs.text.prose import counted

PLACEMENTS = ("loop", "v")
#: Three for each stage and microbatch. Past this, the search's fixed effort is spread too thinly.
MAX_ACTIONS = 300_000
#: The search looks at every rank, or every stage of a rank, to place one action.
MAX_STAGES = 1_024
KINDS = "FIW"
FORWARD, INPUT, WEIGHT = range(3)

ActionOrder = NDArray[np.int64]


class ActionLinks(NamedTuple):
    """Two slots for each action: a neighbour, and the transfer between the two.

    An empty slot holds the number of actions, which stands for one that takes no time.
    """

    other: NDArray[np.int64]
    lag: NDArray[np.float64]


def check_shape(*, ranks: int, stages: int, microbatches: int, placement: str) -> None:
    for name, count in {"ranks": ranks, "stages": stages, "microbatches": microbatches}.items():
        if type(count) is not int or count < 1:
            raise InputError(f"{name} must be a positive integer, not {count!r}")
    if placement not in PLACEMENTS:
        raise InputError(f"placement must be 'loop' or 'v', not {placement!r}")
    shape = f"{counted(stages, 'stage')} on {counted(ranks, 'rank')}"
    if stages < ranks:
        raise InputError(f"{shape} would leave a rank idle; count the stages of the whole pipeline")
    if placement == "v" and stages % ranks:
        raise InputError(f"V placement gives each rank as many stages, which {shape} cannot do")
    if stages > MAX_STAGES:
        raise InputError(f"{stages:,} stages are past the planner's limit of {MAX_STAGES:,}")
    if 3 * stages * microbatches > MAX_ACTIONS:
        raise InputError(
            f"{counted(stages, 'stage')} with {microbatches:,} microbatches each are past the "
            f"planner's limit of {MAX_ACTIONS // 3:,} for stages times microbatches"
        )


class Workload:
    def __init__(
        self,
        costs: PipelineCosts,
        *,
        ranks: int,
        microbatches: int,
        placement: str,
        memory: int | None,
    ) -> None:
        self.stages = len(costs.stages)
        check_shape(ranks=ranks, stages=self.stages, microbatches=microbatches, placement=placement)
        self.ranks, self.microbatches, self.placement = ranks, microbatches, placement
        self.size = 3 * self.stages * microbatches
        self.costs = np.array(costs.stages, dtype=np.float64)

        lap, place = np.divmod(np.arange(self.stages), ranks)
        self.rank_of = np.where(lap % 2 & (placement == "v"), ranks - 1 - place, place)
        self.stages_of = [np.flatnonzero(self.rank_of == rank).tolist() for rank in range(ranks)]
        self.limit = _checked_limit(memory, max(map(len, self.stages_of)), microbatches)
        #: Where each rank's row begins in an order, and then where the last one ends.
        self.row_starts = np.cumsum([0, *(3 * microbatches * len(own) for own in self.stages_of)])
        #: The transfer between each stage and the next.
        self.hops = np.where(np.diff(self.rank_of) != 0, float(costs.transfer), 0.0)

        self.lengths = np.repeat(self.costs.ravel(), microbatches)
        #: How each action changes the count of activations on its rank.
        self.holds = np.repeat(np.tile([1, 0, -1], self.stages), microbatches)
        self.needs, self.users = self._links()

    def _links(self) -> tuple[ActionLinks, ActionLinks]:
        """An action needs at most one other, since I's need of its own F follows from the rest."""
        ids = np.arange(self.size).reshape(self.stages, 3, self.microbatches)
        needs, users = (
            ActionLinks(np.full(2 * self.size, self.size), np.zeros(2 * self.size))
            for _ in range(2)
        )
        for first, second, slot, lag in (
            (ids[:-1, FORWARD], ids[1:, FORWARD], 0, self.hops[:, None]),
            (ids[-1, FORWARD], ids[-1, INPUT], 0, 0.0),
            (ids[1:, INPUT], ids[:-1, INPUT], 0, self.hops[:, None]),
            (ids[:, INPUT], ids[:, WEIGHT], 1, 0.0),
        ):
            needs.other[2 * second], needs.lag[2 * second] = first, lag
            users.other[2 * first + slot], users.lag[2 * first + slot] = second, lag
        return needs, users

    def order_of(self, streams: Iterable[int]) -> ActionOrder:
        """Each mention of a stream stands for its next microbatch."""
        order = np.empty(self.size, dtype=np.int64)
        order[np.argsort(list(streams), kind="stable")] = np.arange(self.size)
        return order

    def peak(self, order: ActionOrder) -> int:
        # Each row gives back all that it took, so one running sum serves for all ranks.
        return int(np.cumsum(self.holds[order]).max())

    def rows(self, order: ActionOrder) -> list[list[Action]]:
        def action(number: int) -> Action:
            stream, microbatch = divmod(number, self.microbatches)
            return Action(stream // 3, KINDS[stream % 3], microbatch)

        return [list(map(action, row.tolist())) for row in np.split(order, self.row_starts[1:-1])]


def _checked_limit(memory: int | None, depth: int, microbatches: int) -> int:
    """`depth`, the most stages on one rank, is the least limit that works.

    A microbatch holds an activation in every stage when it reaches the last, so no less will do.
    Running the microbatches one after another needs no more.
    """
    if memory is None:
        return depth * microbatches
    if type(memory) is not int:
        raise InputError(f"memory must be a whole number of activations, not {memory!r}")
    if memory < depth:
        raise InputError(
            f"no schedule fits in {counted(memory, 'activation')}, since one microbatch holds an "
            f"activation in each of a rank's stages; the least limit that works is {depth}"
        )
    return min(memory, depth * microbatches)
