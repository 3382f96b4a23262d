"""How the mHC kernels cut tokens into tiles, and which events join the tiles' tasks.

The planner runs these on integers and arrays, and the theorems run the same code on symbolic
integers. That is why the tiles are closed forms and no searches.
"""

from typing import Any

from schedproof.specs.megakernel.config import ADD_WORDS, NONE
from schedproof.specs.megakernel.mhc import LEAST_CUBE_TILE, TILE_STEP, cube_tile, cube_tile_count
from schedproof.specs.numbers.integers import where

#: The event table of an mHC kernel does not grow: its tile does.
EVENT_CAPACITY = 1024

#: An int, an array of them, or a symbolic integer.
Size = Any
#: For each stage: the awaited event, the triggered event, and the threshold of that one.
Events = dict[str, tuple[Size, Size, Size]]


def tile_count(tokens: Size, tile: Size) -> Size:
    return (tokens + tile - 1) // tile


def forward_tile(tokens: Size, requested: Size, reserve: int = ADD_WORDS) -> Size:
    """The least tile from `requested` up at which three events a tile, and the first and final
    events, leave `reserve` slots from the final one on."""
    most_tiles = (EVENT_CAPACITY - reserve - 1) // 3
    needed = tile_count(tokens, most_tiles)
    return tile_count(where(requested < needed, needed, requested), TILE_STEP) * TILE_STEP


def backward_tile(tokens: Size, requested: Size, reserve: int = ADD_WORDS) -> Size:
    """The same for one event a tile and two a cube tile. From `LEAST_CUBE_TILE` up the two tiles
    are one, which makes three events a tile again."""
    final = 1 + tile_count(tokens, TILE_STEP) + 2 * tile_count(tokens, LEAST_CUBE_TILE)
    least_fits = (requested <= TILE_STEP) & (final + reserve <= EVENT_CAPACITY)
    return where(least_fits, TILE_STEP, forward_tile(tokens, cube_tile(requested), reserve))


def forward_wiring(index: Size, tiles: Size, slots: Size) -> Events:
    """The events of each stage's task `index`. Event 0 is a barrier after `mhc_post`.

    A task has one wait. A `mhc_norm_cast` past the ring's first round spends it on its slot's last
    reader, and follows the barrier only through that task.
    """
    cast, mixed, projected = (1 + k * tiles + index for k in range(3))
    final = 1 + 3 * tiles
    return {
        "mhc_post": (NONE, 0, tiles),
        "mhc_norm_cast": (where(index < slots, 0, projected - slots), cast, 1),
        "mhc_projection": (cast, projected, 1),
        "mhc_input_mix": (cast, mixed, 1),
        "mhc_mapping": (projected, final, 2 * tiles),
        "mhc_rms_norm": (mixed, final, 2 * tiles),
    }


def backward_wiring(index: Size, tiles: Size, tile: Size, lanes: Size) -> Events:
    """The events of each stage's task `index`. Event 0 is a barrier after the zeroing."""
    # How many tiles make one cube tile.
    joined: Size = where(tile < LEAST_CUBE_TILE, LEAST_CUBE_TILE // TILE_STEP, 1)
    macros, macro = cube_tile_count(tiles, tile), index // joined
    mapped, multiplied, final = (1 + tiles + k * macros for k in range(3))
    in_macro = where(macro < tiles // joined, joined, tiles % joined)
    return {
        "grad_output_init": (NONE, 0, lanes),
        "rms_norm_grad": (0, 1 + index, 1),
        "mhc_grad_prev_a_and_mapping": (1 + index, mapped + macro, in_macro),
        "mhc_grad_phi_rms": (mapped + index, multiplied + index, 1),
        "mhc_grad_prev_x_and_post": (multiplied + macro, final, tiles),
    }
