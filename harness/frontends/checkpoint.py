"""A graph as it stands, so that a pass's edits can be undone in place."""

import copy

from torch import fx

from schedproof.specs.fx.attributes import attribute


class Checkpoint:
    """Keeps the `Graph` and every node that survives, since Inductor holds on to them."""

    def __init__(self, module: fx.GraphModule) -> None:
        self._module, self._graph = module, module.graph
        self._nodes = {
            node: (node.op, node.target, node.name, node.args, node.kwargs, copy.copy(node.meta))
            for node in module.graph.nodes
        }
        held = (node for node in self._nodes if node.op in ("get_attr", "call_module"))
        self._attributes = {str(node.target): attribute(module, node) for node in held}
        bodies = {each for each in self._attributes.values() if isinstance(each, fx.GraphModule)}
        self._bodies = list(map(Checkpoint, bodies))

    def restore(self) -> None:
        for body in self._bodies:
            body.restore()
        graph, alive = self._graph, dict.fromkeys(self._graph.nodes)
        for node in alive:
            node.args, node.kwargs = (), {}
        for node in alive.keys() - self._nodes.keys():
            graph.erase_node(node)
        end = graph._root
        revived = {}
        for node, (op, target, name, *_) in self._nodes.items():
            with graph.inserting_before(end):
                twin = revived[node] = node if node in alive else graph.create_node(op, target)
            twin.op, twin.target, twin.name, twin.type = op, target, name, node.type
            end.prepend(twin)
        for node, (*_, args, kwargs, meta) in self._nodes.items():
            twin = revived[node]
            twin.args, twin.kwargs = fx.map_arg((args, kwargs), lambda n: revived.get(n, n))
            twin.meta = meta
        for target, value in self._attributes.items():
            fx.graph_module._assign_attr(value, self._module, target)
        self._module.graph = graph  # which also recompiles
