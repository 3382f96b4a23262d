"""The mHC backward planner under the names and signatures of `hyper_multicore`."""

import sys
from dataclasses import dataclass, field
from typing import Any

from schedproof.core.megakernel.builder import build_runtime_config
from schedproof.core.megakernel.graph import Graph
from schedproof.core.megakernel.mhc import (
    DEFAULT_GRAD_TOKEN_TILE,
    MhcLayer,
    build_mhc_graph,
    order_vector_tasks_by_stage,
)
from schedproof.core.megakernel.mhc_events import backward_tile
from schedproof.core.megakernel.topology import SingleRank, check_sizes
from schedproof.core.megakernel.validation import validate_runtime_config
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import RuntimeConfigC
from schedproof.specs.megakernel.image import decode_image, encode_image
from schedproof.specs.megakernel.mhc_stages import MhcStage


@dataclass(frozen=True, kw_only=True)
class MegaKernelDiagnostics:
    """What a launch and its profiler need. The image stays on the host, whatever `device` is."""

    image: bytes = field(repr=False)
    #: In the order of the task table.
    stage_names: tuple[str, ...]
    kernel_name: str
    parameter_count: int
    device: Any
    owner_label: str
    rank: int
    vector_worker_stride: int

    @property
    def config(self) -> RuntimeConfigC:
        """The image, read afresh: editing the result leaves the plan as it is."""
        return decode_image(bytearray(self.image))


@dataclass(frozen=True)
class MegaMhcGradPlan:
    """A backward schedule for one shape and device. It keeps nothing from a launch."""

    token_count: int
    hidden_size: int
    num_cube_cores: int
    num_vector_cores: int
    #: The resolved tile, which may exceed the requested one.
    token_tile: int
    runtime: MegaKernelDiagnostics
    event_capacity: int


def resolve_grad_token_tile(token_count: int, token_tile: int = DEFAULT_GRAD_TOKEN_TILE) -> int:
    """The least multiple of 32, from `token_tile` up, at which the events fit their table."""
    check_sizes(token_count=token_count, token_tile=token_tile)
    return int(backward_tile(int(token_count), int(token_tile)))


def build_mega_mhc_grad_graph(
    token_count: int,
    hidden_size: int,
    token_tile: int = DEFAULT_GRAD_TOKEN_TILE,
    *,
    num_vector_cores: int,
) -> tuple[Graph, SingleRank]:
    """The backward operators at the resolved tile, and the topology for `build_runtime_config`."""
    check_sizes(token_count=token_count, hidden_size=hidden_size, token_tile=token_tile)
    check_sizes(num_vector_cores=num_vector_cores)
    if num_vector_cores % 2:
        raise InputError(f"num_vector_cores is {num_vector_cores}, but each cube core has two")
    layer = MhcLayer(
        backward=True,
        tokens=token_count,
        tile=token_tile,
        hidden=hidden_size,
        cube_cores=num_vector_cores // 2,
    )
    return build_mhc_graph(layer)


def build_mega_mhc_grad_plan(
    token_count: int,
    hidden_size: int,
    device: Any,
    num_cube_cores: int,
    num_vector_cores: int,
    token_tile: int = DEFAULT_GRAD_TOKEN_TILE,
) -> MegaMhcGradPlan:
    """Plans the backward pass. Nothing here is proved: pass `[plan.runtime.config]` to `verify`."""
    check_sizes(num_cube_cores=num_cube_cores, num_vector_cores=num_vector_cores)
    if num_vector_cores != 2 * num_cube_cores:
        raise InputError(
            f"num_vector_cores is {num_vector_cores}, but {num_cube_cores} cube cores come with "
            f"{2 * num_cube_cores}"
        )
    tile = resolve_grad_token_tile(token_count, token_tile)
    graph, topology = build_mega_mhc_grad_graph(
        token_count, hidden_size, tile, num_vector_cores=num_vector_cores
    )
    config = build_runtime_config(graph, topology, rank_id=0, num_cube_cores=num_cube_cores)
    order_vector_tasks_by_stage(config)
    validate_runtime_config(config)
    runtime = MegaKernelDiagnostics(
        image=encode_image(config),
        stage_names=tuple(s.title for s in graph.layout.stages if isinstance(s, MhcStage)),
        kernel_name="HyperMegaMhcGrad",
        parameter_count=33,
        device=device,
        owner_label="NativeKernel",
        rank=_process_rank(),
        vector_worker_stride=1,
    )
    sizes = token_count, hidden_size, num_cube_cores, num_vector_cores, tile
    return MegaMhcGradPlan(*sizes, runtime, config.event_capacity)


def _process_rank() -> int:
    # No process group can exist before torch is imported, and planning must not import it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return 0
