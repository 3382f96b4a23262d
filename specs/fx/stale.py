"""Finds a traced value that a pass has left stale, by holding it against the node's operator.

A graph cannot show which side of such a disagreement is right, so no size is then known.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from schedproof.specs.fx.declared import declared
from schedproof.specs.fx.effects import Effects, Result
from schedproof.specs.fx.overrides import READS_PAST_VIEW, calls
from schedproof.specs.fx.records import Constant, Meta, NodeRecord, Ref, TensorMeta
from schedproof.specs.fx.schemas import overloads_of
from schedproof.specs.fx.stand_ins import StandIn, disagreement

#: Functions from elsewhere are the user's code, and are never run.
LIBRARIES = ("_operator", "math", "torch", "torch._C._nn", "torch.nn.functional")
_OPERATORS = ("torch.ops.aten.", "torch.ops.prims.")
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBERS = (int, float, bool, complex, type(None))
#: A file chooses the sizes, so only operators whose time does not depend on them are run for it.
_QUICK_TAGS = {torch.Tag.pointwise, torch.Tag.reduction}
_QUICK = frozenset({"mm", "bmm", "addmm", "linear", "matmul", "cat", "embedding"})


class _NotTraced(Exception):
    """Nothing can stand in for this value."""


def _is_checkable(record: NodeRecord, effects: Effects) -> bool:
    """Whether fake tensors of its arguments' layouts are enough to run the node."""
    if effects.launch is not None:
        # Only these have fake kernels that never look their process group up.
        stock = record.target.startswith("torch.ops._c10d_functional.")
        return stock and effects.result is Result.FRESH and effects.collective != "isend"
    if effects.opaque or effects.reshapes or effects.result is Result.RESTRIDED:
        return False
    if calls(record, READS_PAST_VIEW) or declared(record.target):
        return False
    if record.kind != "call_function":
        return record.kind == "call_method"
    return record.target.startswith(_OPERATORS) or record.target.rpartition(".")[0] in LIBRARIES


def live_disagreement(
    node: fx.Node, record: NodeRecord, effects: Effects, values: Mapping[fx.Node, Any]
) -> str:
    """How the node's value contradicts those of its inputs, or else empty."""
    if record.after:  # The node is a `control_deps`, whose arguments are not the record's.
        return ""
    try:
        source = values[node.all_input_nodes[0]] if node.all_input_nodes else None
        if effects.result is Result.ITEM and isinstance(source, tuple | list):
            index = node.args[1]
            if type(index) is not int or not -len(source) <= index < len(source):
                return ""
            return _unlike(_stand_in(source[index]), _stand_in(values[node]))
        if effects.wait and not record.bodies:
            return _unlike(_stand_in(source), _stand_in(values[node]))
        if not _is_checkable(record, effects):
            return ""
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda each: _stand_in(values[each]))
        return disagreement(node.target, args, kwargs, _stand_in(values[node]))
    except _NotTraced:
        return ""


def recorded_disagreement(record: NodeRecord, effects: Effects, metas: Mapping[str, Meta]) -> str:
    """The same for a node of an archive, which has only records."""

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, Constant):
            raise _NotTraced
        return _recorded(metas.get(argument.name)) if isinstance(argument, Ref) else argument

    if not record.inputs or not isinstance(metas[record.name], TensorMeta):
        return ""
    try:
        traced = _recorded(metas[record.name])
        args: Any
        args, kwargs = fx.node.map_aggregate((record.args, dict(record.kwargs)), stand_in)
    except _NotTraced:
        return ""
    if effects.wait:
        return _unlike(args[0] if args else None, traced)
    overloads = overloads_of(record.target, tuple(record.kwargs))
    if len(overloads) != 1 or effects.many or not _is_checkable(record, effects):
        return ""
    [operator] = overloads
    quick = operator.is_view or not _QUICK_TAGS.isdisjoint(operator.tags) or calls(record, _QUICK)
    return disagreement(operator, args, kwargs, traced) if quick or effects.launch else ""


def _recorded(meta: Meta) -> StandIn:
    if not isinstance(meta, TensorMeta) or None in (*meta.shape, *meta.strides):
        raise _NotTraced
    layout: Any = (meta.shape, meta.strides)
    return StandIn(layout[0], layout[1], getattr(torch, meta.dtype), torch.device("cpu"))


def _unlike(source: Any, traced: Any) -> str:
    """For a node that only hands `source` on."""
    if not isinstance(source, StandIn):
        return ""
    return disagreement(torch.ops.aten.alias.default, (source,), {}, traced)


def _stand_in(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_stand_in(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return _hint(value)
    if value.layout is not torch.strided or value.is_nested or value.is_quantized:
        raise _NotTraced
    if hasattr(value, "__tensor_flatten__"):  # A wrapper's operators are its own.
        raise _NotTraced
    shape, strides = (tuple(map(_hint, each)) for each in (value.shape, value.stride()))
    return StandIn(shape, strides, value.dtype, value.device)


def _hint(number: Any) -> Any:
    """Hints were true of one run. Defaults for symbols that have none need not fit each other."""
    if type(number) in _NUMBERS:
        return number
    if isinstance(number, _SYMBOLIC) and number.node.hint is not None:
        return number.node.hint
    raise _NotTraced
