"""Reads a rewritten graph and its baseline as value programs."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from schedproof.specs.fx.batches import unbatched
from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.node_effects import effects_in
from schedproof.specs.fx.records import SCALAR, Constant, NodeRecord, Records, Ref
from schedproof.specs.values.assertions import HOLDING
from schedproof.specs.values.calls import (
    MODES,
    Calls,
    KnownLayouts,
    spelt,
    without_repeats,
)
from schedproof.specs.values.collectives import FUSED, collective
from schedproof.specs.values.layouts import strides_of, traced
from schedproof.specs.values.moves import Declined, move_of
from schedproof.specs.values.operators import Callee, callee_of
from schedproof.specs.values.packing import PACKING
from schedproof.specs.values.program import (
    Apply,
    NotFollowedError,
    Observe,
    ValueProgram,
    View,
    group_sizes,
    views_in,
)
from schedproof.specs.values.sources import GraphInputs, labelled
from schedproof.specs.values.tape import Tape

_MM = "torch.ops.aten.mm.default"
_PLAIN = frozenset({int, float, bool, str, type(None), Constant})
#: A meaning is handed whatever a graph passes. These say that it is not what the operator takes.
_UNSUITABLE = (
    Declined,
    TypeError,
    ValueError,
    IndexError,
    KeyError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
)
_GRADIENTS = (
    "a backward pass through the graph is not compared, beyond what detach and switches of modes "
    "cut off; check the joint graph, or the backward graph too"
)
_FUSED = "async TP's fused operators give what a collective and aten.mm give, in the same layout"


def read_values(
    new: Records, old: Records, *, apart: bool = True
) -> tuple[ValueProgram, ValueProgram]:
    """The programs of both, in that order.

    Without `apart`, any inputs may share memory, and need not have their traced layouts.
    """
    inputs = GraphInputs(new, old, apart=apart)
    known: KnownLayouts = {}
    before = _GraphReader(inputs, known, None).read(old)
    return _GraphReader(inputs, known, group_sizes(before)).read(new), before


class _GraphReader:
    def __init__(
        self, inputs: GraphInputs, known: KnownLayouts, sizes: Mapping[str, int] | None
    ) -> None:
        """`sizes` are those of the groups, as the baseline shows them; None for the baseline."""
        self._inputs, self._sizes = inputs, sizes or {}
        self._tape = inputs.tape()
        self._values: dict[str, Any] = {}
        self._nodes: dict[str, NodeRecord] = {}
        #: The storages on which no transfer of the caller's can still be in flight.
        self._arrived: set[int] = set()
        self._numbers: set[View] = set()
        # As a method it would make a cycle, and the whole program would wait for the collector.
        self._resolve = partial(_resolved, self._values, self._tape)
        self._calls = Calls(
            self._tape, self._resolve, inputs.attributes, known, baseline=sizes is None
        )
        self._assumptions = dict.fromkeys([_GRADIENTS] if inputs.tracked else [])

    def read(self, records: Records) -> ValueProgram:
        records = unbatched(records)
        for label, node in labelled(records):
            self._values[node.name] = self._inputs.values[label]
        effects = effects_in(records)
        tape = self._tape
        for node in records:
            tape.node = node.name
            self._nodes[node.name] = node
            if node.kind == "output":
                packing = self._observe(node)
                inputs, assumptions = self._inputs.views, list(self._assumptions)
                used = (self._values[name] for each in records for name in each.inputs)
                sized = all(value.dtype for value in used if type(value) is View)
                return ValueProgram(tape.storages, tape.steps, inputs, packing, assumptions, sized)
            if node.kind.startswith("call"):
                value = self._values[node.name] = self._call(node, effects[node.name])
                if effects[node.name].launch is not None:
                    self._arrived.update(view.storage for view in views_in(value))
            elif node.body:
                self._values[node.name] = Constant(node.detail)
            if node.meta is SCALAR:
                self._numbers.update(views_in(self._values[node.name]))
        raise NotFollowedError("the graph has no output node")

    def _call(self, node: NodeRecord, effects: Effects) -> Any:
        callee = callee_of(node.kind, node.target)
        if callee.name == "getitem":
            items, index = self._resolve(node.args)
            if (
                type(items) in (tuple, list)
                and type(index) is int
                and abs(index + 0.5) < len(items)
            ):
                return items[index]
        if effects.wait and effects.aliases:
            return self._waited(self._resolve(effects.aliases[0].of(node)))
        if callee.name in ("set_", "set_data"):
            raise NotFollowedError(f"{node.name} points a tensor at another storage")
        if not effects.declared and (not effects.opaque or callee.name.startswith("fsdp.")):
            # A meaning that declines late has written only storages of its own.
            try:
                return self._moved(node, effects, callee)
            except _UNSUITABLE:
                pass
        return self._calls.apply(node, effects, callee, as_traced=lambda: self._as_traced(node))

    def _waited(self, value: Any) -> Any:
        """A wait for no launch of this graph's says that the caller is still filling an input."""
        tape = self._tape
        for view in views_in(value):
            given = min(tape.ties_of(view.storage)) < len(self._inputs.storages)
            if given and view.storage not in self._arrived:
                self._arrived.add(view.storage)
                whole = (tape.whole(view),)
                tape.add(Apply(tape.node, "the caller's transfer", whole, whole), whole, whole)
        return value

    def _moved(self, node: NodeRecord, effects: Effects, callee: Callee) -> Any:
        tape = self._tape
        meaning = move_of(callee) or PACKING.get(callee.name) or HOLDING.get(callee.name)
        if meaning is None and effects.launch is None:
            raise Declined
        args, kwargs = self._resolve(node.args), self._resolve(node.kwargs)
        operands: list[View] = []
        for name in node.inputs:
            operands += views_in(self._values[name])
        # Whether autograd records a move depends on the mode, and autocast changes some types.
        if MODES in self._calls.states and (
            any(view.storage in tape.tracked for view in operands) or callee.name in FUSED
        ):
            raise Declined
        if effects.launch is not None and callee.name not in FUSED:
            given = {p.name: self._resolve(p.of(node)) for p in effects.launch}
            if any(views_in(given["group_name"])):
                raise Declined
            targets = list(views_in([self._resolve(p.of(node)) for p in effects.writes]))
            return collective(tape, effects.collective, given, targets)
        if not all(view.dtype for view in operands) or kwargs.get("requires_grad"):
            raise Declined
        if meaning is None:
            result = FUSED[callee.name](tape, self._multiply, self._sizes, *args, **kwargs)
            self._assumptions[_FUSED] = None
            return result
        if effects.reshapes and not callee.name.startswith("fsdp."):
            raise Declined
        return meaning(tape, *args, **kwargs)

    def _multiply(self, left: View, right: View) -> View:
        node = NodeRecord(self._tape.node, "call_function", _MM, (left, right))
        callee = callee_of(node.kind, _MM)
        product: View = self._calls.apply(node, Effects(), callee, as_traced=lambda: False)
        if not product.dtype:
            raise Declined
        return product

    def _as_traced(self, node: NodeRecord) -> bool:
        def layouts(value: Any) -> list[object]:
            return [(view.dtype, view.shape, strides_of(view)) for view in views_in(value)]

        return all(
            layouts(self._values[name]) == layouts(traced(self._nodes[name].meta))
            for name in node.inputs
        )

    def _observe(self, node: NodeRecord) -> str:
        tape = self._tape
        outputs: list[View] = []
        packing = spelt(self._resolve(node.args), outputs) + node.detail
        names = {}
        for name in node.inputs:
            names.update(dict.fromkeys(views_in(self._values[name]), name))
        tensors = [
            *(
                Observe(f"output {i}", view, "output", names[view])
                for i, view in enumerate(outputs)
            ),
            *(Observe(label, view, "input") for label, view in self._inputs.views.items()),
        ]
        # A restrided view can write the bytes of an input's storage that no input shows.
        shown = {view.storage: (label, view) for label, view in self._inputs.views.items()}
        around = [
            Observe(f"the storage of {label}", tape.whole(view), "input")
            for label, view in shown.values()
            if view.nbytes != tape.storages[view.storage].nbytes or not view.is_nested()
        ]
        states = [Observe(label, cell, "state") for label, cell in self._calls.states.items()]
        for step in (*tensors, *around, *states):
            tape.add(step, [step.view], ())
        # Each element ends up with the mark of the last tensor that holds it.
        tensors = [step for step in tensors if step.view.dtype or step.view not in self._numbers]
        for label, view, _, _ in tensors:
            marked = without_repeats(view)
            function = f"the caller's write to {label}"
            if not marked.is_nested():
                marked, function = tape.whole(view), f"{function} at {view[3:6]}"
            tape.add(Apply(node.name, function, (), (marked,)), (), [marked])
        for step in tensors:
            tape.add(step._replace(label=f"{step.label}, shared", kind="sharing"), [step.view], ())
        return packing


def _resolved(values: Mapping[str, Any], tape: Tape, argument: Any) -> Any:
    kind = type(argument)
    if kind is Ref:
        if argument.name not in values:
            raise NotFollowedError(f"{tape.node} uses {argument.name} before it is made")
        return values[argument.name]
    if kind in _PLAIN or kind is View:
        return argument
    if isinstance(argument, tuple | list):
        items = [item if type(item) is int else _resolved(values, tape, item) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    if kind is dict or isinstance(argument, Mapping):
        return {key: _resolved(values, tape, item) for key, item in argument.items()}
    if kind is slice:
        return slice(*_resolved(values, tape, (argument.start, argument.stop, argument.step)))
    return argument
