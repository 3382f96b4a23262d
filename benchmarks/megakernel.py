"""A 1.6-million-task MoE layer: building one rank's image, and planning and proving all ranks."""

import ctypes
from dataclasses import replace

import numpy as np

from benchmarks.table import Row, best_seconds, schedproof_cost
from schedproof.core.megakernel import MoeLayer, build_moe_graph, build_runtime_config
from schedproof.core.megakernel.moe import reordered
from schedproof.specs.megakernel.config import NONE, TASK, Core, TaskType
from schedproof.specs.megakernel.image import encode_image
from schedproof.specs.megakernel.moe_stages import Transfer

SIZES = {"tp": 1, "ep": 64, "experts": 256, "seq_size": 4096, "top_k": 8}


def run():
    rows = []
    for direction, extra in (("forward", []), ("backward", ["--backward"])):
        layer = MoeLayer(**SIZES, backward=bool(extra))
        rows += image_rows(direction, layer)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in SIZES.items()]
        seconds, megabytes = schedproof_cost("plan", "moe", *flags, *extra, repeats=1)
        tasks = layer.ep * build_moe_graph(layer).layout.task_count
        rows.append(
            Row(
                f"plan and prove MoE {direction}, {tasks:,} tasks",
                f"{seconds:.1f} s, {megabytes:,.0f} MB",
                "15 s and 2 GB",
                seconds < 15 and megabytes < 2000,
            )
        )
    return rows


def image_rows(direction, layer):
    def ours():
        config = build_runtime_config(build_moe_graph(layer), layer.split_value())
        return reordered([config], layer)[0]

    # The loop is spared the wiring, the reorders and the rest of the image.
    graph = build_moe_graph(layer)
    config = build_runtime_config(graph, layer.split_value())
    events = config.tasks[["dependent_event", "trigger_event"]].tolist()
    table = np.frombuffer(ctypes_table(graph.layout, events), TASK)
    theirs = reordered([replace(config, tasks=table)], layer)[0]
    assert encode_image(theirs) == encode_image(ours())
    slow = best_seconds(lambda: ctypes_table(graph.layout, events))
    for what, build in (("filled", ours), ("also copied to bytes", lambda: encode_image(ours()))):
        quick = best_seconds(build, repeats=15)
        measured = (
            f"{1000 * quick:.1f} ms, {slow / quick:.0f}x a ctypes loop's {1000 * slow:.0f} ms"
        )
        yield Row(f"one rank's image, MoE {direction}: {what}", measured, "20x", slow >= 20 * quick)


def c_type(dtype):
    if dtype.shape:
        return c_type(dtype.base) * dtype.shape[0]
    if not dtype.names:
        return ctypes.c_uint32
    fields = [(name, c_type(dtype[name])) for name in dtype.names]
    return type("Record", (ctypes.Structure,), {"_fields_": fields})


def ctypes_table(layout, events):
    """The same descriptors, filled task by task and field by field."""
    tasks = (c_type(TASK) * len(events))()
    for stage, rows in layout.spans():
        for index in range(stage.count):
            task = tasks[rows.start + index]
            task.dependent_event, task.trigger_event = events[rows.start + index]
            task.profile_desc_id = task.profile_owner_id = NONE
            if stage.task_type is TaskType.TERMINATE:
                continue
            task.task_type = stage.task_type
            task.task_aicore_type = Core.CUBE if isinstance(stage, Transfer) else stage.queue
            task.num_inputs, task.num_outputs = len(stage.inputs), len(stage.outputs)
            task.tiling_slot, task.task_index = stage.tiling_slot, index
            task.task_split_num, task.task_split_value = stage.count, stage.split_value
            for tensors, operands in ((task.inputs, stage.inputs), (task.outputs, stage.outputs)):
                for port, operand in enumerate(operands):
                    tensor = tensors[port]
                    tensor.slot, tensor.size = operand.slot, operand.element_size
                    tensor.list, tensor.dynamic = operand.listed, operand.dynamic
                    tensor.transpose = operand.transposed
                    tensor.offset = index // stage.group * operand.step
                    for axis, length in enumerate(operand.dims):
                        tensor.dim[axis] = length
    return tasks
