"""Runs a kernel with every thread live, so that a wrong schedule really goes wrong.

Threads and asynchronous copies interleave by a seed. Buffers start undefined, and an undefined
value is a fault once it reaches an output. Addresses and global vectors are checked, and a
deadlock is found. A race that reads a defined but wrong value shows only in the numbers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.loops import AllReduce, Argument, Barrier, LoopKernel, walk
from schedproof.specs.fusion.operators import CONVERT, FLOATING
from schedproof.specs.fusion.tensors import BLOCK, GRID, ParallelType
from schedproof.specs.fusion.thread_program import compile_thread, value_of
from schedproof.specs.fusion.threads import Machine, Thread

MAX_THREADS = 1 << 20
MAX_ELEMENTS = 1 << 26
#: Blocks that never meet run in waves of about this many threads.
_WAVE = 4096


def dimensions_of(kernel: LoopKernel, parameters: Mapping[str, int]) -> dict[ParallelType, int]:
    used = {each: value_of(extent, parameters) for each, extent in kernel.dimensions.items()}
    return {each: used.get(each, 1) for each in BLOCK + GRID}


def holds(kernel: LoopKernel, parameters: Mapping[str, int]) -> bool:
    """Whether the launch is within the interpreter's limits."""
    threads = prod(dimensions_of(kernel, parameters).values())
    elements = sum(value_of(each.buffer.size, parameters) for each in kernel.arguments)
    return threads <= MAX_THREADS and elements <= MAX_ELEMENTS


def spans_grid(kernel: LoopKernel) -> bool:
    """Whether blocks wait for one another, and so must all be live at once."""
    return any(
        (isinstance(each, Barrier) and each.grid)
        or (isinstance(each, AllReduce) and not set(each.over).isdisjoint(GRID))
        for each, _ in walk(kernel.body)
    )


def addresses_of(argument: Argument, parameters: Mapping[str, int]) -> NDArray[np.int64]:
    addresses = np.zeros((), np.int64)
    for extent, stride in zip(argument.shape, argument.strides, strict=True):
        steps = np.arange(value_of(extent, parameters)) * value_of(stride, parameters)
        addresses = np.add.outer(addresses, steps)
    return addresses


def as_array(values: Any, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.array(values, "float32" if dtype == "bfloat16" else dtype).reshape(shape)


def seeded_inputs(kernel: LoopKernel, parameters: Mapping[str, int]) -> list[NDArray[Any]]:
    """Positive data, the same on every call. Elements that share an address agree."""
    generator, arrays = np.random.default_rng(0), []
    for argument in kernel.inputs:
        addresses, dtype = addresses_of(argument, parameters), argument.buffer.dtype
        low, high = (0.5, 2) if dtype in FLOATING else (0, 2) if dtype == "bool" else (1, 100)
        data = generator.uniform(low, high, addresses.max(initial=0) + 1)[addresses.ravel()]
        values = (data if dtype in FLOATING else data.astype(int)).tolist()
        arrays.append(as_array(list(map(CONVERT[dtype], values)), dtype, addresses.shape))
    return arrays


def _output(argument: Argument, parameters: Mapping[str, int], cells: list[Any]) -> NDArray[Any]:
    addresses, name = addresses_of(argument, parameters), argument.buffer.name
    values = [cells[address] for address in addresses.ravel().tolist()]
    if None in values:
        index = [int(at) for at in np.unravel_index(values.index(None), addresses.shape)]
        raise KernelFault("unwritten", f"no thread writes {name}{index}", buffer=name)
    return as_array(values, argument.buffer.dtype, addresses.shape)


def run(
    kernel: LoopKernel,
    parameters: Mapping[str, int],
    inputs: Sequence[NDArray[Any]] | None = None,
    *,
    seed: int = 0,
) -> list[NDArray[Any]]:
    """The outputs, or a `KernelFault`. The launch checks are the caller's to make.

    Each input has its tensor's shape, and is laid out by the strides in `parameters`. The default
    is `seeded_inputs`, whatever the seed, so that two interleavings can be compared. numpy has no
    bfloat16, so float32 stands in for it.
    """
    dimensions = dimensions_of(kernel, parameters)
    if not holds(kernel, parameters):
        raise FusionError(
            f"the interpreter takes at most {MAX_THREADS:,} threads and {MAX_ELEMENTS:,} elements:"
            ' use backend="c"'
        )
    memory: dict[str, list[Any]] = {
        x.buffer.name: [None] * value_of(x.buffer.size, parameters) for x in kernel.arguments
    }
    arrays = seeded_inputs(kernel, parameters) if inputs is None else inputs
    for argument, array in zip(kernel.inputs, arrays, strict=True):
        addresses, name = addresses_of(argument, parameters), argument.buffer.name
        if array.shape != addresses.shape:
            raise FusionError(f"{name} has shape {array.shape}, not {addresses.shape}")
        for address, value in zip(addresses.ravel().tolist(), array.ravel().tolist(), strict=True):
            memory[name][address] = value

    program, machine = compile_thread(kernel, parameters, memory), Machine(dimensions, seed)
    threads, blocks = (
        list(product(*(range(dimensions[each]) for each in level))) for level in (BLOCK, GRID)
    )
    machine.random.shuffle(blocks)
    wave = max(1, len(blocks) if spans_grid(kernel) else _WAVE // max(1, len(threads)))
    for first in range(0, len(blocks), wave):
        for block in blocks[first : first + wave]:
            shared: dict[object, Any] = {}
            for indices in threads:
                thread = Thread(machine, shared)
                thread.task = program(thread, *indices, *block)
                machine.ready.append(thread.task)
        machine.run()
    return [_output(each, parameters, memory[each.buffer.name]) for each in kernel.outputs]
