"""The bodies of a graph that need a check of their own, and what such a check cannot see.

The node that runs a body has the effects of all that the body does, in whatever order. So a
reorder inside is safe if it is safe for the body alone. But alone, the body takes its inputs to be
apart, and its caller may hand it one tensor twice. Nor need its own meta show which inputs
require gradients, or have a size that depends on data, so it is told that.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from schedproof.specs.fx.aliases import in_data_order, places_of, unsettled_results, values_of
from schedproof.specs.fx.effects import Effects, Result
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.node_effects import effects_in, effects_of
from schedproof.specs.fx.records import Meta, NodeRecord, Records, Ref, TensorMeta, refs
from schedproof.specs.fx.subgraphs import operands_of
from schedproof.specs.fx.value import Value


class Body(NamedTuple):
    #: The attribute that holds it.
    name: str
    nodes: Records
    #: None if it is new, or if there is no baseline.
    baseline: Records | None
    #: Its callers hand it tensors that share no storage and have the layouts that it was traced
    #: with, and it can reach no others.
    apart: bool
    #: One of those is of a subclass, whose operators may do anything.
    wrapped: bool

    def launches(self) -> bool:
        return _launches(self.nodes)

    def tangled(self) -> str | None:
        """A node that is safe where it stands only if the body's inputs share no memory."""
        if self.apart:
            return None
        sides = [_Outside(nodes) for nodes in (self.nodes, self.baseline) if nodes is not None]
        writers = {name for side in sides for name in side.writers}
        users = {name for side in sides for name in side.users}
        writers = set(users) if self.wrapped else writers
        if writers and self.launches():
            return next((node.name for node in self.nodes if node.name in writers), None)
        users.intersection_update(*({node.name for node in side.nodes} for side in sides))
        now, then = (_writers_above(side.nodes, users, writers) for side in (sides[0], sides[-1]))
        return next((name for name in now if now[name] != then[name]), None)


def bodies_to_check(nodes: Records, baseline: Records | None, *, apart: bool) -> Iterator[Body]:
    """Those that differ from the baseline's, and those that may be wrong as they are.

    `apart` is false if the inputs of this graph may share more than it shows.
    """
    twins = {node.name: node for node in baseline or () if node.body}
    holders: dict[tuple[str, str | None], list[NodeRecord]] = defaultdict(list)
    for node in nodes:
        if node.body:
            twin = twins.get(node.name)
            holders[node.target, twin.detail if twin else None].append(node)
    graphs = [_Callers(each) for each in (nodes, baseline) if each is not None]
    for (name, old_detail), held in holders.items():
        first = held[0]
        if old_detail not in (None, first.detail) or _may_be_wrong(first.body):
            old = twins[first.name].body if first.name in twins else None
            names = {holder.name for holder in held}
            wrapped = any(graph.hand_a_subclass(names) for graph in graphs)
            kept = apart and not wrapped and all(graph.keep_apart(names) for graph in graphs)
            kept = kept and not _reaches_further([first.body, old or ()])
            trained = any(graph.may_record(names) for graph in graphs)
            unsettled = any(graph.hand_any_shape(names) for graph in graphs)
            new, old = (each and _told(each, trained, unsettled) for each in (first.body, old))
            yield Body(name, new or (), old, kept, wrapped)


def _told(body: Records, trained: bool, unsettled: bool) -> tuple[NodeRecord, ...]:
    return tuple(
        node._replace(requires_grad=node.requires_grad or trained, unsettled=unsettled)
        if node.kind == "placeholder"
        else node
        for node in body
    )


def _differ(one: Meta, other: Meta) -> bool:
    if not (isinstance(one, TensorMeta) and isinstance(other, TensorMeta)):
        return False
    # The stride of an axis with one element places nothing.
    axes = [
        [(n, n != 1 and step) for n, step in zip(m.shape, m.strides, strict=True)]
        for m in (one, other)
    ]
    return axes[0] != axes[1]


def _may_be_wrong(body: Records) -> bool:
    """One call at a time cannot race. A lone launch is judged as the node that runs it."""
    seen: set[str] = set()
    for node in body:
        if not seen.issuperset(node.needs) or (node.body and _may_be_wrong(node.body)):
            return True
        seen.add(node.name)
    calls = [node for node in body if node.kind.startswith("call")]
    return body[-1].kind != "output" or (len(calls) > 1 and _launches(body))


def _launches(body: Records) -> bool:
    return any(effects_of(node).launch is not None or _launches(node.body) for node in body)


def _reaches_further(bodies: Sequence[Records]) -> bool:
    """An operand may be an attribute of the body too, or state that an unknown operator keeps."""
    return any(
        _attributes(body) or any(e.opaque for e in effects_in(body).values()) for body in bodies
    )


