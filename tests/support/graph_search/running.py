"""Runs each rank's graph on real gloo, and returns all that a caller could see of the run."""

import copy
import re
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import fx
from torch.utils._pytree import tree_leaves

from tests.support.gloo_pool import let_the_others_run, subgroup
from tests.support.graph_search.catalogue import GROUPS

_LAUNCH = re.compile(r"^    .*_c10d_functional\.(?!wait_tensor).*$", re.MULTILINE)


@dataclass(frozen=True)
class Layout:
    """A tensor without its values. Pickle would part tensors that share a storage."""

    storage: int
    length: int
    dtype: torch.dtype
    place: tuple
    requires_grad: bool


@dataclass(frozen=True)
class Code:
    """The Python that FX generates for a graph. Pickle would trace the graph again."""

    source: str
    names: dict
    attributes: dict


@dataclass
class Seen:
    #: The bits of results, arguments and attributes, and the state that the thread is left in.
    exact: dict
    #: The results that require gradients.
    differentiable: set
    #: By argument or attribute; None if the backward pass raised, or was not asked for.
    gradients: dict | None


def pack(graph, inputs):
    storages = {}
    return _packed(graph, storages), [_packed(each, storages) for each in inputs]


def _packed(value, storages):
    if isinstance(value, fx.GraphModule):
        code = value.graph.python_code("self")
        targets = {n.target for n in value.graph.nodes if n.op in ("get_attr", "call_module")}
        roots = sorted({target.partition(".")[0] for target in targets})
        attributes = {name: _packed(getattr(value, name), storages) for name in roots}
        names = {
            name: each
            for name, each in code.globals.items()
            if not isinstance(each, type(torch)) and name != "NoneType"
        }
        return Code(code.src, names, attributes)
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage()
        index = storages.setdefault(storage._cdata, len(storages))
        place = (tuple(value.shape), value.stride(), value.storage_offset())
        length = storage.nbytes() // value.element_size()
        return Layout(index, length, value.dtype, place, value.requires_grad)
    return value


def run_rank(rank, packed, late, backward):
    """The job for the pool. The rank `late` lets the others run ahead around each launch."""
    for index, members in enumerate(GROUPS[len(packed)][1:], 1):
        group = subgroup(members, index)
        assert rank not in members or group.group_name == str(index)
    code, layouts = packed[rank]
    torch.manual_seed(rank)
    memory = _Memory()
    inputs = [memory.unpack(layout, f"argument {i}") for i, layout in enumerate(layouts)]
    forward = memory.unpack(code, "self", pause=rank == late)
    leaves = {name: tensor for name, tensor in memory.tensors.items() if tensor.requires_grad}
    dist.barrier()
    results = {f"result {i}": each for i, each in enumerate(tree_leaves(forward(*inputs)))}
    # The caller must wait for what is returned in flight. But on gloo, a wait on a storage that was
    # sent may hang, so programs with sends return nothing in flight.
    if "isend" not in code.source:
        for each in filter(torch.is_tensor, results.values()):
            torch.ops._c10d_functional.wait_tensor(each.detach())
    exact = {name: _bits(each) for name, each in {**results, **memory.tensors}.items()}
    exact["modes"] = _modes()
    exact["generator"] = torch.rand(()).item()
    results = {name: each for name, each in results.items() if getattr(each, "requires_grad", 0)}
    gradients = _gradients(list(results.values()), leaves) if backward else None
    return Seen(exact, set(results), gradients)


class _Memory:
    def __init__(self):
        self.tensors = {}
        self._storages = {}

    def unpack(self, value, name, pause=False):
        if isinstance(value, Code):
            source = value.source
            if pause:
                source = _LAUNCH.sub(r"    pause()\n\g<0>\n    pause()", source)
            scope = {**fx.Graph().python_code("self").globals, **value.names}
            scope["pause"] = let_the_others_run
            exec(source, scope)
            owner = SimpleNamespace(
                **{key: self.unpack(each, key, pause) for key, each in value.attributes.items()}
            )
            return lambda *args: scope["forward"](owner, *args)
        if isinstance(value, Layout):
            if value.storage not in self._storages:
                generator = torch.Generator().manual_seed(dist.get_rank() * 100 + value.storage)
                values = torch.rand(value.length, generator=generator) * 2 - 0.5
                self._storages[value.storage] = values.to(value.dtype)
            tensor = self._storages[value.storage].as_strided(*value.place)
            self.tensors[name] = tensor.detach().requires_grad_(value.requires_grad)
            return self.tensors[name]
        if isinstance(value, torch.nn.Module):
            value = copy.deepcopy(value)
            self.tensors.update(value.state_dict(prefix=f"{name}.", keep_vars=True))
        return value


def _bits(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    # Every number of these types has a repr of its own, and that of NaN equals itself.
    return value.dtype, value.requires_grad, value.is_inference(), repr(value.tolist())


def _modes():
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.backends.cuda.flash_sdp_enabled(),
    )


def _gradients(results, leaves):
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    if not (results and leaves):
        return {}
    seeds = [torch.rand(each.shape).to(each.dtype) for each in results]
    try:
        found = torch.autograd.grad(results, list(leaves.values()), seeds, allow_unused=True)
    except RuntimeError:
        return None
    return {name: g.tolist() for name, g in zip(leaves, found, strict=True) if g is not None}
