"""The mHC kernels on the CPU: their buffers, and the rows of each that a task reads and writes.

Nothing here reads the kernels' declarations, which are what the run is checked against.
"""

from collections.abc import Callable, Sequence
from inspect import signature

import numpy as np
from torch import Tensor

from schedproof.core.megakernel.executor import mhc_maths as maths
from schedproof.core.megakernel.executor.arguments import Arguments
from schedproof.core.megakernel.executor.offsets import tile_rows
from schedproof.core.megakernel.executor.task import ALL, Buffer, RunningTask, poisoned
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import RuntimeConfigC, TaskType

_BODIES: dict[int, Callable[..., maths.Named]] = {
    TaskType.MHC_POST: maths.post,
    TaskType.MHC_NORM_CAST: maths.norm_cast,
    TaskType.MHC_PROJECTION: maths.projection,
    TaskType.MHC_INPUT_MIX: maths.input_mix,
    TaskType.MHC_MAPPING: maths.mapping,
    TaskType.RMS_NORM: maths.rms_norm,
    TaskType.RMS_NORM_GRAD: maths.rms_norm_grad,
    TaskType.MHC_GRAD_PREV_A_AND_MAPPING: maths.prev_a_and_mapping_grad,
    TaskType.MHC_GRAD_PHI: maths.phi_grad,
    TaskType.MHC_GRAD_PREV_X_AND_POST: maths.prev_x_and_post_grad,
}
_RING_ROWS_PER_CORE = 128
_PARAMETERS = ("phi", "alpha", "bias", "norm_weight")
_SUMS = tuple(f"d_{name}" for name in _PARAMETERS)
_MIXES = ("pre_mix", "post_mix", "residual_mix")
_INPUTS = ("previous_output", "residual", *(f"previous_{mix}" for mix in _MIXES), *_PARAMETERS)
_OUTPUTS = ("new_residual", *(f"next_{mix}" for mix in _MIXES), "block_input")
_SAVED = ("mixed", "rstd", "projected", "inv_rms", "sinkhorn")


def _shapes(tokens: int, hidden: int) -> dict[str, tuple[int, ...]]:
    """A gradient has the shape of what it is the gradient of."""
    n, values = maths.STREAMS, sum(maths.GROUPS)
    per_token = {
        "previous_output block_input mixed": (hidden,),
        "residual new_residual": (n, hidden),
        "previous_pre_mix previous_post_mix next_pre_mix next_post_mix": (n,),
        "previous_residual_mix next_residual_mix": (n, n),
        "rstd inv_rms": (1,),
        "projected": (values,),
        "cast": (n * hidden,),
        "sinkhorn": (len(maths.SINKHORN_DIMS), n, n),
    }
    shapes = {name: (tokens, *row) for names, row in per_token.items() for name in names.split()}
    parameters = ((values, n * hidden), (len(maths.GROUPS),), (values,), (hidden,))
    shapes |= dict(zip(_PARAMETERS, parameters, strict=True))
    return shapes | {f"d_{name}": shape for name, shape in shapes.items()}


class MhcLaunch:
    def __init__(self, configs: Sequence[RuntimeConfigC], arguments: Arguments) -> None:
        (config,) = configs
        backward = config.tasks["task_type"][0] == TaskType.MHC_GRAD_INIT
        self._like = arguments.floats("previous_output", "tokens", "hidden")
        self._tokens, hidden = self._like.shape
        last = config.tasks[np.flatnonzero(config.tasks["task_type"])[-1]]
        planned = int(last["task_split_num"]) * int(last["task_split_value"])
        if self._tokens > planned:
            raise InputError(f"there are {self._tokens} tokens, but the tiles cover {planned}")
        self._shapes, self._shards = _shapes(self._tokens, hidden), config.num_workers
        self._buffers: dict[str, Buffer] = {}
        given: tuple[str, ...] = _INPUTS
        if backward:
            given += ("new_residual", *_SAVED, *(f"d_{name}" for name in _OUTPUTS))
            self._results = tuple(f"d_{name}" for name in _INPUTS)
            workspaces: tuple[str, ...] = ("d_mixed", "d_projected", "d_inv_rms", "d_cast")
        else:
            self._results, workspaces = (*_OUTPUTS, *_SAVED), ("ring",)
            rows = _RING_ROWS_PER_CORE * config.num_cube_cores
            self._shapes["ring"] = (rows, maths.STREAMS * hidden)
        for name in given:
            self._bind(name, arguments.floats(name, *self._shapes[name]))
        for name in (*self._results, *workspaces):
            self._bind(name, poisoned(self._like, *self._shapes[name]))

    def results(self) -> dict[str, Tensor]:
        return {name: self._buffers[name].data.view(self._shapes[name]) for name in self._results}

    def run(self, task: RunningTask) -> None:
        if task.descriptor["task_type"] == TaskType.MHC_GRAD_INIT:
            self._zero(task)
            return
        body = _BODIES[int(task.descriptor["task_type"])]
        inputs = {name: self._read(task, name) for name in signature(body).parameters}
        for name, value in body(**inputs).items():
            if name in _SUMS:
                task.add(self._buffers[name], ALL, value.flatten())
            else:
                task.write(self._buffers[name], self._rows(task, name), value)

    def _read(self, task: RunningTask, name: str) -> Tensor:
        buffer = self._buffers[name]
        if name in _PARAMETERS:
            return task.read(buffer)[0]
        return task.read(buffer, self._rows(task, name))

    def _rows(self, task: RunningTask, name: str) -> slice:
        height = int(task.descriptor["task_split_value"])
        first, stop = tile_rows(0, self._tokens, task.index, height)
        if name != "ring":
            return slice(first, stop)
        start = task.index % (self._shapes[name][0] // height) * height
        return slice(start, start + stop - first)

    def _zero(self, task: RunningTask) -> None:
        for name in _SUMS:
            buffer = self._buffers[name]
            shard = slice(*np.searchsorted(buffer.logical, [task.index, task.index + 1]).tolist())
            task.write(buffer, shard, self._like.new_zeros(()))

    def _bind(self, name: str, data: Tensor) -> None:
        if name in _SUMS:
            data, shards = data.flatten(), 1 if name == "d_alpha" else self._shards
            logical = np.arange(len(data)) * shards // len(data)
        else:
            data = data[None] if name in _PARAMETERS else data
            logical = np.arange(len(data))
        self._buffers[name] = Buffer(f"rank0/{name}", data, logical)
