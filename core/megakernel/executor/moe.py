"""The MoE kernel on the CPU: the host's packing and argument slots, and the task bodies.

A body takes all that it knows from its descriptor and the routing tables, as on the device. It
never reads the kernel's declaration, which is what the run is checked against.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schedproof.core.megakernel.executor.arguments import Arguments
from schedproof.core.megakernel.executor.compact import (
    CompactRouting,
    activation_tiles,
    transfer_rows,
)
from schedproof.core.megakernel.executor.routing import Routing
from schedproof.core.megakernel.executor.swiglu import swiglu, swiglu_grad
from schedproof.core.megakernel.executor.task import Buffer, RunningTask, poisoned
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.compact import COMPACT
from schedproof.specs.megakernel.config import RuntimeConfigC, TaskType
from schedproof.specs.megakernel.moe_recognition import sizes_of
from schedproof.specs.plan.columns import Ints


class MoeLaunch:
    def __init__(
        self, configs: Sequence[RuntimeConfigC], arguments: Arguments, *, reuse_buffers: bool
    ) -> None:
        tasks, self._cores = configs[0].tasks, configs[0].num_cube_cores
        ranks, local = len(configs), configs[0].dynamic_data.group_size
        self._backward = bool((tasks["task_type"] == TaskType.SWIGLU_GRAD).any())
        chosen = arguments.integers("routing", ranks, "tokens", "top_k")
        self._copies = tuple(chosen.shape)
        self._routing: Routing
        if tasks[0]["extra_1"] & COMPACT:
            self._routing = CompactRouting(chosen.numpy(), tasks, local_experts=local)
        else:
            most = sizes_of(configs[0]).coverage.tokens  # it numbers the logical rows
            self._routing = Routing(chosen.numpy(), local_experts=local, most_tokens=most)
        matmuls = tasks[tasks["task_type"] == TaskType.GROUPED_MATMUL]
        weight = matmuls[0]["inputs"][1]
        eoi = bool(weight["transpose"]) != self._backward
        rows, columns = weight["dim"][1:3].tolist()  # of w2 backward, and of w1 forward
        rows, columns = (columns, rows) if eoi else (rows, columns)
        h, i = (columns, rows) if self._backward else (rows, columns // 2)
        self._w1 = arguments.floats("w1", ranks * local, *((2 * i, h) if eoi else (h, 2 * i)))
        self._w2 = arguments.floats("w2", ranks * local, *((h, i) if eoi else (i, h)))
        if self._w1.element_size() < weight["size"]:
            raise InputError(f"these configs are for floats of 32 bits, but w1 is {self._w1.dtype}")
        self._weight_grad_dtype = self._w1.dtype
        if matmuls[-1]["outputs"]["size"][0] == 4:
            self._weight_grad_dtype = torch.promote_types(self._w1.dtype, torch.float32)
        #: Each rank's kernel arguments by slot: buffers, and tables that no task writes.
        self._slots: list[dict[int, Any]] = [{} for _ in range(ranks)]
        #: The result as each rank's terminate saw it.
        self._returned: dict[int, Tensor] = {}
        self._result_slot = 13 if self._backward else 12
        self._bind_tables(pull=configs[0].protocol_version == 1)
        if self._backward:
            self._bind_backward(arguments, h, i, reuse_buffers)
        else:
            self._bind_forward(arguments, h, i)

    def results(self) -> dict[str, Tensor]:
        routing = self._routing
        returned = [self._returned.get(r, b) for r, b in enumerate(self._all(self._result_slot))]
        result = self._unpacked(returned, [routing.sent(r) for r in range(routing.ranks)])
        if self._backward:
            d_w1, d_w2 = torch.cat(self._all(18)), torch.cat(self._all(6))
            return {"d_tokens": result.sum(2), "d_w1": d_w1, "d_w2": d_w2}
        received = [routing.received(rank) for rank in range(routing.ranks)]
        saved = {"saved_input": 0, "saved_up": 7, "saved_hidden": 8}
        return {"output": result} | {
            name: self._unpacked(self._all(slot), received) for name, slot in saved.items()
        }

    def run(self, task: RunningTask) -> None:
        slots, descriptor = self._slots[task.rank], task.descriptor
        inputs = [slots[slot] for slot in descriptor["inputs"]["slot"][: descriptor["num_inputs"]]]
        output = slots[descriptor["outputs"]["slot"][0]]
        match TaskType(descriptor["task_type"]):
            case TaskType.PUT | TaskType.GET:
                self._transfer(task, *inputs)
            case TaskType.GROUPED_MATMUL:
                self._matmul(task, output, *inputs)
            case TaskType.SWIGLU:
                for rows in self._activation_rows(task):
                    task.write(output, rows, swiglu(descriptor, task.read(inputs[0], rows)))
            case TaskType.SWIGLU_GRAD:
                for rows in self._activation_rows(task):
                    grad, saved = (task.read(buffer, rows) for buffer in inputs)
                    task.write(output, rows, swiglu_grad(descriptor, grad, saved))
            case _:
                self._returned[task.rank] = task.read(slots[self._result_slot])

    def _transfer(
        self, task: RunningTask, targets: Ints, _: Buffer, sources: Ints, sizes: Ints
    ) -> None:
        descriptor, local = task.descriptor, self._routing.local_experts
        tiles = int(descriptor["task_split_num"]) // len(sizes)
        peer, entry = task.index // (local * tiles), descriptor["inputs"]["offset"][0]
        reader, writer = peer, task.rank
        if descriptor["task_type"] == TaskType.PUT:
            reader, writer, task.signalled_rank = task.rank, peer, peer
        size = int(sizes[entry])
        read, written = (
            transfer_rows(task, int(t[entry]), size, tiles) for t in (sources, targets)
        )
        rows = task.read(self._slots[reader][descriptor["inputs"]["slot"][1]], read)
        task.write(self._slots[writer][descriptor["outputs"]["slot"][0]], written, rows)

    def _matmul(
        self, task: RunningTask, output: Buffer, left: Buffer, right: Buffer, ends: Ints
    ) -> None:
        local = task.index // self._cores
        rows, expert = _expert_rows(ends, local), slice(local, local + 1)
        if rows.start == rows.stop:
            return
        width = output.data.shape[1]
        share = slice(width * task.core // self._cores, width * (task.core + 1) // self._cores)
        left_transposed, right_transposed = task.descriptor["inputs"]["transpose"][:2]
        if left_transposed:  # a weight gradient, which sums over the rows
            first, second = (task.read(b, rows).to(output.data.dtype) for b in (left, right))
            product = first.T[share] @ second
            task.write_share(output, expert, share, product[None])
        else:
            weight = task.read(right, expert)[0]
            product = task.read(left, rows) @ (weight.T if right_transposed else weight)[:, share]
            task.write_share(output, rows, share, product)

    def _activation_rows(self, task: RunningTask) -> list[slice]:
        tasks = int(task.descriptor["task_split_num"]) // self._routing.local_experts
        rows = _expert_rows(self._routing.group_list(task.rank), task.index // tasks)
        return activation_tiles(task, rows, tasks)

    def _bind_tables(self, *, pull: bool) -> None:
        """A transfer's tables hold targets, sources and sizes, by (peer, local expert)."""
        routing, backward = self._routing, self._backward
        dispatch = {1: routing.at_owner, 3: routing.at_home, 4: routing.counts}
        combine = {13: routing.at_home, 14: routing.at_owner, 15: routing.counts}
        for rank, slots in enumerate(self._slots):
            slots |= {k: (t[:, rank] if pull else t[rank]).ravel() for k, t in dispatch.items()}
            slots |= {k + backward: t[:, rank].ravel() for k, t in combine.items()}
            slots |= dict.fromkeys([19] if backward else [6, 10], routing.group_list(rank))

    def _bind_forward(self, arguments: Arguments, h: int, i: int) -> None:
        tokens = arguments.floats("tokens", *self._copies[:2], h)
        self._bind_home(2, "tokens", tokens[:, :, None].expand(*self._copies, h))
        self._bind_home(12, "output", self._poison(h))
        self._bind_owner(0, "received", self._poison(h), transferred=True)
        self._bind_owner(7, "up", self._poison(2 * i))
        self._bind_owner(8, "hidden", self._poison(i))
        self._bind_owner(11, "down", self._poison(h), transferred=True)
        self._bind_experts(5, "w1", self._w1)
        self._bind_experts(9, "w2", self._w2)

    def _bind_backward(self, arguments: Arguments, h: int, i: int, reuse_buffers: bool) -> None:
        self._bind_home(2, "d_output", arguments.floats("d_output", *self._copies, h))
        self._bind_home(13, "d_tokens", self._poison(h))
        saved = ((17, "saved_input", h), (9, "saved_up", 2 * i), (5, "saved_hidden", i))
        for slot, name, width in saved:
            self._bind_owner(slot, name, arguments.floats(name, *self._copies, width))
        self._bind_owner(0, "received", self._poison(h), transferred=True)
        self._bind_owner(8, "d_hidden", self._poison(i))
        self._bind_owner(10, "d_up", self._poison(2 * i))
        self._bind_owner(12, "d_input", self._poison(h), transferred=True)
        if reuse_buffers:
            for slots in self._slots:
                slots[12] = slots[0]
        idle = torch.from_numpy(self._routing.counts.sum(0).ravel() == 0)
        for slot, grad_slot, name, weight in ((11, 18, "w1", self._w1), (7, 6, "w2", self._w2)):
            grad = poisoned(weight, *weight.shape).to(self._weight_grad_dtype)
            grad[idle] = 0  # no task writes the gradient of an expert without rows
            self._bind_experts(slot, name, weight)
            self._bind_experts(grad_slot, f"d_{name}", grad)

    def _poison(self, width: int) -> Tensor:
        return poisoned(self._w1, *self._copies, width)

    def _bind_home(self, slot: int, name: str, copies: Tensor) -> None:
        routing, rows = self._routing, copies.flatten(0, 2)
        for rank, slots in enumerate(self._slots):
            data = rows[routing.sent(rank)]
            slots[slot] = Buffer(f"rank{rank}/{name}", data, routing.logical_sent(rank))

    def _bind_owner(self, slot: int, name: str, copies: Tensor, transferred: bool = False) -> None:
        routing, rows = self._routing, copies.flatten(0, 2)
        logical = routing.logical_received if transferred else routing.logical_activations
        for rank, slots in enumerate(self._slots):
            slots[slot] = Buffer(f"rank{rank}/{name}", rows[routing.received(rank)], logical(rank))

    def _bind_experts(self, slot: int, name: str, weights: Tensor) -> None:
        for rank, local in enumerate(weights.split(self._routing.local_experts)):
            self._slots[rank][slot] = Buffer(f"rank{rank}/{name}", local, np.arange(len(local)))

    def _all(self, slot: int) -> list[Tensor]:
        return [slots[slot].data for slots in self._slots]

    def _unpacked(self, packed: list[Tensor], copies: list[Ints]) -> Tensor:
        rows = torch.cat(packed)[np.argsort(np.concatenate(copies))]
        return rows.reshape(*self._copies, rows.shape[1])


def _expert_rows(ends: Ints, local: int) -> slice:
    return slice(int(ends[local - 1]) if local else 0, int(ends[local]))
