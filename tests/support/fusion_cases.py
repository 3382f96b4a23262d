"""Builds the reference cases of the fusion API, and applies their steps."""

import json
from dataclasses import dataclass

from schedproof.core.fusion import FusionDefinition, LoadStoreOpType, MemoryType, ParallelType
from schedproof.core.fusion.correspondence import unmappable
from schedproof.specs.fusion.expr import evaluate
from tests.support.shared import DATA


def cases():
    """All of them by id, for parametrising."""
    listed = json.loads((DATA / "fusion_cases.json").read_text())["cases"]
    return {case["id"]: case for case in listed}


def unmappable_axes(fusion, tensor):
    """Its logical axes that are reduced and then needed again. With any, it is persistent."""
    found = unmappable(fusion)
    return [axis for axis in tensor.logical if axis in found and not axis.is_broadcast()]


def load(name):
    """The case, built and scheduled."""
    return build(cases()[name]).apply()


def build(case):
    """The case before any step."""
    fd, tensors = FusionDefinition(), {}
    for line in case["fusion"]:
        op, args = line["op"], [tensors.get(arg, arg) for arg in line.get("args", ())]
        if op == "input":
            tensors[line["out"]] = fd.define_tensor(line["shape"], line.get("contiguity", True))
            continue
        if "new" in line:
            args.append([n in line["new"] for n in range(args[0].ndim + len(line["new"]))])
        args += [line[key] for key in ("dims", "dim") if key in line]
        tensors[line["out"]] = getattr(fd.ops, op)(*args)
    for name in case["outputs"]:
        fd.add_output(tensors[name])
    return Built(case, fd, tensors)


@dataclass
class Built:
    case: dict
    fd: FusionDefinition
    tensors: dict
    #: What the last scheduler step computed, before any edit.
    heuristics: object = None

    def __getitem__(self, name):
        """By the case's name, or else by its own: a scheduler's caches have only that."""
        return self.tensors.get(name) or {t.name: t for t in self.fd.fusion.tensors()}[name]

    @property
    def sizes(self):
        shapes = self.case["shapes"].items()
        return {f"{name}_size{n}": size for name, shape in shapes for n, size in enumerate(shape)}

    def spell(self, axes):
        """As the cases write axes, such as "i128:block_x"."""
        spelt = (
            f"{a.kind.value}{evaluate(a.extent, self.sizes)}:{a.parallel_type.name}" for a in axes
        )
        return [each.removesuffix(":serial") for each in spelt]

    def inputs(self, device="cpu"):
        """Seeded tensors. On the device "meta" they take no memory."""
        import torch

        generator, made = torch.Generator().manual_seed(0), []
        for line in self.case["fusion"]:
            if line["op"] == "input":
                shape, offset = self.case["shapes"][line["out"]], line.get("storage_offset", 0)
                strides = line.get("strides") or torch.empty(shape, device="meta").stride()
                span = offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) + 1
                storage = torch.empty(span if all(shape) else 0, device=device)
                storage.uniform_(-1, 1, generator=generator)
                made.append(storage.as_strided(shape, strides, offset))
        return made

    def apply(self):
        for step in self.case["steps"]:
            self.step(step)
        return self

    def step(self, step):
        do, sched = step["do"], self.fd.sched
        tv = self[step["tv"]] if "tv" in step else None
        selected = [self[name] for name in step.get("selected", ())]
        op_type = LoadStoreOpType[step.get("op_type", "set")]
        result = {
            "split": lambda: tv.split(step["axis"], step["factor"], step["inner_split"]),
            "merge": lambda: tv.merge(step["axis_o"], step["axis_i"]),
            "reorder": lambda: tv.reorder(dict(step["old2new"])),
            "parallelize": lambda: tv.axis(step["axis"]).parallelize(ParallelType[step["type"]]),
            "rfactor": lambda: tv.rfactor(step["axes"]),
            "cache_after": lambda: tv.cache_after(op_type),
            "cache_before": lambda: tv.cache_before(op_type),
            "set_op_type": lambda: tv.set_op_type(op_type),
            "set_memory_type": lambda: tv.set_memory_type(MemoryType[step["type"]]),
            "circular_buffer": lambda: tv.circular_buffer(step["stages"], step["prefetch"]),
            "transform_like": lambda: sched.transform_like(tv, selected),
            "parallelize_like": lambda: sched.parallelize_like(tv),
            "bounded_transform_backward": lambda: sched.bounded_transform_backward(
                tv, step["pos"], [self[name] for name in step["to"]]
            ),
            "inline_most": lambda: sched.inline_most(selected),
            "inline_at": lambda: sched.inline_at(
                tv, step["pos"], step.get("best_effort", False), selected
            ),
            "warp_specialize": lambda: sched.warp_specialize(
                tv,
                step["stages"],
                step["prefetch"],
                ParallelType[step["type"]],
                step["num_registers"],
            ),
            "compute_heuristics": lambda: self._automatic(step),
            "schedule": lambda: self._automatic(step),
        }[do]()
        if "out" in step:
            self.tensors[step["out"]] = result

    def _automatic(self, step):
        sched, fusion, inputs = self.fd.sched, self.fd.fusion, self.inputs("meta")
        kind = sched.SchedulerType[step["scheduler"]]
        self.heuristics = sched.compute_heuristics(fusion, kind, inputs)
        if "edit" in step:
            edited = sched.compute_heuristics(fusion, kind, inputs)
            for field, value in step["edit"].items():
                setattr(edited, field, value)
            sched.schedule(fusion, kind, edited)
        elif step["do"] == "schedule":
            sched.schedule(fusion, kind, inputs)
