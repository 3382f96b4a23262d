"""Imposes the order of an FX graph's nodes on the scheduler nodes that were lowered from it.

Nothing here is trusted. Every true dependency that Inductor found is kept, so where the order asked
for would break one, the result departs from that order, and the stamp shows it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from math import inf
from typing import Any, cast

from torch import fx
from torch._inductor import config, ir
from torch._inductor.dependencies import WeakDep
from torch._inductor.scheduler import BaseSchedulerNode
from torch._inductor.utils import is_collective, is_wait
from torch.utils._ordered_set import OrderedSet

from schedproof.inductor.stamp import StampedCall
from schedproof.specs.fx.declared import declared

_CALLS = (ir.ExternKernelOut, ir.ExternKernelAlloc)
_EPILOGUES = (ir.ComputedBuffer, ir.MultiOutput)
#: Matrix products and attention that run as operators, as when Inductor has no lowering for them.
_PRODUCT = re.compile(r"scaled_dot_product|attention|[._](b|add|addb|badd?b)?mm[._]|linear")
#: Each FX node's index in the proved order.
Places = Mapping[fx.Node, int]


def impose(nodes: Sequence[BaseSchedulerNode], places: Places) -> list[BaseSchedulerNode]:
    """Sorts `nodes`, which are in a topological order, and pins the result against later passes."""
    _chain_launches(nodes)
    keys = _keys(nodes, places)
    ordered = sorted(nodes, key=keys.__getitem__)
    for earlier, later in pairwise(filter(_is_pinned, ordered)):
        _follow(later, earlier)
    scheduler = ordered[0].scheduler
    scheduler.nodes = ordered
    scheduler.compute_ancestors()
    return ordered


def stamped_calls(nodes: Sequence[BaseSchedulerNode], places: Places) -> list[StampedCall]:
    """The launches, waits and matrix products that the code should make, in the order of `places`.

    A graph that does not communicate has none, and is left to Inductor.
    """
    calls = {node: node.node for node in nodes if isinstance(node.node, _CALLS)}
    if not any(map(_communicates, calls.values())):
        return []
    listed = {node for node, call in calls.items() if _communicates(call) or _multiplies(call)}
    found = [
        (made, node)
        for node in nodes
        if (node in listed or node.is_template()) and (made := _source(node, places))
    ]
    found.sort(key=lambda pair: places[pair[0]])
    return [
        _stamped(made, node.node) if node in listed else _stamped_template(made, node)
        for made, node in found
    ]


def _communicates(call: ir.ExternKernel) -> bool:
    effects = declared(str(call.op_overload))
    return is_collective(call) or is_wait(call) or bool(effects and effects.collective)


def _multiplies(call: ir.ExternKernel) -> bool:
    name = call.python_kernel_name or ""
    return name.startswith("extern_kernels.") or _PRODUCT.search(name) is not None


def _stamped(made: fx.Node, call: Any) -> StampedCall:
    operator = call.python_kernel_name.removeprefix("torch.ops.")
    if isinstance(call.layout, ir.NoneLayout):
        return StampedCall(made.name, operator, first_input=call.inputs[0].get_name())
    return StampedCall(made.name, operator, result=call.get_name())


def _stamped_template(made: fx.Node, template: BaseSchedulerNode) -> StampedCall:
    """Only its own kernel, or a later one, can be given what is computed from its result."""
    reached = [template]
    for node in reached:
        for user in (user.node for buffer in node.get_outputs() for user in buffer.users):
            joins = isinstance(user, BaseSchedulerNode) and isinstance(user.node, _EPILOGUES)
            if joins and user not in reached and len(reached) <= config.max_fusion_size:
                reached.append(cast(BaseSchedulerNode, user))
    names = tuple(name for node in reached for name in node.get_buffer_names())
    return StampedCall(made.name, "a template", names[0], fused=names)


def _is_pinned(node: BaseSchedulerNode) -> bool:
    """Launches, waits, matrix products and other operators that run as they are.

    The kernels that Inductor generates between those stay free, so that they can be fused.
    """
    return isinstance(node.node, _CALLS) or node.is_template()


def _source(node: BaseSchedulerNode, places: Places) -> fx.Node | None:
    """The FX node that made it, or else the latest of those that went into it."""
    operations: list[Any] = [part.node for part in node.get_nodes()]
    if (own := getattr(operations[0], "fx_node", None)) in places:
        return own
    origins = (origin for each in operations for origin in each.get_origins() if origin in places)
    return max(origins, key=places.__getitem__, default=None)


def _chain_launches(nodes: Sequence[BaseSchedulerNode]) -> None:
    """Makes each launch follow the launch before it, in place of that launch's wait.

    Inductor keeps launches in order by a false dependency on the previous launch's buffer. It then
    takes a wait for a write to that buffer, and so moves the dependency to the wait, which forbids
    two transfers at once. Those dependencies name the launch's first buffer. The ones that protect
    memory name the buffer that stands for the write, and stay.
    """
    for earlier, later in pairwise(node for node in nodes if is_collective(node.node)):
        first = _first_buffer(later)
        kept = OrderedSet(
            read
            for read in later.read_writes.reads
            if not (isinstance(read, WeakDep) and read.is_fake and read.mutating_buf == first)
        )
        later.set_read_writes(replace(later.read_writes, reads=kept))
        _follow(later, earlier)


def _keys(nodes: Sequence[BaseSchedulerNode], places: Places) -> dict[BaseSchedulerNode, float]:
    """Keys that never fall along a dependency, so that a stable sort keeps each one.

    A generated kernel stands for many FX nodes, so its place is a guess. It gives way to the pinned
    nodes on both sides, and never moves one.
    """
    owners = {name: node for node in nodes for name in node.get_buffer_names()}
    producers = {
        node: {owners[need.name] for need in node.unmet_dependencies} - {node} for node in nodes
    }
    own = {node: places[made] if (made := _source(node, places)) else 0 for node in nodes}
    due = {node: own[node] if _is_pinned(node) else inf for node in nodes}
    for node in reversed(nodes):
        for producer in producers[node]:
            due[producer] = min(due[producer], due[node])
    keys: dict[BaseSchedulerNode, float] = {}
    for node in nodes:
        keys[node] = min(due[node], max([own[node], *map(keys.__getitem__, producers[node])]))
    return keys


def _follow(later: BaseSchedulerNode, earlier: BaseSchedulerNode) -> None:
    """A false dependency orders two nodes, and keeps no buffer alive.

    It names `later` itself: Inductor would take the name of a template's buffer for a mutation.
    """
    later.add_fake_dep(WeakDep(_first_buffer(earlier), later.get_name(), is_fake=True))


def _first_buffer(node: BaseSchedulerNode) -> str:
    return next(iter(node.get_buffer_names()))
