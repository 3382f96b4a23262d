"""What each launch was, and how long this CPU took over it. It says nothing of a GPU."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextvars import ContextVar, Token
from dataclasses import dataclass
from itertools import count
from math import nan, prod

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE
from schedproof.specs.fusion.loops import Argument, LoopKernel
from schedproof.specs.fusion.operators import ITEMSIZE
from schedproof.specs.fusion.tensors import BLOCK, GRID, ParallelType
from schedproof.specs.fusion.thread_program import value_of

_ACTIVE: ContextVar[PythonProfiler | None] = ContextVar("profiler", default=None)
_NUMBERS = count()


@dataclass(frozen=True, kw_only=True)
class KernelProfile:
    name: str
    #: The automatic scheduler's name, or "user".
    scheduler: str
    grid_str: str
    block_str: str
    input_bytes: int
    output_bytes: int
    #: Of the lowering.
    compile_time_ms: float
    #: Of the run, with the C compiler's time if this launch needed it.
    time_ms: float
    #: A fusion is never cut into segments.
    segment_id: int = 0
    device: str = "cpu"
    #: Only a GPU could give these three.
    stream: None = None
    registers: None = None
    percentage_peak_bandwidth: float = nan

    @property
    def effective_bandwidth_gbs(self) -> float:
        return (self.input_bytes + self.output_bytes) / self.time_ms / 1e6


@dataclass(frozen=True)
class FusionProfile:
    #: Counts the profiled blocks of this process.
    fusion_id: int
    kernel_profiles: list[KernelProfile]


class PythonProfiler:
    """Records the launches of a `with` block. Without `auto_scheduled`, all count as the user's."""

    def __init__(self, auto_scheduled: bool = True) -> None:
        self.auto_scheduled = auto_scheduled
        self._profile: FusionProfile | None = None
        self._entered: list[Token[PythonProfiler | None]] = []

    def __enter__(self) -> PythonProfiler:
        self._profile = FusionProfile(next(_NUMBERS), [])
        self._entered.append(_ACTIVE.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _ACTIVE.reset(self._entered.pop())

    @property
    def profile(self) -> FusionProfile:
        """What was recorded. Its `kernel_profiles` has an entry for each launch."""
        if self._profile is None:
            raise FusionError("there is no profile yet: run a fusion in `with PythonProfiler()`")
        return self._profile


def record(
    kernel: LoopKernel,
    parameters: Mapping[str, int],
    *,
    scheduler: str | None,
    lowering_seconds: float,
    seconds: float,
) -> None:
    """Tells the innermost profiler, if there is one, of a launch."""
    if not (profiler := _ACTIVE.get()):
        return

    def extents(level: Iterable[ParallelType]) -> str:
        return str([value_of(kernel.dimensions.get(each, ONE), parameters) for each in level])

    def size(arguments: Iterable[Argument]) -> int:
        return sum(
            ITEMSIZE[each.buffer.dtype] * prod(value_of(x, parameters) for x in each.shape)
            for each in arguments
        )

    launches = profiler.profile.kernel_profiles
    launches.append(
        KernelProfile(
            name=f"kernel{len(launches)}",
            scheduler=scheduler if scheduler and profiler.auto_scheduled else "user",
            grid_str=extents(GRID),
            block_str=extents(BLOCK),
            input_bytes=size(kernel.inputs),
            output_bytes=size(kernel.outputs),
            compile_time_ms=lowering_seconds * 1e3,
            time_ms=seconds * 1e3,
        )
    )
