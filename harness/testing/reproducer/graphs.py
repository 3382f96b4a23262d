"""The source that builds an FX graph again, with its names and the layouts in its meta."""

import keyword
from collections import Counter
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves, tree_map

from schedproof.specs.fx.attributes import attribute
from schedproof.specs.fx.freed import reach
from schedproof.specs.fx.groups import group_record
from schedproof.specs.fx.sources import requires_grad
from schedproof.testing.reproducer.program import ReproducerScript, Unwritable, Verbatim

_OPENING = """\
graph = fx.Graph()

def node(name, target, *args, op="call_function", val=None, kwargs=None, grad=False):
    made = graph.create_node(op, target, args, kwargs, name)
    made.meta.update({} if val is None else {"val": val})
    if op == "placeholder" and isinstance(val, torch.Tensor):
        made.meta["tensor_meta"] = _extract_tensor_metadata(val)._replace(requires_grad=grad)
    return made

with FakeTensorMode():"""
_TAKEN = ("graph", "node", "fx", "torch", "pickle", "getitem", "float", "slice", "record_groups")


def graph_lines(program: ReproducerScript, module: fx.GraphModule) -> list[str]:
    program.need("import torch", "from torch import fx")
    program.need("from torch._subclasses.fake_tensor import FakeTensorMode")
    program.need("from torch.fx.passes.shape_prop import _extract_tensor_metadata")
    nodes = list(module.graph.nodes)
    if any("c10d" in str(node.target) for node in nodes):
        program.need("import torch.distributed._functional_collectives")
    targets = {node: program.value(node.target) for node in nodes}
    taken = {*_TAKEN, *targets.values()}
    names = {node: Verbatim(_variable(node.name, at, taken)) for at, node in enumerate(nodes)}
    values = _Values(program, [node.meta.get("val") for node in nodes])
    lines, bodies = [], []
    attributes: dict[object, Any] = {}
    for node in nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), names.__getitem__)  # type: ignore[arg-type]
        if node.op == "output":
            lines.append(program.call("graph.output", *args))
            continue
        if node.op in ("get_attr", "call_module"):
            held = attribute(module, node)
            if isinstance(held, fx.GraphModule) and node.target not in attributes:
                # A pickled graph is traced again when it is loaded, and loses its meta.
                builder = f"_body{len(attributes)}"
                bodies += [
                    f"def {builder}():",
                    *(f"    {b}".rstrip() for b in graph_lines(program, held)),
                    "",
                ]
                held = Verbatim(f"{builder}()")
            attributes.setdefault(node.target, held)
        extras: dict[str, Any] = {"op": node.op} if node.op != "call_function" else {}
        extras |= {"kwargs": kwargs} if kwargs else {}
        if "val" in node.meta and _is_written(node.meta["val"]):
            extras["val"] = tree_map(values.of, node.meta["val"])
            if node.op == "placeholder" and requires_grad(node, node.meta["val"]):
                extras["grad"] = True
        made = program.call("node", node.name, Verbatim(targets[node]), *args, **extras)
        lines.append(f"{names[node].text} = {made}")
    body = [f"    {line}" for line in (*values.storages.values(), *lines)]
    ending = [f"module = fx.GraphModule({program.value(attributes)}, graph)"]
    if record := group_record(module):
        program.need("from schedproof.specs.fx.groups import record_groups")
        ending.append(program.call("record_groups", Verbatim("module"), *record))
    return [*bodies, *_OPENING.splitlines(), *body, *ending, "return module"]


def _is_written(value: Any) -> bool:
    """A trace also keeps objects, such as a body or a profiler's marker, that hold no tensor."""
    return not isinstance(value, fx.GraphModule | torch.ScriptObject | torch.Generator)


def _variable(name: str, index: int, taken: set[str]) -> str:
    usable = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if usable and name not in taken and not name.startswith("_") else f"_node{index}"


class _Values:
    """Fake tensors that overlap where the given ones do."""

    def __init__(self, program: ReproducerScript, values: list[Any]) -> None:
        tensors = [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]
        if any(t.layout is not torch.strided or t.is_nested for t in tensors):
            raise Unwritable("the graph has sparse or nested tensors")
        self._program = program
        self._uses = Counter(tensor.untyped_storage() for tensor in tensors)
        self._reaches: Counter[torch.UntypedStorage] = Counter()
        for tensor in tensors:
            layout = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
            if any(type(size) is not int for size in tree_leaves(layout)):
                raise Unwritable("the graph has symbolic sizes")
            storage = tensor.untyped_storage()
            self._reaches[storage] = max(self._reaches[storage], reach(tensor))
        #: The line that makes each storage which needs a name.
        self.storages: dict[torch.UntypedStorage, str] = {}

    def of(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        layout = (tuple(value.shape), value.stride(), value.storage_offset())
        call, storage = self._program.call, value.untyped_storage()
        kind: dict[str, Any] = {} if value.dtype is torch.float32 else {"dtype": value.dtype}
        kind |= {} if value.device.type == "cpu" else {"device": value.device}
        # A storage that the graph frees is traced as empty.
        length = max(storage.nbytes(), self._reaches[storage]) // value.itemsize
        if self._uses[storage] == 1 and value.is_contiguous() and value.numel() == length:
            return Verbatim(call("torch.empty", layout[0], **kind))
        line = f"_memory{len(self.storages)} = {call('torch.empty', length, **kind)}"
        name = self.storages.setdefault(storage, line).partition(" ")[0]
        return Verbatim(call(f"{name}.as_strided", *layout))
