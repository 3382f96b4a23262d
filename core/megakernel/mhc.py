"""The mHC layer: its operators, the orders of its vector queue, and the driver that plans it."""

from dataclasses import dataclass

import numpy as np

from schedproof.core.megakernel.builder import build_runtime_config
from schedproof.core.megakernel.graph import Filler, Graph, SplitSpec, Wiring
from schedproof.core.megakernel.mhc_events import (
    EVENT_CAPACITY,
    backward_tile,
    backward_wiring,
    forward_tile,
    forward_wiring,
    tile_count,
)
from schedproof.core.megakernel.reorder import DEFAULT_CUBE_CORES
from schedproof.core.megakernel.topology import SingleRank, check_direction, settle_sizes
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import Core, RuntimeConfigC, TaskType
from schedproof.specs.megakernel.mhc import TILE_STEP, MhcSizes
from schedproof.specs.megakernel.workers import check_dealt_in_turn

#: The tokens in a backward task, unless the caller asks for more.
DEFAULT_GRAD_TOKEN_TILE = TILE_STEP

# Each operator, with those whose results it uses.
_FORWARD = {
    "mhc_post": [],
    "mhc_norm_cast": ["mhc_post"],
    "mhc_projection": ["mhc_norm_cast"],
    "mhc_input_mix": ["mhc_norm_cast"],
    "mhc_mapping": ["mhc_projection"],
    "mhc_rms_norm": ["mhc_input_mix"],
}
_BACKWARD = {
    "grad_output_init": [],
    "rms_norm_grad": ["grad_output_init"],
    "mhc_grad_prev_a_and_mapping": ["rms_norm_grad"],
    "mhc_grad_phi_rms": ["mhc_grad_prev_a_and_mapping"],
    "mhc_grad_prev_x_and_post": ["mhc_grad_phi_rms"],
}
_IN_WAVES = (TaskType.MHC_NORM_CAST, TaskType.MHC_INPUT_MIX, TaskType.RMS_NORM)
_BACKWARD_VECTOR_STAGES = (
    TaskType.MHC_GRAD_INIT,
    TaskType.RMS_NORM_GRAD,
    TaskType.MHC_GRAD_PREV_A_AND_MAPPING,
    TaskType.MHC_GRAD_PREV_X_AND_POST,
)


@dataclass(frozen=True, kw_only=True)
class MhcLayer:
    """One direction of one mHC layer. `tile` is a request, and `token_tile` the tile in use."""

    tokens: int
    backward: bool = False
    tile: int = DEFAULT_GRAD_TOKEN_TILE
    hidden: int = 4096
    cube_cores: int = DEFAULT_CUBE_CORES

    def __post_init__(self) -> None:
        check_direction(self.backward)
        settle_sizes(self, "tokens", "tile", "hidden", "cube_cores")
        self.sizes().layout()  # refuses too many cores, and a tile that the ring cannot hold

    @property
    def token_tile(self) -> int:
        """The tokens in each task: `tile`, raised until the events fit their table."""
        resolve = backward_tile if self.backward else forward_tile
        return int(resolve(self.tokens, self.tile))

    def sizes(self) -> MhcSizes:
        """The sizes that the kernel sees: the direction, the tiles and the cube cores."""
        tile = self.token_tile
        tiles = tile_count(self.tokens, tile)
        return MhcSizes(backward=self.backward, tiles=tiles, tile=tile, cube_cores=self.cube_cores)


def build_mhc_graph(layer: MhcLayer) -> tuple[Graph, SingleRank]:
    sizes = layer.sizes()

    def filler(name: str) -> Filler:
        if layer.backward:
            tiles, tile, lanes = sizes.tiles, sizes.tile, sizes.vector_lanes
            return lambda index, rank: Wiring(*backward_wiring(index, tiles, tile, lanes)[name])
        return lambda index, rank: Wiring(*forward_wiring(index, sizes.tiles, sizes.slots)[name])

    graph = Graph(sizes.layout())
    for name, after in (_BACKWARD if layer.backward else _FORWARD).items():
        graph.add(name, filler(name), split=SplitSpec(), after=after)
    return graph, SingleRank(EVENT_CAPACITY)


def plan_mhc(layer: MhcLayer, *, reorder: bool = True) -> list[RuntimeConfigC]:
    """The config of the layer's one rank. Nothing here is proved: pass the list to `verify`."""
    config = build_runtime_config(*build_mhc_graph(layer))
    if reorder:
        (order_vector_tasks_by_stage if layer.backward else _order_in_waves)(config)
    return [config]


def order_vector_tasks_by_stage(config: RuntimeConfigC) -> None:
    """Sorts a backward vector queue in place: by stage, then by tile."""
    check_dealt_in_turn(config, Core.VECTOR, "the sort by stage")
    queue = np.asarray(config.vector_task_indices)
    if len(strays := queue[(queue < 0) | (queue >= config.task_capacity)]):
        raise InputError(f"the vector queue holds task {strays[0]}, which is not in the task table")
    types, index = config.tasks["task_type"][queue], config.tasks["task_index"][queue]
    is_stage = types[:, None] == np.array(_BACKWARD_VECTOR_STAGES)
    if len(others := queue[~is_stage.any(axis=1)]):
        raise InputError(f"task {others[0]} is no vector task of the mHC backward kernel")
    ordered = queue[np.lexsort((index, is_stage.argmax(axis=1)))]
    keys = config.tasks[["task_type", "task_index"]][ordered]
    if len(repeats := ordered[1:][keys[1:] == keys[:-1]]):
        raise InputError(f"the vector queue holds the stage and tile of task {repeats[0]} twice")
    config.vector_task_indices[:] = ordered


def _order_in_waves(config: RuntimeConfigC) -> None:
    """A forward queue in id order becomes: every post; for each wave of a tile a lane, its casts,
    mixes and norms; every mapping. The vector cores then have work while the ring is full."""
    queue = config.vector_task_indices
    types, index = config.tasks["task_type"][queue], config.tasks["task_index"][queue]
    wave = np.select(
        [types == TaskType.MHC_POST, np.isin(types, _IN_WAVES)],
        [-1, index.astype(np.int64) // config.num_workers],
        len(queue),
    )
    queue[:] = queue[np.argsort(wave, kind="stable")]
