"""The overlap pass: launches early, waits late, and independent work between."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import fx

from schedproof.core.overlap.bucketing.apart import bucketed_apart
from schedproof.core.overlap.bucketing.coalescing import coalesce
from schedproof.core.overlap.bucketing.merging import Merged
from schedproof.core.overlap.bucketing.together import best_for_all
from schedproof.core.overlap.dependencies import predecessors
from schedproof.core.overlap.gain import Gain, restraints, simulated
from schedproof.core.overlap.graph_pass import GraphPass, PassConfig
from schedproof.core.overlap.hold_ups import HoldUp, broken_doubts, unmodelled
from schedproof.core.overlap.index_maps import sunk_position
from schedproof.core.overlap.list_scheduler import best_order
from schedproof.core.overlap.step import Step
from schedproof.specs.errors import InputError
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.io.collector import without_gc


class AutoOverlapPass(GraphPass):
    """Reorders a graph so that its collectives run while it computes."""

    name = "auto_overlap"
    #: What cost overlap in its latest run, and what to do about it.
    held_back: Sequence[HoldUp] = ()
    #: What its latest run gained. None if it found no communication, or could model none.
    gain: Gain | None = None
    #: After `run_ranks`, the gain of each rank. `gain` is then the slowest rank's.
    gains: Sequence[Gain | None] = ()

    def run(
        self, graph_module: fx.GraphModule, pass_config: PassConfig, **kwargs: Any
    ) -> fx.GraphModule:
        """Reorders one rank's graph in place, and returns it.

        Launches keep their order and no wait rises above one, so ranks cannot diverge.
        """
        self.held_back, self.gain = (), None
        if pass_config.enable_overlap:
            self.reorder(graph_module, pass_config)
            graph_module.recompile()
        return graph_module

    @without_gc()
    def reorder(self, graph_module: fx.GraphModule, pass_config: PassConfig) -> None:
        """`run` without the `recompile()`. If it raises, the graph is as it was."""
        config = PassConfig.of(pass_config)
        self.held_back, self.gain = (), None
        if not config.enable_overlap:
            return
        step = Step(graph_module, config.cost)
        merged, bucketing = bucketed_apart(step, config) if config.rewrites else (None, None)
        self._apply(step, merged, config)
        self.gain = self.gain and replace(self.gain, bucketing=bucketing)

    @without_gc()
    def run_ranks(
        self, graph_modules: Sequence[fx.GraphModule], pass_config: PassConfig
    ) -> list[fx.GraphModule]:
        """`run` for the graphs of all ranks. It may also reorder launches, on all ranks alike."""
        config, modules = PassConfig.of(pass_config), _distinct_graphs(graph_modules)
        self.held_back, self.gain, self.gains = (), None, (None,) * len(modules)
        if not config.enable_overlap:
            return modules
        steps = [Step(module, config.cost) for module in modules]
        gains, held_back = list[Gain | None](), list[HoldUp]()
        for module, step, merged in zip(modules, steps, best_for_all(steps, config), strict=True):
            self._apply(step, merged, config, launches_fixed=False)
            module.recompile()
            gains.append(self.gain)
            held_back += self.held_back
        self.gains, self.held_back = tuple(gains), tuple(dict.fromkeys(held_back))
        self.gain = max(filter(None, gains), key=lambda gain: gain.after.step, default=None)
        return modules

    def _apply(
        self, step: Step, merged: Merged | None, config: PassConfig, *, launches_fixed: bool = True
    ) -> None:
        self.held_back, self.gain = tuple(unmodelled(step.footprints)), None
        if self.held_back or not (step.transfers or step.awaited):
            return
        limit, final = step.limit(config.max_memory_growth), merged.step if merged else step
        order = best_order(final, limit)
        self.held_back = _hold_ups(step, None if merged else order, limit)
        after = simulated(final, order)
        self.gain = Gain(
            before=simulated(step),
            after=after,
            unit="us" if config.cost is None else "",
            held_back=self.held_back,
            restraints=restraints(final, after, limit, launches_fixed=launches_fixed),
        )
        if merged:
            _arrange(step.nodes, [index for each in order for index in merged.parts[each]])
            buckets = {min(bucket.members): bucket.members for bucket in merged.buckets}
            # From the last, so that each still takes nodes whose values `step` knows.
            for each in reversed(order):
                if members := buckets.get(merged.parts[each][0]):
                    coalesce(step, members)
        else:
            _arrange(step.nodes, order)

    def _find_wait_nodes(self, graph: fx.Graph) -> list[fx.Node]:
        calls = (node for node in graph.nodes if node.op == "call_function")
        return [node for node in calls if "wait_tensor" in str(node.target)]

    def _move_wait_later(self, graph_module: fx.GraphModule, wait_node: fx.Node) -> fx.GraphModule:
        """Sinks one wait to the first node that must follow it, whatever memory that takes."""
        nodes = list(graph_module.graph.nodes)
        effects = footprints(read_graph(graph_module, values=False))
        if unmodelled(effects):
            return graph_module
        above, old = predecessors(effects, awaited_launches(effects)), nodes.index(wait_node)
        first = next(index for index, before in enumerate(above) if old in before)
        positions = sunk_position(np.arange(len(nodes)), old, first - 1)
        _arrange(nodes, np.argsort(positions).tolist())
        return graph_module


def _distinct_graphs(graph_modules: Sequence[fx.GraphModule]) -> list[fx.GraphModule]:
    if not isinstance(graph_modules, list | tuple) or not all(
        isinstance(each, fx.GraphModule) for each in graph_modules
    ):
        raise InputError("run_ranks takes a list with one GraphModule for each rank")
    if len({each.graph for each in graph_modules}) < len(graph_modules):
        raise InputError("two ranks share one graph; give each its own, as snapshot() makes them")
    return list(graph_modules)


def _hold_ups(step: Step, order: Sequence[int] | None, limit: int | None) -> tuple[HoldUp, ...]:
    """`order` is the best order of `step`, if that has been found."""
    if (sure := step.without_doubts()) is None:
        return ()
    order, unsafe = order or best_order(step, limit), best_order(sure, limit)
    # The same times, added in another order, differ in their last bits.
    if step.time(unsafe) >= step.time(order) * (1 - 1e-9):
        return ()
    return tuple(broken_doubts(step, sure, unsafe))


def _arrange(nodes: Sequence[fx.Node], order: Sequence[int]) -> None:
    """Relinks the graph. The last node of `order` is the output, which stays."""
    output = nodes[order[-1]]
    for index in order[:-1]:
        output.prepend(nodes[index])