def _attributes(body: Records) -> list[str]:
    held = [node.name for node in body if node.kind == "get_attr" and not node.body]
    return held + [each.name for node in body for each in node.state]


class _Callers:
    def __init__(self, nodes: Records) -> None:
        self._nodes = nodes
        self._metas = {node.name: node.meta for node in nodes}
        self._holders = {node.name for node in nodes if node.body and node.kind == "get_attr"}

    @cached_property
    def _values(self) -> Mapping[str, Value]:
        return values_of(self._nodes, self._effects)

    @cached_property
    def _callers(self) -> dict[str, list[NodeRecord]]:
        """For each node that names a body, the nodes that run it."""
        callers = defaultdict(list)
        for node in self._nodes:
            for name in [node.name] if node.body else self._holders.intersection(node.needs):
                if node.kind != "get_attr":
                    callers[name].append(node)
        return callers

    @cached_property
    def _families(self) -> dict[str, int]:
        sources = [node for each in self._nodes for node in (each, *each.state) if node.family]
        return {p.buffer: node.family for node in sources for p in self._values[node.name].places}

    @cached_property
    def _effects(self) -> Mapping[str, Effects]:
        return effects_in(self._nodes)

    @cached_property
    def _recorded(self) -> set[str]:
        return {each.node.name for each in footprints(self._nodes) if each.effects.differentiable}

    @cached_property
    def _anywhere(self) -> set[str]:
        """The results of unknown operators, which may return what they kept, and their aliases."""
        found: set[str] = set()
        for node in in_data_order(self._nodes):
            own = self._effects[node.name]
            if own.opaque or (own.result is not Result.FRESH and not found.isdisjoint(node.inputs)):
                found.add(node.name)
        return found

    @cached_property
    def _unsettled(self) -> set[str]:
        return unsettled_results(self._nodes, self._effects)

    def hand_any_shape(self, holders: set[str]) -> bool:
        handed = (name for each in holders for node in self._callers[each] for name in node.inputs)
        return not self._unsettled.isdisjoint(handed)

    def may_record(self, holders: set[str]) -> bool:
        return any(node.name in self._recorded for name in holders for node in self._callers[name])

    def hand_a_subclass(self, holders: set[str]) -> bool:
        return any(self._effects[n.name].subclass for name in holders for n in self._callers[name])

    def keep_apart(self, holders: set[str]) -> bool:
        return all(self._keeps_apart(node) for name in holders for node in self._callers[name])

    def _keeps_apart(self, caller: NodeRecord) -> bool:
        """In a loop, what one round returns is the next one's input."""
        if (handed := operands_of(caller)) is None:
            return False
        for body in caller.bodies or [caller.body]:
            inputs = [node for node in body if node.kind == "placeholder"]
            for own, operand in zip(inputs, handed, strict=False):
                if isinstance(operand, Ref) and _differ(own.meta, self._metas.get(operand.name)):
                    return False
        given = refs([caller.args, dict(caller.kwargs)])
        names = [name for name in given if name not in self._holders and self._values[name].places]
        if len(names) > 1 and not self._anywhere.isdisjoint(names):
            return False
        operands = [self._values[name] for name in names]
        buffers = [each for value in operands for each in {p.buffer for p in value.places}]
        if len({self._families[each] for each in buffers if each in self._families}) > 1:
            return False
        return len(set(buffers)) == len(buffers) and not any(value.many for value in operands)


class _Outside:
    """The nodes of a body that use or change memory that the body did not make."""

    def __init__(self, nodes: Records) -> None:
        self.nodes = nodes
        effects = effects_in(nodes)
        values = values_of(nodes, effects)
        opaque = [node.name for node in nodes if effects[node.name].opaque]
        inputs = [node.name for node in nodes if node.kind == "placeholder"]
        outside = {
            place.buffer for place in places_of([*inputs, *_attributes(nodes), *opaque], values)
        }

        def is_outside(names: Iterator[str] | Sequence[str]) -> bool:
            return any(place.buffer in outside for place in places_of(names, values))

        self.writers = set(opaque)
        for node in nodes:
            own = effects[node.name]
            written = refs([parameter.of(node) for parameter in (*own.writes, *own.reshapes)])
            if is_outside(node.inputs if own.wait else written):
                self.writers.add(node.name)
        self.users = self.writers | {n.name for n in nodes if n.state or is_outside(n.inputs)}


def _writers_above(nodes: Records, users: set[str], writers: set[str]) -> dict[str, int]:
    counts, above = {}, 0
    for node in nodes:
        if node.name in users:
            counts[node.name] = above
            above += node.name in writers
    return counts
