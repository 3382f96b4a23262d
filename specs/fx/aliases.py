"""Which memory each node's result may occupy.

Only data edges are followed, and a storage is named after the node that makes it. So the answer is
the same for every order of the nodes, even one that uses a result above its definition.

Where a layout is missing, the place is widened, and says which fact it lacks:

- to all of its base, for a view whose strides are symbolic or missing, whose place another node
  computes, or whose traced value disagrees with its arguments; also if the base is written through
  a view and has a stale size, or was traced on real tensors and has a size that depends on data;
- to that slice at any size, for a slice of a tensor with one symbolic size and static strides;
- to its argument, for `reshape`, `to` and the like, since other strides could make them aliases;
- to its operands, for `+` or `*` on what may be a list;
- to its arguments and any input in whose storage it was traced, as `w.grad` may be, for the result
  of an unknown operator or of a composite one that `overrides` does not list;
- to the whole storage, for `as_strided` and for any view of a storage that is reshaped in place.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from schedproof.specs.fx.bases import stale_bases
from schedproof.specs.fx.effects import Effects, Parameter, Result, unknown_effects
from schedproof.specs.fx.layouts import may_change_shape
from schedproof.specs.fx.lists import JOINS, PossibleLists
from schedproof.specs.fx.overrides import keeps_elements
from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, Ref, TensorMeta, refs
from schedproof.specs.fx.value import NO_MEMORY, Value, borrowing, container, copies, fresh, parts
from schedproof.specs.fx.views import doubted, is_basic_index, located, restrided, view
from schedproof.specs.ranks.place import Place


def values_of(nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> dict[str, Value]:
    aliases = _Aliases(nodes, stale_bases(nodes, effects), unsettled_results(nodes, effects))
    for node in in_data_order(nodes):
        if node.name not in aliases.values:
            aliases.add(node, effects[node.name])
    return aliases.values


def unsettled_results(nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> set[str]:
    """Those whose shape may differ from the traced one, though no input's of the graph does.

    A trace on real tensors gives the size of `x[x > 0]` as a plain number.
    """
    found: set[str] = set()
    for node in in_data_order(nodes):
        if may_change_shape(node, effects[node.name]) or not found.isdisjoint(node.inputs):
            found.add(node.name)
    return found


def places_of(names: Iterable[str], values: Mapping[str, Value]) -> list[Place]:
    return [place for name in names for place in values[name].places]


def in_data_order(nodes: Sequence[NodeRecord]) -> Iterator[NodeRecord]:
    pending = {node.name: node for node in nodes}
    for node in nodes:
        stack = [node] if pending.pop(node.name, None) else []
        while stack:
            for name in stack[-1].inputs:
                if name in pending:
                    stack.append(pending.pop(name))
                    break
            else:
                yield stack.pop()


def _shared_inputs(nodes: Sequence[NodeRecord]) -> dict[str, Value]:
    """Inputs and attributes that were traced in one storage, or are one attribute."""
    sources = [node for node in nodes if node.kind in ("placeholder", "get_attr")]
    sources += {held.name: held for node in nodes for held in node.state}.values()
    sharers: dict[Hashable, list[str]] = defaultdict(list)

    def key(node: NodeRecord, index: str, meta: Meta) -> Hashable:
        if isinstance(meta, TensorMeta) and meta.storage is not None:
            return meta.storage
        return (node.kind, node.target, index)

    def note(node: NodeRecord, index: str, meta: Meta) -> None:
        if isinstance(meta, tuple):
            for i, item in enumerate(meta):
                note(node, f"{index}[{i}]", item)
        else:
            sharers[key(node, index, meta)].append(node.name + index)

    def value(node: NodeRecord, index: str, meta: Meta) -> Value:
        if isinstance(meta, tuple):
            items = [value(node, f"{index}[{i}]", item) for i, item in enumerate(meta)]
            return container(node.name + index, items)
        names = sharers[key(node, index, meta)]
        storage = min(names)
        if len(names) == 1 or not isinstance(meta, TensorMeta):
            return fresh(storage, meta)
        name = node.name + index
        if place := located(name, storage, meta):
            return Value(storage, (place,), meta)
        return Value(storage, parts([Place(storage)], name))

    for node in sources:
        note(node, "", node.meta)
    return {node.name: value(node, "", node.meta) for node in sources}


class _Aliases:
    def __init__(
        self, nodes: Sequence[NodeRecord], stale: Mapping[str, str], unsettled: set[str]
    ) -> None:
        self._stale, self._unsettled = stale, unsettled
        self.values: dict[str, Value] = defaultdict(lambda: NO_MEMORY, _shared_inputs(nodes))
        self._metas = {node.name: node.meta for node in nodes}
        self._lists = PossibleLists(nodes)
        #: For each traced storage, the inputs and attributes that lie in it.
        self._sources: dict[Hashable, list[str]] = defaultdict(list)
        for node in nodes:
            for storage in _storages(node.meta) if node.name in self.values else ():
                self._sources[storage].append(node.name)

    def add(self, node: NodeRecord, effects: Effects) -> None:
        if node.meta is None:
            self._lists.add(node, effects)
        value = self._result(node, effects)
        if node.name in self._stale:
            value = doubted(value, node.name, self._stale[node.name])
        self.values[node.name] = value

    def _result(self, node: NodeRecord, effects: Effects) -> Value:
        values = self.values
        if effects.launch is not None:
            if effects.declared and (loose := self._loosely_launched(node, effects)):
                return _each_launched(node, loose)
            return _launched(node, effects, (effects.aliases or effects.launch)[0], values)
        if effects.declared and (undeclared := self._beyond_its_declaration(node, effects)):
            return undeclared
        if effects.result is Result.FRESH:
            if node.target in JOINS and (joined := self._joined(node)):
                return joined
            return fresh(node.name, node.meta, many=effects.many)
        if effects.aliases is None:
            return self._either(node, effects, effects.touched(node))
        arguments = [parameter.of(node) for parameter in effects.aliases]
        if effects.result is Result.EITHER or not isinstance(arguments[0], Ref):
            return self._either(node, effects, list(refs(arguments)))
        source = values[arguments[0].name]
        if effects.result is Result.SAME:
            return _same(source, node.meta)
        if effects.result is Result.RESTRIDED:
            return restrided(node, source)
        if effects.result is Result.VIEW:
            return view(node, source, settled=node.name not in self._unsettled, many=effects.many)
        return _item(node, source)

    def _loosely_launched(self, node: NodeRecord, effects: Effects) -> Value | None:
        """A declared transfer's result, unless it is new, or was traced as its very argument.

        `aliases` says only that it may share memory, so it may be a part or a copy.
        """
        if undeclared := self._beyond_its_declaration(node, effects):
            return undeclared
        if not effects.aliases:
            return None
        sources = list(refs(effects.aliases[0].of(node)))
        metas = [self._metas.get(name) for name in sources]
        if isinstance(node.meta, TensorMeta) and _storages(node.meta) and metas == [node.meta]:
            return None
        return self._either(node, effects, sources)

    def _joined(self, node: NodeRecord) -> Value | None:
        """The result of `+` or `*`, if it is or may be a list."""
        if any(self.values[name].many for name in node.inputs) or any(
            isinstance(argument, tuple | list) for argument in node.args
        ):
            return borrowing(node, places_of(node.inputs, self.values), many=True)
        if not self._lists.may_join(node):
            return None
        cause = (
            f"whether {node.name} is a tensor or a list; annotate the inputs, or set meta['val']"
        )
        places = [place.or_copy(node.name, cause) for place in places_of(node.inputs, self.values)]
        return borrowing(node, places, many=False)

    def _beyond_its_declaration(self, node: NodeRecord, effects: Effects) -> Value | None:
        """The result, if it was traced in memory that the declaration does not give it."""
        declared = list(refs([parameter.of(node) for parameter in effects.aliases or ()]))
        own = _storages(node.meta)
        undeclared = set(own).difference(*(_storages(self._metas.get(name)) for name in declared))
        sources = [
            n for n in node.inputs if not undeclared.isdisjoint(_storages(self._metas.get(n)))
        ]
        if not sources and (declared or len(set(own)) == len(own)):
            return None
        cause = (
            f"the memory that the results of {node.name} share in the trace, with each other or "
            f"with an argument; declare the aliases of {node.operator}, or return clones"
        )
        places = places_of([*declared, *sources], self.values) or [Place(node.name)]
        return borrowing(node, [place.or_copy(node.name, cause) for place in places], many=False)

    def _either(self, node: NodeRecord, effects: Effects, sources: Sequence[str]) -> Value:
        """A result that may be a copy or an alias of its sources."""
        places = places_of(sources, self.values)
        if effects.guessed:
            cause = unknown_effects([effects.callee(node)])
            # The trace may show that it reached an input that it was not handed, as `w.grad` can.
            traced = (name for each in _storages(node.meta) for name in self._sources.get(each, ()))
            held = {place.buffer for place in places}
            places += [p for p in places_of(traced, self.values) if p.buffer not in held]
            guesses = [place.or_copy(node.name, cause) for place in places]
            return borrowing(node, guesses, many=effects.many)
        if effects.writes == effects.aliases and len(sources) == 1:
            return borrowing(node, places, many=effects.many)
        shared = [_shares_storage(node.meta, self._metas.get(source)) for source in sources]
        if keeps_elements(node) and shared == [True]:
            return _alias(node, self.values[sources[0]])
        if keeps_elements(node) or set(shared) == {False}:
            return borrowing(node, copies(places, node.name), many=effects.many)
        return borrowing(node, parts(places, node.name), many=effects.many)


def _storages(meta: Meta) -> list[Hashable]:
    if isinstance(meta, tuple):
        return [storage for item in meta for storage in _storages(item)]
    return [meta.storage] if isinstance(meta, TensorMeta) and meta.storage is not None else []


def _shares_storage(result: Meta, source: Meta) -> bool | None:
    """None if the trace does not say."""
    if isinstance(result, TensorMeta) and isinstance(source, TensorMeta):
        return result.storage == source.storage
    return None


def _item(node: NodeRecord, source: Value) -> Value:
    index = node.args[1]
    if type(index) is int and -len(source.items) <= index < len(source.items):
        return source.items[index]
    if source.many and not source.items and type(index) is int:
        # The elements may have storages of their own, and then a wait on one covers no other.
        storage = source.storage if source.launched else f"{source.storage}[{index}]"
        places = parts(source.places, f"{node.inputs[0]}[{index}]")
        return replace(source, storage=storage, places=places, many=False)
    if source.many:
        return borrowing(node, parts(source.places, node.name), many=type(index) is slice)
    if is_basic_index(index):
        return _alias(node, source)
    return borrowing(node, copies(source.places, node.name), many=False)


def _alias(node: NodeRecord, source: Value) -> Value:
    """A view as traced, but not by its schema. A wait on it therefore covers nothing else."""
    traced = view(node, source, settled=False)
    if traced.layout is None:
        return borrowing(node, traced.places, many=False)
    return Value(node.name, traced.places, traced.layout)


def _same(source: Value, meta: Meta) -> Value:
    """A traced `wait_tensor` has a storage of its own, so its views are located from there."""
    if source.layout and isinstance(meta, TensorMeta) and meta.strides == source.layout.strides:
        return replace(source, layout=meta)
    return source


def _each_launched(node: NodeRecord, value: Value) -> Value:
    """Several results may have storages of their own, and then a wait on one covers no other."""
    if not isinstance(node.meta, tuple):
        return replace(value, launched=True)
    items = [
        NO_MEMORY if meta is SCALAR else Value(f"{node.name}[{index}]", value.places, launched=True)
        for index, meta in enumerate(node.meta)
    ]
    return container(node.name, items)


def _launched(
    node: NodeRecord, effects: Effects, payload: Parameter, values: Mapping[str, Value]
) -> Value:
    names = list(refs(payload.of(node)))
    if effects.aliases:
        sources = [values[name] for name in names] or [fresh(node.name, None)]
        items = [item for source in sources for item in source.items or [source]]
    elif effects.many and not (effects.blocking and isinstance(node.meta, tuple)):
        count = len(node.meta) if isinstance(node.meta, tuple) else len(names)
        items = [fresh(f"{node.name}[{index}]", None) for index in range(count)]
    elif isinstance(node.meta, tuple):
        results = fresh(node.name, node.meta).items
        return container(node.name, [replace(item, launched=True) for item in results])
    else:
        items = [fresh(node.name, node.meta)]
    items = [replace(item, launched=True) for item in items]
    if effects.many:
        return container(node.name, items)
    return _same(items[0], node.meta)
