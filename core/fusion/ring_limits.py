"""What a warp-specialised kernel must satisfy, and how its block grows."""

from math import prod

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, Expr
from schedproof.specs.fusion.loops import AllReduce, For, LaunchCheck, LoopKernel, walk
from schedproof.specs.fusion.ring_sites import RingSite, accesses, needs_block_barriers, written
from schedproof.specs.fusion.tensors import BLOCK, MAX_BLOCK_THREADS, MemoryType, ParallelType, Ring

_LOADERS = 128
_DEEPEST_BLOCK = 64


def grown_block(
    kernel: LoopKernel, sites: list[tuple[RingSite, Ring]]
) -> tuple[ParallelType, Expr, tuple[LaunchCheck, ...]]:
    """The specialised dimension, its extent with the loaders, and the launch checks that adds."""
    dimension, registers = sites[0][1].specialized_on, sites[0][1].registers
    if dimension is None or dimension not in BLOCK:
        raise FusionError("warp specialisation needs block_x, block_y or block_z")
    if any((ring.specialized_on, ring.registers) != (dimension, registers) for _, ring in sites):
        raise FusionError("a kernel has one specialised dimension, and one pair of register counts")
    others = {d.name: kernel.dimensions.get(d, ONE).value for d in BLOCK if d is not dimension}
    for name, size in others.items():
        if size is None:
            raise FusionError(f"{name} has a symbolic extent in a warp-specialised kernel")
    across = prod(size or 1 for size in others.values())
    if _LOADERS % across:
        raise FusionError(f"{' * '.join(others)} is {across}, which does not divide {_LOADERS}")
    for site, _ in sites:
        _check_load(kernel, site, dimension)
    _check_roles(kernel, {site.buffer.name for site, _ in sites}, dimension)
    extent = kernel.dimensions.get(dimension, ONE) + _LOADERS // across
    threads = extent * across
    limits = {
        f"a multiple of {_LOADERS} threads": (threads % _LOADERS).equals(0),
        f"at most {MAX_BLOCK_THREADS} threads": threads < MAX_BLOCK_THREADS + 1,
    }
    if dimension is ParallelType.block_z:
        limits[f"at most {_DEEPEST_BLOCK} threads along block_z"] = extent < _DEEPEST_BLOCK + 1
    for what, holds in limits.items():
        if holds.value is False:
            raise FusionError(f"with its loaders the block has {threads} threads, and needs {what}")
    if registers:
        _check_registers(threads.value, *registers)
    checks = tuple(
        LaunchCheck(holds, f"with its loaders, the block has {what}")
        for what, holds in limits.items()
        if holds.value is None
    )
    return dimension, extent, checks


def _check_load(kernel: LoopKernel, site: RingSite, dimension: ParallelType) -> None:
    name = site.buffer.name
    kinds = {each.kind for each, _ in walk((site.load,)) if isinstance(each, For)}
    if ParallelType.tma not in kinds or site.buffer.memory is not MemoryType.shared:
        raise FusionError(f"{name} is warp-specialised, so TMA must load it into shared memory")
    if any(dimension.name in access.address.variables for access in accesses((site.load,))):
        raise FusionError(f"{name} is specialised on {dimension.name}, so it cannot use that too")
    if produced := site.sources & written(kernel.body):
        raise FusionError(f"the loader of {name} reads only inputs, and {min(produced)} is not one")


def _check_roles(kernel: LoopKernel, rings: set[str], dimension: ParallelType) -> None:
    if cause := needs_block_barriers(kernel, rings):
        raise FusionError(
            f"{cause} may need a block barrier among the compute threads, which the loaders would "
            "never reach: keep what is read again in local memory, or use circular_buffer"
        )
    for each, _ in walk(kernel.body):
        if isinstance(each, AllReduce) and dimension in each.over:
            raise FusionError(
                f"{each.target.buffer.name} is reduced over {dimension.name}, whose loaders would "
                "never join in: specialise on another dimension"
            )


def _check_registers(threads: int | None, loader: int, compute: int) -> None:
    if threads is None:
        raise FusionError("register sharing needs a constant number of threads")
    start = min(255, 8 * (64 // (threads // _LOADERS)))
    if not loader <= start <= compute:
        raise FusionError(
            f"each of {threads} threads starts with {start} registers, which must lie between the "
            f"loaders' {loader} and the compute threads' {compute}"
        )
    wanted = _LOADERS * loader + (threads - _LOADERS) * compute
    if wanted > threads * start:
        raise FusionError(f"the roles ask for {wanted} registers of the block's {threads * start}")
