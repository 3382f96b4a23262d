"""Hypothesis strategies for FX graphs, and for edits of them.

A graph is drawn as a list of steps. Every list is a valid program, so dropping or simplifying a
step, which is how Hypothesis shrinks, gives a valid graph again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed._functional_collectives  # Registers the collectives' operators.
from hypothesis import strategies as st
from torch import fx

from schedproof.specs.errors import InputError
from schedproof.specs.fx.snapshot import snapshot_graph

_aten, _c10d = torch.ops.aten, torch.ops._c10d_functional
_SHAPE = [4, 4]
_INPUTS = 2
#: Simplest first.
_STEPS = ("scale", "add", "view", "write", "write-rows", "draw", "reduce", "reduce-in-place")
_STEPS_IN_FLIGHT = ("launch", "wait")
_RETURN_THEIR_ARGUMENT = (
    _c10d.wait_tensor.default,
    _c10d.all_reduce_.default,
    _aten.mul_.Tensor,
    _aten.add_.Tensor,
)
MUTATIONS = ("move", "drop-wait", "change-constant", "lose-node", "add-node", "hide-operator")


class _Step(NamedTuple):
    kind: str
    #: Each picks among whatever there is to pick from.
    first: int
    second: int


def fx_graphs(
    *, max_steps: int = 12, groups: Sequence[str] = ("0", "1")
) -> st.SearchStrategy[fx.GraphModule]:
    """Safe graphs of views, writes in place, random draws and all-reduces on `groups`.

    Each takes two 4 x 4 float tensors, and runs where process groups of those names exist. Every
    rank may run the same graph.
    """
    if max_steps < 1 or isinstance(groups, str) or not groups:
        raise InputError("fx_graphs needs max_steps of 1 or more, and a list of group names")
    picks = st.integers(0, 7)
    steps = st.builds(_Step, st.sampled_from(_STEPS + _STEPS_IN_FLIGHT), picks, picks)
    programs = st.lists(steps, min_size=1, max_size=max_steps)
    return programs.map(lambda program: _Builder(groups).module(program))


def fx_mutations(
    module: fx.GraphModule, *, kinds: Sequence[str] = MUTATIONS
) -> st.SearchStrategy[fx.GraphModule]:
    """Copies of `module` with one edit each, which may or may not be safe.

    A "move" takes one node to any other place. An edit that finds no node to apply to does nothing.
    """
    if not kinds or set(kinds) - set(MUTATIONS):
        raise InputError(f"kinds must be some of {MUTATIONS}, not {kinds!r}")
    picks = st.integers(0, len(module.graph.nodes))
    steps = st.builds(_Step, st.sampled_from(kinds), picks, picks)
    return steps.map(lambda step: _mutated(module, step))


def _mutated(module: fx.GraphModule, step: _Step) -> fx.GraphModule:
    copy = snapshot_graph(module)
    nodes = list(copy.graph.nodes)
    calls = [node for node in nodes if node.op == "call_function"]
    if step.kind == "drop-wait":
        calls = [node for node in calls if node.target is _c10d.wait_tensor.default]
    elif step.kind == "change-constant":
        calls = [node for node in calls if float in map(type, node.args)]
    if not calls:
        return copy
    node = calls[step.first % len(calls)]
    if step.kind == "move":
        followers = [other for other in nodes if other.op != "placeholder" and other is not node]
        followers[step.second % len(followers)].prepend(node)
    elif step.kind == "drop-wait":
        node.replace_all_uses_with(node.args[0])
        copy.graph.erase_node(node)
    elif step.kind == "change-constant":
        node.args = tuple(arg + 1 if type(arg) is float else arg for arg in node.args)
    elif step.kind == "hide-operator":
        node.target = _hidden(node.target)
    elif step.kind == "lose-node":
        nodes[-1].append(node)
    else:
        with copy.graph.inserting_after(node):
            copy.graph.node_copy(node)
    copy.recompile()
    return copy


def _hidden(operator: Any) -> Callable[..., Any]:
    """The same operator behind a Python function, whose effects no checker can know."""

    def hidden(*args: Any, **kwargs: Any) -> Any:
        return operator(*args, **kwargs)

    return hidden


class _Builder:
    """Before a step touches a storage, it waits for the transfers that it would race with."""

    def __init__(self, groups: Sequence[str]) -> None:
        self.graph, self.groups = fx.Graph(), groups
        self.tensors = [self.graph.placeholder(f"x{index}") for index in range(_INPUTS)]
        for node in self.tensors:
            node.meta["val"] = torch.empty(_SHAPE, device="meta")
        #: Each launch not yet waited for, with its input.
        self.in_flight: dict[fx.Node, fx.Node] = {}

    def module(self, program: Sequence[_Step]) -> fx.GraphModule:
        for step in program:
            self._add(step)
        for launch in list(self.in_flight):
            self._wait(launch)
        self.graph.output(tuple(self.tensors))
        return fx.GraphModule({}, self.graph)

    def _add(self, step: _Step) -> None:
        # Counting from the end keeps a pick's meaning when an earlier step is dropped.
        a, b = (self.tensors[~(pick % len(self.tensors))] for pick in step[1:])
        group = self.groups[step.second % len(self.groups)]
        if step.kind == "scale":
            self.tensors.append(self._call(_aten.mul.Tensor, a, 2.0))
        elif step.kind == "add":
            self.tensors.append(self._call(_aten.add.Tensor, a, b))
        elif step.kind == "view":
            self.tensors.append(self._call(_aten.alias.default, a))
        elif step.kind == "draw":
            self.tensors.append(self._call(_aten.rand.default, _SHAPE))
        elif step.kind == "write":
            self._call(_aten.mul_.Tensor, self._writable(a), 3.0)
        elif step.kind == "write-rows":
            row = step.second % 3
            rows = self._call(_aten.slice.Tensor, self._writable(a), 0, row, row + 2)
            self._call(_aten.add_.Tensor, rows, 1.0)
        elif step.kind == "reduce-in-place":
            self._wait(self._launch(_c10d.all_reduce_.default, self._writable(a), group))
        elif step.kind == "reduce":
            self._wait(self._launch(_c10d.all_reduce.default, a, group))
        elif step.kind == "launch":
            self._launch(_c10d.all_reduce.default, a, group)
        elif self.in_flight:
            self._wait(list(self.in_flight)[step.first % len(self.in_flight)])

    def _call(self, target: Callable[..., Any], *args: Any) -> fx.Node:
        node = self.graph.call_function(target, args)
        values = fx.map_arg(args, lambda source: source.meta["val"])
        if target in _RETURN_THEIR_ARGUMENT:
            node.meta["val"] = values[0]
        elif target in (_aten.alias.default, _aten.slice.Tensor):
            node.meta["val"] = target(*values)
        else:
            node.meta["val"] = torch.empty(_SHAPE, device="meta")
        return node

    def _launch(self, target: Callable[..., Any], source: fx.Node, group: str) -> fx.Node:
        launch = self._call(target, source, "sum", group)
        self.in_flight[launch] = source
        return launch

    def _wait(self, launch: fx.Node) -> None:
        del self.in_flight[launch]
        self.tensors.append(self._call(_c10d.wait_tensor.default, launch))

    def _writable(self, node: fx.Node) -> fx.Node:
        for launch, source in list(self.in_flight.items()):
            if source.meta["val"].untyped_storage() is node.meta["val"].untyped_storage():
                self._wait(launch)
        return node
