"""What a proof about one graph takes for granted, because no graph can show it."""

from collections.abc import Iterable, Iterator, Sequence

from schedproof.specs.fx.autograd import starts_a_history
from schedproof.specs.fx.declared import declared
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.records import Constant, NodeRecord
from schedproof.specs.fx.subgraphs import HIGHER_ORDER
from schedproof.specs.plan.columns import Mode
from schedproof.specs.text.prose import listed

_AS_TRACED = (
    "values have their traced layouts and are tensors where nothing says otherwise, "
    "and inputs share memory only where meta['val'] shows it",
    "a tensor requires gradients, or is of a subclass, only if it was so when it was traced",
)


def assumptions_of(footprints: Sequence[Footprint]) -> Iterator[str]:
    yield from _AS_TRACED
    if _writes_a_source(footprints):
        yield (
            "inputs and attributes that were traced in different storages share no memory, as two "
            "from torch.from_numpy may; an archive shows none that its inputs share"
        )
    if opaque := _operators(each for each in footprints if each.effects.opaque):
        yield (
            f"{opaque} can reach no tensor but arguments and attributes, and any "
            "communication in there is matched across ranks"
        )
    if unswitching := _operators(
        each for each in footprints if each.effects.opaque and not each.effects.barrier
    ):
        yield f"modes such as autocast are the same after {unswitching} as before"
    if names := list(dict.fromkeys(_declared(each.node for each in footprints))):
        yield (
            f"all that {listed(names)} does is declared, and its results share memory with "
            "each other only where the trace shows it"
        )
    if any(each.node.layer for each in footprints):
        yield "modules stay in training or evaluation mode, and get no hooks"
    if any(
        starts_a_history(each.node, each.effects) or any(s.requires_grad for s in each.node.state)
        for each in footprints
    ):
        yield "a backward pass may add up a gradient in another order, and so round it otherwise"


def _operators(footprints: Iterator[Footprint]) -> str:
    names = dict.fromkeys(each.effects.callee(each.node) for each in footprints)
    return listed(list(names))


def _declared(nodes: Iterable[NodeRecord]) -> Iterator[str]:
    """The declared callees, also in bodies and as arguments."""
    for node in nodes:
        targets = [node.target] if node.kind == "call_function" else []
        if node.target.startswith(HIGHER_ORDER):
            targets += [each.text for each in node.args if isinstance(each, Constant)]
        yield from (target.removeprefix("torch.ops.") for target in targets if declared(target))
        yield from _declared(node.body)


def _writes_a_source(footprints: Sequence[Footprint]) -> bool:
    nodes = [each.node for each in footprints]
    sources = {node.name for node in nodes if node.kind in ("placeholder", "get_attr")}
    sources.update(held.name for node in nodes for held in node.state)
    # The tensors of a list are named `xs[0]`, `xs[1]` and so on.
    written = {
        place.buffer.partition("[")[0]
        for each in footprints
        for place, mode in (*each.accesses, *each.transfer)
        if mode != Mode.READ
    }
    return not sources.isdisjoint(written)
