"""Sinks each wait to its first dependent, so that the nodes between run beside the transfer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import fx

from schedproof.core.overlap.graph_pass import GraphPass, PassConfig
from schedproof.core.overlap.index_maps import sunk_position
from schedproof.specs.columns import Mode
from schedproof.specs.fx.footprints import Access, footprints
from schedproof.specs.fx.live import read_graph


class AutoOverlapPass(GraphPass):
    """Only waits move, and only down, so ranks that run this pass apart cannot diverge."""

    name = "auto_overlap"
    _order: "_Order | None" = None

    def run(
        self, graph_module: fx.GraphModule, pass_config: PassConfig, **kwargs: Any
    ) -> fx.GraphModule:
        if not pass_config.enable_overlap:
            return graph_module
        self._order = _Order(graph_module)
        try:
            for wait in self._find_wait_nodes(graph_module.graph):
                self._move_wait_later(graph_module, wait)
        finally:
            self._order = None
        graph_module.recompile()
        return graph_module

    def _find_wait_nodes(self, graph: fx.Graph) -> list[fx.Node]:
        calls = (node for node in graph.nodes if node.op == "call_function")
        return [node for node in calls if "wait_tensor" in str(node.target)]

    def _move_wait_later(self, graph_module: fx.GraphModule, wait_node: fx.Node) -> fx.GraphModule:
        order = self._order
        if order is None or wait_node not in order.index:
            order = _Order(graph_module)
        order.sink(wait_node)
        return graph_module


class _Order:
    """A graph's footprints, and where each node stands now. Nodes are numbered as first found."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.nodes: list[fx.Node] = list(module.graph.nodes)
        self.index = {node: index for index, node in enumerate(self.nodes)}
        self.positions = np.arange(len(self.nodes))
        self.footprints = footprints(read_graph(module, values=False))
        self.outputs = [index for index, node in enumerate(self.nodes) if node.op == "output"]
        self.touching: dict[str, list[tuple[int, Access]]] = defaultdict(list)
        self.launches: dict[str, list[int]] = defaultdict(list)
        for index, footprint in enumerate(self.footprints):
            for access in (*footprint.accesses, *footprint.transfer):
                self.touching[access[0]].append((index, access))
            if footprint.effects.launch is not None:
                for storage in footprint.storages:
                    self.launches[storage].append(index)

    def sink(self, node: fx.Node) -> None:
        index = self.index[node]
        old = int(self.positions[index])
        below = [other for other in self._dependents(index) if self.positions[other] > old]
        if below:
            first = min(below, key=self.positions.__getitem__)
            self.positions = sunk_position(self.positions, old, int(self.positions[first]) - 1)
            [follower] = np.flatnonzero(self.positions == self.positions[index] + 1)
            self.nodes[follower].prepend(node)

    def _dependents(self, index: int) -> Iterator[int]:
        """The nodes that a wait may not pass: its users, and all that its transfers would race."""
        yield from self.outputs
        yield from (self.index[user] for user in self.nodes[index].users)
        footprint = self.footprints[index]
        guarded = list(footprint.accesses)
        for storage in footprint.storages:
            for launch in self.launches[storage]:
                # Below a later launch into its storage, it would wait for that one too.
                yield launch
                if self.positions[launch] < self.positions[index]:
                    guarded += self.footprints[launch].transfer
        for buffer, start, stop, mode in guarded:
            for other, (_, low, high, other_mode) in self.touching[buffer]:
                if Mode.WRITE in (mode, other_mode) and max(start, low) < min(stop, high):
                    yield other
