"""A graph as plain data. Everything downstream reads these, and never a live graph."""

import hashlib
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from schedproof.specs.ranks.region import Region, strided

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
#: A frame, and the code that a traceback shows below it.
_QUOTED = re.compile(_FRAME.pattern + r'.*\n +(?!File ")(\S.*)')
_TORCH_FILE = re.compile(r"(site|dist)-packages[/\\]torch[/\\]")


class Ref(msgspec.Struct, frozen=True, gc=False):
    """An argument that is another node's result."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class Constant(msgspec.Struct, frozen=True, gc=False):
    """An argument that is no plain Python value. Equal texts mean equal values."""

    text: str

    def __repr__(self) -> str:
        return self.text


class TensorMeta(msgspec.Struct, frozen=True, gc=False):
    """A tensor's layout as traced. A symbolic size, stride or offset is None."""

    dtype: str
    itemsize: int
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    #: In elements.
    offset: int | None
    #: Equal for tensors of one graph that shared a storage; None if that is not known.
    storage: Hashable | None
    #: Its class, if that changes what operators do, as DTensor does.
    subclass: str = ""
    #: The type of its device, such as "cpu".
    device: str | None = None

    def region(self) -> tuple[Region, bool] | None:
        """Its bytes, and whether they are exact, if every number is known."""
        shape: Any = self.shape
        strides: Any = self.strides
        if self.offset is None or None in shape or None in strides:
            return None
        return strided(self.offset * self.itemsize, self.itemsize, shape, strides)


class Scalar:
    """The meta of a number, a bool or None: a result that holds no memory."""


SCALAR = Scalar()
#: None where the graph does not say.
Meta = TensorMeta | Scalar | tuple["Meta", ...] | None


class Layer(NamedTuple):
    """What a call of a stock `torch.nn` module does, beside reading its input and its state."""

    in_place: bool = False
    #: It may return its input, or a view of it.
    aliases: bool = False
    random: bool = False
    many: bool = False
    #: The paths of the parameters and buffers that it writes.
    updates: tuple[str, ...] = ()


class NodeRecord(NamedTuple):
    name: str
    #: As `torch.fx.Node.op`.
    kind: str
    #: An operator is spelt "torch.ops.aten.add.Tensor", and a function "_operator.getitem".
    target: str
    #: `Ref`s, `Constant`s and plain values, in tuples, lists, dicts and slices.
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}
    #: The nodes that `args` and `kwargs` refer to.
    inputs: tuple[str, ...] = ()
    meta: Meta = None
    #: What the rest leaves open: a placeholder's position, or the value of an attribute.
    detail: str = ""
    stack_trace: str | None = None
    #: For a module that is called, or a body: its tensors, as attributes named by their paths.
    state: tuple["NodeRecord", ...] = ()
    #: For `call_module`, if the module is a stock one.
    layer: Layer | None = None
    #: The graphs that it is handed, in the order of its arguments.
    bodies: tuple[tuple["NodeRecord", ...], ...] = ()
    #: For `call_method`: the receiver may be something other than a tensor.
    foreign: bool = False
    #: The node of the graph that it is one step of, if it is not itself a node.
    step_of: str | None = None
    #: For `get_attr` and `call_module`: the graph that it names, if it names one.
    body: tuple["NodeRecord", ...] = ()
    #: Autograd may record what is done with it. An operator's result follows from its arguments.
    requires_grad: bool = False
    #: Inputs and attributes with different numbers, neither of them 0, may share memory unseen.
    family: int = 0
    #: It is a tensor, though it has no `meta`: by its annotation, or since it is sparse.
    is_tensor: bool = False
    #: For an input of a body: its caller may hand it another shape than the traced one.
    unsettled: bool = False
    #: The nodes that must stand above it though it takes nothing of theirs: see `control_deps`.
    after: tuple[str, ...] = ()
    #: It lies on, or asks for, another accelerator than the graph's first input on one does.
    strays: bool = False

    @property
    def needs(self) -> tuple[str, ...]:
        """All the nodes that must stand above it."""
        return self.inputs + self.after

    @property
    def operator(self) -> str:
        """The target as users know it."""
        if self.kind == "call_function":
            return self.target.removeprefix("torch.ops.")
        return f"{self.kind} {self.target}"

    def computation(self) -> str:
        """All that decides the node's result. No reorder changes it."""
        named = (f"{key}={value!r}" for key, value in sorted(self.kwargs.items()))
        call = f"{self.operator}({', '.join([*map(repr, self.args), *named])})"
        return f"{call} [{self.detail}]" if self.detail else call

    def source_line(self) -> str:
        """The innermost frame outside PyTorch, as `file:line`."""
        frames = _FRAME.findall(self.stack_trace or "")
        frames = [frame for frame in frames if not _TORCH_FILE.search(frame[0])] or frames
        return ":".join(frames[-1]) if frames else ""


#: A graph's nodes, in its order.
Records = Sequence[NodeRecord]


def by_node(records: Records) -> dict[str, list[NodeRecord]]:
    """The records of each of the graph's own nodes. The steps of one node move as one."""
    nodes: dict[str, list[NodeRecord]] = {}
    for record in records:
        nodes.setdefault(record.step_of or record.name, []).append(record)
    return nodes


def quoted_lines(stack_traces: Iterable[str | None]) -> dict[str, str]:
    """The code that the traces quote, by `file:line`."""
    return {
        f"{file}:{line}": code.strip()
        for trace in dict.fromkeys(filter(None, stack_traces))
        for file, line, code in _QUOTED.findall(trace)
    }


def refs(argument: Any) -> Iterator[str]:
    """The nodes that one argument refers to."""
    if isinstance(argument, Ref):
        yield argument.name
    elif isinstance(argument, tuple | list):
        for item in argument:
            if type(item) is not int:  # Most are sizes.
                yield from refs(item)
    elif isinstance(argument, dict):
        yield from refs(list(argument.values()))
    elif isinstance(argument, slice):
        yield from refs((argument.start, argument.stop, argument.step))


def substituted(argument: Any, values: Mapping[str, Any]) -> Any:
    """One argument, with what `values` gives for each node that it refers to, or else None."""
    if isinstance(argument, Ref):
        return values.get(argument.name)
    if isinstance(argument, tuple | list):
        items = [substituted(item, values) for item in argument]
        return tuple(items) if isinstance(argument, tuple) else items
    if isinstance(argument, dict):
        return {key: substituted(item, values) for key, item in argument.items()}
    if isinstance(argument, slice):
        return slice(*substituted((argument.start, argument.stop, argument.step), values))
    return argument


def digest(data: bytes | memoryview) -> str:
    return f"sha256 {hashlib.sha256(data).hexdigest()[:24]}"


def graph_digest(nodes: Records) -> str:
    """Equal for graphs that have the same nodes in the same order."""
    return f"graph {digest(repr([(node.name, node.computation()) for node in nodes]).encode())}"
