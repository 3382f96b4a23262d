"""Lowering a fusion once, and running it many times. Only running needs torch."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from schedproof.core.fusion import profiler
from schedproof.core.fusion.domains import integer
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ops import DataType
from schedproof.core.fusion.ring import with_rings
from schedproof.core.fusion.view import Graph
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import product
from schedproof.specs.fusion.loops import LoopKernel, Store, walk
from schedproof.specs.fusion.tensors import Fusion
from schedproof.specs.fusion.thread_program import value_of


@dataclass(slots=True)
class CompileParams:
    """The options of `KernelExecutor.compile`."""

    #: With `Int32`, a launch is refused if a tensor spans more elements than that can index.
    index_type: DataType | None = None
    #: These two tune a CUDA compiler, and change nothing on a CPU.
    maxrregcount: int = 255
    enable_magic_zero: bool = True


def _is_narrow(params: CompileParams | None) -> bool:
    """Checks the parameters, and says whether they ask for 32-bit indices."""
    if params is None:
        return False
    if not isinstance(params, CompileParams):
        raise FusionError(f"compile_params must be a CompileParams, not {params!r}")
    if params.index_type not in (None, DataType.Int32, DataType.Int):
        raise FusionError(f"index_type is DataType.Int32 or DataType.Int, not {params.index_type}")
    if not 0 < integer(params.maxrregcount, "maxrregcount") <= 255:
        raise FusionError(f"maxrregcount is from 1 to 255, not {params.maxrregcount}")
    return params.index_type is DataType.Int32


def _parameters(kernel: LoopKernel, args: Sequence[Any], *, narrow: bool) -> dict[str, int]:
    from schedproof.core.fusion.launch import parameters_of

    parameters = parameters_of(kernel, args)
    if not narrow:
        return parameters
    spans = [(each.buffer.name, each.buffer.size) for each in kernel.arguments]
    # An inlined tensor has little memory, but its indices still run over all of it.
    spans += [
        (store.target.buffer.name, product(store.domain.extents))
        for store, _ in walk(kernel.body)
        if isinstance(store, Store) and store.domain
    ]
    for name, span in spans:
        if (size := value_of(span, parameters)) >= 2**31:
            raise FusionError(f"{name} spans {size:,} elements, too many for the index_type Int32")
    return parameters


@dataclass(frozen=True)
class _Compiled:
    fusion: Fusion
    kernel: LoopKernel
    narrow: bool
    scheduler: str | None
    seconds: float


class KernelExecutor:
    """Lowers a fusion once, and runs it on the CPU as often as you like."""

    def __init__(self) -> None:
        self._compiled: _Compiled | None = None

    def is_compiled(self) -> bool:
        """Whether `compile` has succeeded."""
        return self._compiled is not None

    def compile(
        self,
        fusion: Graph,
        args: Sequence[Any] = (),
        *,
        compile_params: CompileParams | None = None,
    ) -> None:
        """Lowers the fusion as it is scheduled now. `args`, if given, must be fit to launch."""
        if not isinstance(fusion, Graph):
            raise FusionError(f"compile takes fd.fusion, not a {type(fusion).__name__}")
        narrow, start = _is_narrow(compile_params), perf_counter()
        kernel = with_rings(lower(fusion))
        seconds = perf_counter() - start
        if not isinstance(args, list | tuple) or args:
            _parameters(kernel, args, narrow=narrow)
        # The copies keep the layouts that the outputs have now.
        arguments = Fusion(list(fusion.inputs), list(map(copy, fusion.outputs)))
        self._compiled = _Compiled(arguments, kernel, narrow, fusion.scheduler, seconds)

    def run(self, args: Sequence[Any]) -> list[Any]:
        """Takes inputs of any sizes that pass the kernel's launch checks."""
        from schedproof.core.fusion.launch import execute_lowered

        if not (compiled := self._compiled):
            raise FusionError("KernelExecutor.run: nothing is compiled; call compile first")
        parameters = _parameters(compiled.kernel, args, narrow=compiled.narrow)
        start = perf_counter()
        outputs = execute_lowered(compiled.fusion, compiled.kernel, args)
        profiler.record(
            compiled.kernel,
            parameters,
            scheduler=compiled.scheduler,
            lowering_seconds=compiled.seconds,
            seconds=perf_counter() - start,
        )
        return list(outputs)
