"""What a node does to its arguments: as declared, from its callee, or the conservative guess."""

from schedproof.specs.fx.callees import of_callee, of_method, of_module
from schedproof.specs.fx.declared import declared
from schedproof.specs.fx.effects import INERT, OPAQUE, Effects
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.fx.subgraphs import HIGHER_ORDER, of_higher_order


def effects_of(node: NodeRecord) -> Effects:
    if node.kind == "call_method":
        return of_method(node)
    if node.kind == "call_module":
        return of_module(node)
    if node.kind != "call_function":
        return INERT
    if effects := declared(node.target):
        return effects
    if node.target.startswith(HIGHER_ORDER):
        return of_higher_order(node, effects_of)
    effects = of_callee(node)
    # A function of no tensor is there for what it does to the process.
    return OPAQUE._replace(barrier=True) if effects is OPAQUE and not node.inputs else effects
