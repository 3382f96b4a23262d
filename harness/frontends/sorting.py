"""Puts the nodes that a pass has added where they can run."""

from contextlib import suppress

from torch import fx


def sort_added_nodes(module: fx.GraphModule, before: fx.GraphModule) -> bool:
    """Inductor's bucketing leaves that to a later sort. Returns whether this has sorted the graph.

    An old node above an old node that it takes is a fault of the pass, which the check is to show.
    """
    places = {node: place for place, node in enumerate(module.graph.nodes)}
    backward = [
        {node.name, source.name}
        for node, place in places.items()
        for source in node.all_input_nodes
        if places.get(source, -1) > place
    ]
    old = {node.name for node in before.graph.nodes}
    if not backward or any(edge <= old for edge in backward):
        return False
    from torch._inductor.pattern_matcher import stable_topological_sort

    with suppress(AssertionError):  # There is a cycle, which the check shows too.
        stable_topological_sort(module.graph)
        module.recompile()
        return True
    return False
