"""Runs a call for real, and lists what it did that its derived effects leave out."""

import torch
from torch import fx, nn
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from schedproof.specs.fx.aliases import values_of
from schedproof.specs.fx.effects import Result
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.program import GENERATOR


def tensors_in(value):
    return [t for t in tree_leaves(value) if isinstance(t, torch.Tensor)]


def is_dense(tensor):
    return tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_meta


def storage(tensor):
    return tensor.untyped_storage()._cdata


def contents(tensor):
    return (
        torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).clone().numpy().tobytes()
    )


def layout(tensor):
    return (tensor.shape, tensor.stride(), tensor.storage_offset(), storage(tensor))


def version(tensor):
    return None if tensor.is_inference() else tensor._version


class Audit:
    def __init__(self):
        self.differences, self.known, self.unknown = set(), set(), set()

    def call(self, kind, target, args, kwargs, root=None):
        """Makes the call as an FX node of that kind would, and returns its result."""
        if kind == "call_method":
            callee = getattr(torch.Tensor, target)
        else:
            callee = root.get_submodule(target) if kind == "call_module" else target
        if not all(map(is_dense, tensors_in((args, kwargs)))):
            return callee(*args, **kwargs)
        try:
            records, tensors = _one_node_graph(kind, target, args, kwargs, root or nn.Module())
            effects = {record.name: effects_of(record) for record in records}
            values, footprint = values_of(records, effects), footprints(records)[-1]
        except Exception as error:
            # Callers pass over a call that PyTorch refuses, and must not pass over this.
            raise AssertionError(f"cannot derive the effects of {target}") from error
        node = records[-1]
        derived = effects[node.name]
        (self.unknown if derived.opaque else self.known).add(node.operator)
        if derived.opaque:
            return callee(*args, **kwargs)
        if kind == "call_module":
            tensors |= dict([*callee.named_parameters(target), *callee.named_buffers(target)])

        before = {name: (contents(t), layout(t), version(t)) for name, t in tensors.items()}
        generator = torch.get_rng_state()
        result = callee(*args, **kwargs)
        for tensor in tensors_in(result) if derived.launch else ():
            torch.ops._c10d_functional.wait_tensor(tensor)

        accesses = [*footprint.accesses, *footprint.transfer]
        written = {place.buffer for place, mode in accesses if mode == Mode.WRITE}
        results = [storage(t) for t in tensors_in(result) if is_dense(t) and t.numel()]
        may_alias = {place.buffer for place in values[node.name].places}
        found = []
        if not torch.equal(generator, torch.get_rng_state()) and GENERATOR not in written:
            found.append("draws")
        for name, tensor in tensors.items():
            old_contents, old_layout, old_version = before[name]
            buffer = values[name].storage
            writes, reshapes = buffer in written, f"the shape of {buffer}" in written
            if contents(tensor) != old_contents and not writes:
                found.append(f"writes {name}")
            if layout(tensor) != old_layout and not reshapes:
                found.append(f"reshapes {name}")
            if storage(tensor) != old_layout[-1]:
                found.append(f"moves {name} to another storage")
            if version(tensor) != old_version and not (writes or reshapes):
                found.append(f"bumps the version of {name}")
            if storage(tensor) in results and buffer not in may_alias:
                found.append(f"aliases {name}")
        given = {storage(tensor) for tensor in tensors.values()}
        if derived.result in (Result.SAME, Result.VIEW) and not given.issuperset(results):
            found.append("copies")
        if derived.result is Result.FRESH and len(set(results)) < len(results):
            found.append("returns results that share a storage")
        self.differences |= {f"{node.operator} {difference}" for difference in found}
        return result

    def operators(self):
        """A context that audits each `aten` call. Composites stay whole in inference mode."""
        audit = self

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                return audit.call("call_function", func, args, kwargs or {})

        return Operators()

    def functions(self):
        """A context that audits each function and method that `symbolic_trace` would record."""
        audit = self

        class Functions(TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                name = getattr(func, "__name__", "")
                if not isinstance(func, OpOverload) and getattr(torch.Tensor, name, None) is func:
                    return audit.call("call_method", name, args, kwargs or {})
                return audit.call("call_function", func, args, kwargs or {})

        return Functions()


def _one_node_graph(kind, target, args, kwargs, root):
    graph, tensors = fx.Graph(), {}

    def lifted(value):
        if type(value) in (list, tuple):
            return type(value)(map(lifted, value))
        if not isinstance(value, torch.Tensor):
            return value
        node = graph.placeholder(f"x{len(tensors)}")
        node.meta["val"] = tensors[node.name] = value
        return node

    args, kwargs = lifted(tuple(args)), {key: lifted(value) for key, value in kwargs.items()}
    graph.create_node(kind, target, args, kwargs, name="call")
    # No `GraphModule`: generating its code would take most of the time.
    holder = nn.Module()
    holder._modules, holder.graph = root._modules, graph
    return read_graph(holder, values=False), tensors
