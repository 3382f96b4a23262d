"""What the tasks of the mHC kernels touch.

A config holds neither the token count nor the hidden size. So a buffer with a row for each token
is measured in tokens, with the last tile whole. A parameter is one element, and its gradient has
one element for each shard that a task zeroes.
"""

from dataclasses import dataclass

import numpy as np

from schedproof.specs.megakernel.kernel import Stage, Touch
from schedproof.specs.numbers.integers import IntT, where
from schedproof.specs.plan.columns import Mode

#: The forward workspace, measured in tokens, with this many for each cube core.
RING, RING_TOKENS_PER_CORE = "ring", 128
#: The one gradient that is too small to share: the first task zeroes all of it.
UNSHARDED = "d_alpha"


def ring_slots(tiles: IntT, tile: IntT, cube_cores: IntT) -> IntT:
    """How many tiles the ring holds at once. The device works this out for itself."""
    room: IntT = RING_TOKENS_PER_CORE * cube_cores // tile
    return where(tiles < room, tiles, room)


def ring_start(index: IntT, slots: IntT | int, tile: IntT | int) -> IntT:
    """The first row of the ring slot that a tile uses."""
    start: IntT = index % slots * tile
    return start


@dataclass(frozen=True, kw_only=True)
class MhcStage(Stage):
    #: The stage's name in a profile.
    title: str


@dataclass(frozen=True, kw_only=True)
class TokenTiles(MhcStage):
    """Task i works on `split_value` tokens from token i * `split_value`."""

    tokens: int
    #: Buffers with a row for each token, or the ring.
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    parameters: tuple[str, ...] = ()
    #: Gradients of parameters, to which each task adds its tokens' sum.
    accumulates: tuple[str, ...] = ()
    shards: int = 1
    slots: int = 1

    def touches(self, rank: int) -> list[Touch]:
        index, tile = np.arange(self.count), self.split_value
        own = index * tile, np.minimum((index + 1) * tile, self.tokens)
        slot = ring_start(index, self.slots, tile)
        return [
            *(
                Touch(mode, name, rank, *((slot, slot + tile) if name == RING else own))
                for mode, names in ((Mode.READ, self.reads), (Mode.WRITE, self.writes))
                for name in names
            ),
            *(Touch(Mode.READ, name, rank, 0, 1) for name in self.parameters),
            *(
                Touch(Mode.ACCUMULATE, name, rank, 0, 1 if name == UNSHARDED else self.shards)
                for name in self.accumulates
            ),
        ]


@dataclass(frozen=True, kw_only=True)
class Zeroing(MhcStage):
    """Task i zeroes shard i of the gradients that later tasks add to."""

    gradients: tuple[str, ...]

    def touches(self, rank: int) -> list[Touch]:
        index = np.arange(self.count)
        first_only = 0, (index == 0).astype(np.int64)
        return [
            Touch(
                Mode.WRITE, name, rank, *(first_only if name == UNSHARDED else (index, index + 1))
            )
            for name in self.gradients
        ]

    def label(self, rank: int, index: int) -> str:
        return f"{self.name}/shard{index}"
