"""A call whose elements are not followed, as a function of all that its results can depend on.

That is its arguments' elements, types and shapes, and as much of their strides as the operator can
see. A draw also depends on the generator, a message on those before it, and a call of unknown
effects on all earlier ones, on the generator and on every attribute. It changes those in turn.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from schedproof.specs.fx.effects import Effects, Parameter, Result
from schedproof.specs.fx.overrides import COPIES_PAST_VIEW, READS_PAST_VIEW, SETS_REQUIRES_GRAD
from schedproof.specs.fx.records import SCALAR, NodeRecord
from schedproof.specs.ranks.program import PEERS
from schedproof.specs.values.assertions import asserts
from schedproof.specs.values.layouts import Layouts, computed, order_of, strides_of, traced
from schedproof.specs.values.operators import Callee, by_schema
from schedproof.specs.values.program import Apply, NotFollowedError, View, views_in
from schedproof.specs.values.sizes import DataSizes, as_cells
from schedproof.specs.values.tape import Tape

GENERATOR = "the generator's state"
MODES = "the state of modes such as autocast"
OUTSIDE = "what calls of unknown effects are given"
_SEES_STORAGE = READS_PAST_VIEW | {"sym_storage_offset", "storage_offset", "is_set_to"}

#: By a call's text and its operands' layouts: the layouts of its results.
KnownLayouts = dict[tuple[Any, ...], Layouts]


class Calls:
    def __init__(
        self,
        tape: Tape,
        resolve: Callable[[Any], Any],
        attributes: Sequence[View],
        known: KnownLayouts,
        *,
        baseline: bool,
    ) -> None:
        """The baseline is read first, and fills `known`."""
        self._tape, self._resolve, self._attributes = tape, resolve, attributes
        self._known, self._baseline = known, baseline
        #: The cells that calls have changed, by label.
        self.states = {GENERATOR: tape.state(GENERATOR)}
        self._seen: dict[tuple[Any, ...], str] = {}
        self._sizes = DataSizes(tape)

    def apply(
        self, node: NodeRecord, effects: Effects, callee: Callee, *, as_traced: Callable[[], bool]
    ) -> Any:
        """`as_traced` tells whether the arguments have the layouts that their metas give."""
        tape = self._tape
        args, kwargs = by_schema(callee, self._resolve(node.args), self._resolve(node.kwargs))
        operands: list[View] = []
        call = spelt(args, operands) + (spelt(kwargs, operands) if kwargs else "") + node.detail
        given = list(operands)
        by_data = self._sizes.decide(node, callee, given)
        if effects.reshapes:
            self._check_shapes_stay(node, effects, callee, by_data=by_data)
        operands += self._attributes if effects.opaque or node.state else ()
        written = list(operands) if effects.opaque else []
        if effects.writes and effects.active(node):
            written += self._views(node, effects.writes)
        states = self._states(node, effects)
        sees_storage = _sees_storage(effects, callee, operands)
        plain = (
            callee.settled
            and not by_data
            and not (states or sees_storage or effects.declared or MODES in self.states)
            and all(view.dtype for view in operands)
        )
        key = (node.target, call, *[(v.dtype, v.shape, v.strides, v.device) for v in given])
        layouts: Layouts = ()
        refused = False
        if not self._returns_what_it_is_given(node, effects, callee):
            layouts = self._derived(node, callee, key, args, kwargs, as_traced) if plain else None
            if layouts is None:
                refused = plain and callee.runnable and node.meta is not SCALAR
                plain, layouts = False, self._trusted(node, key)
                layouts = as_cells(layouts) if by_data else layouts

        if plain and effects.reads:
            if key not in self._seen:
                orders = "" if callee.pointwise else [order_of(view) for view in operands]
                self._seen[key] = f"{callee.twin or node.operator}{call}{orders}"
            function = self._seen[key]
        else:
            seen = [(v.dtype, v.shape, strides_of(v), v.device) for v in operands]
            function = f"{node.operator}{call} on {seen if effects.reads else key} giving {layouts}"
        if "empty" in callee.name:  # No two calls leave the same bytes.
            function += f" in {node.name}"
        if not effects.reads and effects.result is Result.FRESH:
            operands = [view for view in operands if not view.dtype]
        if written:
            overlap, lineages = tape.overlaps(written, operands, pointwise=callee.pointwise)
            function += overlap
            if effects.collective == "irecv" and not effects.declared:
                operands = [view for view in operands if not view.dtype]
            operands += lineages
        if sees_storage or not all(view.is_nested() for view in written):
            function += self._widen(node, given if sees_storage else [], operands, written)
        if MODES in self.states:
            operands.append(self.states[MODES])

        result = self._allocated(layouts)
        made = list(views_in(result))
        step = Apply(
            node.name,
            function,
            (*operands, *states),
            (*written, *made, *states),
            self._group(node, effects),
            not (plain or self._baseline) and (refused or any(view.dtype for view in made)),
            asserts(node, effects),
        )
        tape.add(step, step.operands, step.results)
        if not plain:
            self._sizes.note(node, given, made, decided=by_data)
        if callee.name == "detach":
            tape.tracked.difference_update(view.storage for view in made)
        if callee.name in COPIES_PAST_VIEW or callee.name in ("copy", "as_strided_scatter"):
            tape.partial.update(view.storage for view in made)
        if effects.result is Result.SAME and effects.aliases:
            return self._resolve(effects.aliases[0].of(node))
        if node.meta is not SCALAR:
            self._tie(node, effects, made, given)
        return result

    def _tie(self, node: NodeRecord, effects: Effects, made: list[View], given: list[View]) -> None:
        shared = []
        if effects.result is not Result.FRESH:
            shared = given if effects.aliases is None else self._views(node, effects.aliases)
            shared = [*shared, *(self._attributes if effects.opaque or node.state else ())]
        elif not (effects.declared or node.bodies) or len(made) < 2:
            return
        for index, view in enumerate(made):
            self._tape.tie_result(view, [*shared, *made[:index][:1]])

    def _views(self, node: NodeRecord, parameters: Sequence[Parameter]) -> list[View]:
        return list(views_in([self._resolve(parameter.of(node)) for parameter in parameters]))

    def _returns_what_it_is_given(self, node: NodeRecord, effects: Effects, callee: Callee) -> bool:
        return bool(callee.twin or (effects.result is Result.SAME and effects.aliases))

    def _check_shapes_stay(
        self, node: NodeRecord, effects: Effects, callee: Callee, *, by_data: bool
    ) -> None:
        """Only an `out=` that already has the shape of the result is followed."""
        outs = self._views(node, effects.reshapes)
        results = list(views_in(traced(node.meta)))
        is_out = all(p.position is None or p.name == "out" for p in effects.reshapes)
        sized = not by_data and all(view.dtype and view.numel for view in outs)
        if callee.name in SETS_REQUIRES_GRAD or not (
            is_out and sized and [view.shape for view in outs] == [view.shape for view in results]
        ):
            raise NotFollowedError(
                f"{node.name} ({node.operator}) may change the size, strides or history of a "
                "tensor in place"
            )

    def _states(self, node: NodeRecord, effects: Effects) -> list[View]:
        labels = []
        if effects.opaque or (effects.random and effects.active(node)):
            labels.append(GENERATOR)
        if effects.opaque:
            labels.append(OUTSIDE)
        if effects.barrier:
            labels.append(MODES)
        if effects.collective in PEERS:
            peer = self._argument(node, effects, PEERS[effects.collective], int)
            group = self._argument(node, effects, "group_name", object)
            verb = "sent to" if effects.collective == "isend" else "asked of"
            labels.append(f"what is {verb} member {peer} of group {group}")
        for label in labels:
            if label not in self.states:
                self.states[label] = self._tape.state(label)
        return [self.states[label] for label in labels]

    def _group(self, node: NodeRecord, effects: Effects) -> str | None:
        if effects.launch is None or effects.collective in PEERS:
            return None
        return str(self._argument(node, effects, "group_name", object))

    def _argument(self, node: NodeRecord, effects: Effects, name: str, kind: type) -> Any:
        value = next(self._resolve(p.of(node)) for p in effects.launch or () if p.name == name)
        if not isinstance(value, kind) or any(views_in(value)):
            raise NotFollowedError(f"the {name} of {node.name} is not a constant")
        return value

    def _derived(
        self,
        node: NodeRecord,
        callee: Callee,
        key: tuple[Any, ...],
        args: Any,
        kwargs: Any,
        as_traced: Callable[[], bool],
    ) -> Layouts:
        """For an operator whose layouts follow from its arguments'. No rewritten meta is read.

        An earlier pass may have left the baseline's stale too, so it comes second.
        """
        if (found := self._known.get(key)) is None:
            if callee.runnable and callee.function is not None:
                found = computed(callee.function, args, kwargs)
            if found is None and self._baseline and as_traced():
                found = traced(node.meta)
            self._known[key] = found
        return found

    def _trusted(self, node: NodeRecord, key: tuple[Any, ...]) -> Layouts:
        key = ("as traced", *key)
        if node.meta is None:
            return None if self._baseline else self._known.get(key)
        if self._baseline:
            self._known[key] = traced(node.meta)
        return traced(node.meta)

    def _widen(
        self, node: NodeRecord, seen: Sequence[View], operands: list[View], written: list[View]
    ) -> str:
        """Hands a call the whole storage of each tensor whose view does not bound what it does."""
        tape = self._tape
        wide = list(seen)
        for index, view in enumerate(written):
            if view not in seen and (once := without_repeats(view)).is_nested():
                written[index] = once
            else:
                wide.append(view)
                written[index] = tape.whole(view)
        if any(view.storage in tape.partial for view in seen):
            raise NotFollowedError(
                f"{node.name} ({node.operator}) looks outside a view whose place is not known"
            )
        operands += map(tape.whole, wide)
        return f" at {[(view.offset, view.strides) for view in wide]}"

    def _allocated(self, layouts: Layouts) -> Any:
        if isinstance(layouts, View) and layouts.is_nested():
            return self._tape.new(layouts)
        if layouts is None or isinstance(layouts, View):
            return self._tape.cell()
        return tuple(map(self._allocated, layouts))


def _sees_storage(effects: Effects, callee: Callee, operands: Sequence[View]) -> bool:
    if effects.launch is not None and not (effects.packs or effects.declared):
        return any(view.dtype and not view.is_contiguous() for view in operands)
    return effects.result is Result.RESTRIDED or callee.name in _SEES_STORAGE


def without_repeats(view: View) -> View:
    """An expanded tensor, before it was expanded."""
    axes = zip(view.shape, view.strides, strict=True)
    return view._replace(shape=tuple(n if step else min(n, 1) for n, step in axes))


def spelt(value: Any, operands: list[View]) -> str:
    """A text with a gap for each tensor, which is added to `operands`."""
    if type(value) is View:
        operands.append(value)
        return "_"
    if type(value) is int:
        return repr(value)
    if isinstance(value, tuple | list):
        # An index means one thing as a list, and another as a tuple.
        items = ", ".join([spelt(item, operands) for item in value])
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{k!r}: {spelt(v, operands)}" for k, v in value.items()) + "}"
    if isinstance(value, slice):
        return f"slice{spelt((value.start, value.stop, value.step), operands)}"
    return repr(value)
