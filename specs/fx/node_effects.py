"""What a node does to its arguments: as declared, from its callee, or the conservative guess."""

from collections.abc import Sequence

from schedproof.specs.fx.aliases import in_data_order
from schedproof.specs.fx.callees import of_callee, of_method, of_module
from schedproof.specs.fx.declared import declared
from schedproof.specs.fx.effects import INERT, OPAQUE, Effects, Result
from schedproof.specs.fx.modes import SWITCHES, may_end_a_mode, may_switch
from schedproof.specs.fx.overrides import Rule
from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, TensorMeta
from schedproof.specs.fx.schemas import FIXED
from schedproof.specs.fx.subgraphs import HIGHER_ORDER, of_higher_order, of_unknown_caller

_RESHAPE = "torch.ops.aten.reshape.default"
_STOCK = "torch.ops._c10d_functional."


def effects_in(nodes: Sequence[NodeRecord]) -> dict[str, Effects]:
    """For each node of a graph, in the light of what its arguments are."""
    effects = {node.name: effects_of(node) for node in nodes}
    if any(_subclass(node.meta) for node in nodes):
        _doubt_subclasses(nodes, effects)
    _see_reshaped_results(nodes, effects)
    if opaque := [node for node in nodes if effects[node.name].opaque]:
        numbers = {node.name for node in nodes if _is_a_number(node, effects[node.name])}
        handles = {node.name for node in nodes if effects[node.name].barrier and node.meta is None}
        for node in opaque:
            if may_end_a_mode(node, numbers, handles):
                effects[node.name] = effects[node.name]._replace(barrier=True)
    return effects


def effects_of(node: NodeRecord) -> Effects:
    """From the node alone, whose arguments are taken to be plain tensors."""
    if node.kind == "call_method":
        effects = of_method(node)
    elif node.kind == "call_module":
        effects = of_unknown_caller([node.body], effects_of) if node.body else of_module(node)
    elif node.kind != "call_function":
        return INERT
    elif known := declared(node.target) or SWITCHES.get(node.target):
        return known
    elif node.target.startswith(HIGHER_ORDER):
        return of_higher_order(node, effects_of)
    else:
        effects = of_callee(node)
    return effects._replace(barrier=True) if effects.opaque and may_switch(node) else effects


def _see_reshaped_results(nodes: Sequence[NodeRecord], effects: dict[str, Effects]) -> None:
    """A stock collective returns a contiguous tensor, so a `reshape` of that reads nothing."""
    reshapes = [node for node in nodes if node.target == _RESHAPE and len(node.inputs) == 1]
    if not reshapes or any(each.reshapes or each.opaque for each in effects.values()):
        return
    dense = {n.name for n in nodes if effects[n.name].packs and n.target.startswith(_STOCK)}
    for node in reshapes:
        source = node.inputs[0]
        if source in dense and not (effects[source].declared or effects[node.name].declared):
            effects[node.name] = FIXED[Rule.VIEW]


def _is_a_number(node: NodeRecord, effects: Effects) -> bool:
    """Or a dtype, a device or the like."""
    return node.meta is SCALAR or (node.target == "builtins.getattr" and effects is INERT)


def _looks_at_a_size(node: NodeRecord, effects: Effects) -> bool:
    return effects == INERT and _is_a_number(node, effects)


def _subclass(meta: Meta) -> str:
    if isinstance(meta, TensorMeta):
        return meta.subclass
    return next(filter(None, map(_subclass, meta)), "") if isinstance(meta, tuple) else ""


def _doubt_subclasses(nodes: Sequence[NodeRecord], effects: dict[str, Effects]) -> None:
    """An operator on a subclass runs that class's code: on a DTensor, it may communicate."""
    classes: dict[str, str] = {}
    lists = {node.name for node in nodes if isinstance(node.meta, tuple)}
    for node in in_data_order(nodes):
        own = effects[node.name]
        given = next(filter(None, map(classes.get, own.touched(node))), "")
        classes[node.name] = given if node.meta is None else _subclass(node.meta)
        takes_an_item = own.result is Result.ITEM and not lists.isdisjoint(node.inputs[:1])
        if not given or node.kind == "output" or takes_an_item or _looks_at_a_size(node, own):
            continue
        if own.launch is not None and not own.declared:
            effects[node.name] = own._replace(unmodelled=True, subclass=given)
        elif not (own.opaque or own.declared or own.wait):
            effects[node.name] = OPAQUE._replace(subclass=given)
