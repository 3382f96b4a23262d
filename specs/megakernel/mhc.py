"""The mHC kernels, forward and backward: their stages, and the buffers that each one uses.

`d_x` is the gradient of `x`. The descriptors name no tensors, so the buffers follow from the maths.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import Core, RuntimeConfigC, TaskType
from schedproof.specs.megakernel.kernel import Kernel, KernelLayout, Stage, usual
from schedproof.specs.megakernel.mhc_stages import (
    RING,
    RING_TOKENS_PER_CORE,
    TokenTiles,
    Zeroing,
    ring_slots,
)
from schedproof.specs.numbers.integers import IntT, where

#: Every tile is a multiple of this many tokens.
TILE_STEP = 32
#: The backward matmul takes at least this many tokens a task.
LEAST_CUBE_TILE = 64
#: Far above any device. Each core is a queue of the plan, even if it has no task.
MAX_CUBE_CORES = 1024
_FAST_POLL = 5
_LANES = "the kernel runs a vector lane on each vector core, of which there are two per cube core"
_RING_SIZE = f"the device's ring holds {RING_TOKENS_PER_CORE} tokens per cube core"
_WORKSPACES = (
    "the backward workspaces have a row for each token, and additions to a parameter's gradient "
    "are atomic"
)
_PREVIOUS = ("previous_output", "residual", "previous_post_mix", "previous_residual_mix")
_NEXT_MIXES = ("next_pre_mix", "next_post_mix", "next_residual_mix")


def cube_tile(tile: IntT) -> IntT:
    return where(tile < LEAST_CUBE_TILE, LEAST_CUBE_TILE, tile)


def cube_tile_count(tiles: IntT, tile: IntT) -> IntT:
    rounded_up: IntT = (tiles * tile + LEAST_CUBE_TILE - 1) // LEAST_CUBE_TILE
    return where(tile < LEAST_CUBE_TILE, rounded_up, tiles)


def _gradients(*names: str) -> tuple[str, ...]:
    return tuple(f"d_{name}" for name in names)


@dataclass(frozen=True, kw_only=True)
class MhcSizes:
    backward: bool
    tiles: int
    tile: int
    cube_cores: int

    @property
    def vector_lanes(self) -> int:
        return 2 * self.cube_cores

    @property
    def slots(self) -> int:
        return ring_slots(self.tiles, self.tile, self.cube_cores)

    def layout(self) -> KernelLayout:
        if self.cube_cores > MAX_CUBE_CORES:
            raise InputError(f"{self.cube_cores:,} cube cores: the limit is {MAX_CUBE_CORES:,}")
        stages = self._backward() if self.backward else self._forward()
        doubt = f"a tile of {self.tile} tokens is no multiple of {TILE_STEP}"
        return KernelLayout(
            name=f"mHC {'backward' if self.backward else 'forward'}",
            ranks=1,
            stages=tuple(stages),
            cube_cores=self.cube_cores,
            vector_lanes=self.vector_lanes,
            task_num=sum(stage.count for stage in stages),
            token_limit=f"a launch has at most {self.tiles * self.tile:,} tokens",
            assumptions=(_LANES, _WORKSPACES if self.backward else _RING_SIZE),
            lane_assumptions=(_LANES, "each core follows its worker queue"),
            doubt=doubt if self.tile % TILE_STEP else "",
            ring=not self.backward,
        )

    def _stage(self) -> "partial[TokenTiles]":
        return partial(
            TokenTiles,
            queue=Core.VECTOR,
            count=self.tiles,
            split_value=self.tile,
            tokens=self.tiles * self.tile,
        )

    def _forward(self) -> list[Stage]:
        if not self.slots:
            raise InputError(
                f"a tile of {self.tile:,} tokens does not fit the forward ring, which holds "
                f"{RING_TOKENS_PER_CORE * self.cube_cores:,} ({RING_TOKENS_PER_CORE} per cube core)"
            )
        stage = partial(self._stage(), slots=self.slots)
        return [
            stage(
                name="mhc_post",
                title="MhcPost",
                task_type=TaskType.MHC_POST,
                reads=_PREVIOUS,
                writes=("new_residual",),
            ),
            stage(
                name="mhc_norm_cast",
                title="MhcNormCast",
                task_type=TaskType.MHC_NORM_CAST,
                reads=("new_residual",),
                writes=("inv_rms", RING),
            ),
            stage(
                name="mhc_projection",
                title="MhcProjection",
                task_type=TaskType.MHC_PROJECTION,
                queue=Core.CUBE,
                reads=(RING,),
                parameters=("phi",),
                writes=("projected",),
            ),
            stage(
                name="mhc_input_mix",
                title="MhcInputMix",
                task_type=TaskType.MHC_INPUT_MIX,
                reads=("new_residual", "previous_pre_mix"),
                writes=("mixed",),
            ),
            stage(
                name="mhc_mapping",
                title="MhcMapping/Sinkhorn",
                task_type=TaskType.MHC_MAPPING,
                reads=("projected", "inv_rms"),
                parameters=("alpha", "bias"),
                writes=(*_NEXT_MIXES, "sinkhorn"),
            ),
            stage(
                name="mhc_rms_norm",
                title="ShiftedRmsNorm",
                task_type=TaskType.RMS_NORM,
                reads=("mixed",),
                parameters=("norm_weight",),
                writes=("block_input", "rstd"),
            ),
        ]

    def _backward(self) -> list[Stage]:
        stage = partial(self._stage(), shards=self.vector_lanes)
        return [
            Zeroing(
                name="grad_output_init",
                title="GradOutputInit",
                task_type=TaskType.MHC_GRAD_INIT,
                queue=Core.VECTOR,
                count=self.vector_lanes,
                gradients=_gradients("phi", "alpha", "bias", "norm_weight"),
            ),
            stage(
                name="rms_norm_grad",
                title="RmsNormGrad",
                task_type=TaskType.RMS_NORM_GRAD,
                poll_interval=_FAST_POLL,
                reads=("d_block_input", "mixed", "rstd"),
                parameters=("norm_weight",),
                writes=("d_mixed",),
                accumulates=("d_norm_weight",),
            ),
            stage(
                name="mhc_grad_prev_a_and_mapping",
                title="MhcGradPrevAAndMapping",
                task_type=TaskType.MHC_GRAD_PREV_A_AND_MAPPING,
                poll_interval=_FAST_POLL,
                reads=(
                    *_gradients("mixed", *_NEXT_MIXES),
                    *("new_residual", "projected", "inv_rms", "sinkhorn"),
                ),
                parameters=("alpha", "bias"),
                writes=_gradients("previous_pre_mix", "projected", "inv_rms"),
                accumulates=_gradients("alpha", "bias"),
            ),
            stage(
                name="mhc_grad_phi_rms",
                title="MhcGradPhiRms",
                task_type=TaskType.MHC_GRAD_PHI,
                queue=Core.CUBE,
                count=cube_tile_count(self.tiles, self.tile),
                split_value=cube_tile(self.tile),
                reads=("d_projected", "new_residual"),
                parameters=("phi",),
                writes=("d_cast",),
                # The maths puts alpha and bias in the stage before, and upstream lists them here.
                accumulates=_gradients("phi", "alpha", "bias"),
            ),
            stage(
                name="mhc_grad_prev_x_and_post",
                title="MhcGradPrevXAndPost",
                task_type=TaskType.MHC_GRAD_PREV_X_AND_POST,
                reads=(
                    *_gradients("new_residual", "cast", "mixed", "inv_rms"),
                    *("new_residual", "inv_rms", "previous_pre_mix", *_PREVIOUS),
                ),
                writes=_gradients(*_PREVIOUS),
            ),
        ]


def _layout_of(config: RuntimeConfigC, *, backward: bool) -> KernelLayout:
    types = config.tasks["task_type"]
    first = config.tasks[types == (TaskType.RMS_NORM_GRAD if backward else TaskType.MHC_POST)]
    if not len(first):
        raise InputError(f"it has no {'rms_norm_grad' if backward else 'mhc_post'} task")
    tiles, tile = usual(first["task_split_num"]), usual(first["task_split_value"])
    if not (tiles and tile):
        raise InputError(f"it has {tiles} tiles of {tile} tokens")
    cores = config.num_cube_cores
    layout = MhcSizes(backward=backward, tiles=tiles, tile=tile, cube_cores=cores).layout()
    found = int(np.flatnonzero(types)[-1]) + 1
    if found != layout.task_count:
        raise InputError(
            f"it has {found} tasks, but {layout.name} needs {layout.task_count} for {tiles} tiles "
            f"on {cores} cube cores"
        )
    return layout


def _kernel(*, backward: bool) -> Kernel:
    layout = MhcSizes(backward=backward, tiles=1, tile=TILE_STEP, cube_cores=1).layout()
    # The unused rows of a task table are zero, which is the type of a terminate.
    types = {TaskType.TERMINATE, *(stage.task_type for stage in layout.stages)}
    return Kernel(task_types=frozenset(types), layout_of=partial(_layout_of, backward=backward))


MHC_FORWARD, MHC_BACKWARD = _kernel(backward=False), _kernel(backward=True)
