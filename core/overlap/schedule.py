"""The overlap pass: launches early, waits late, and independent work between."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import fx

from schedproof.core.overlap.dependencies import predecessors
from schedproof.core.overlap.gain import Gain, restraints, simulated
from schedproof.core.overlap.graph_pass import GraphPass, PassConfig
from schedproof.core.overlap.hold_ups import HoldUp, broken_doubts, unmodelled
from schedproof.core.overlap.index_maps import sunk_position
from schedproof.core.overlap.list_scheduler import deadlines, list_schedule
from schedproof.core.overlap.sinking import sink_waits
from schedproof.core.overlap.step import Step
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.ranks.memory import budget

#: One schedule is tried for each: see `list_schedule`.
_OVERRUNS = (1.0, 0.5)


class AutoOverlapPass(GraphPass):
    """Launches keep their order and no wait rises above one, so ranks cannot diverge."""

    name = "auto_overlap"
    #: What cost overlap in its latest run, and what to do about it.
    held_back: Sequence[HoldUp] = ()
    #: What its latest run gained. None if it found no communication, or could model none.
    gain: Gain | None = None

    def run(
        self, graph_module: fx.GraphModule, pass_config: PassConfig, **kwargs: Any
    ) -> fx.GraphModule:
        self.held_back, self.gain = (), None
        if pass_config.enable_overlap:
            self.reorder(graph_module, pass_config)
            graph_module.recompile()
        return graph_module

    def reorder(self, graph_module: fx.GraphModule, pass_config: PassConfig) -> None:
        """`run` without the `recompile()`. If it raises, the graph is as it was."""
        # Upstream's config has only `enable_overlap`.
        config = PassConfig(
            pass_config.enable_overlap,
            getattr(pass_config, "cost", PassConfig.cost),
            getattr(pass_config, "max_memory_growth", PassConfig.max_memory_growth),
        )
        self.held_back, self.gain = (), None
        if not config.enable_overlap:
            return
        step = Step(graph_module, config.cost)
        if stoppers := unmodelled(step.footprints):
            self.held_back = tuple(stoppers)
        elif step.transfers or step.awaited:
            order = best_order(step, config.max_memory_growth)
            self.held_back = _hold_ups(step, order, config.max_memory_growth)
            self.gain = _gain(step, order, config, self.held_back)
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


def best_order(step: Step, max_memory_growth: float | None) -> list[int]:
    """The quickest of a few list schedules and the input's order, so never slower than that."""
    given = list(range(len(step.nodes)))
    limit = None if max_memory_growth is None else budget(step.peak(given), max_memory_growth)
    due = deadlines(step)
    orders = [list_schedule(step, due, limit, overrun=overrun) for overrun in _OVERRUNS]
    return sink_waits(step, min([*orders, given], key=step.time), limit)


def _gain(
    step: Step, order: Sequence[int], config: PassConfig, held_back: tuple[HoldUp, ...]
) -> Gain:
    before, after, growth = simulated(step), simulated(step, order), config.max_memory_growth
    return Gain(
        before=before,
        after=after,
        unit="us" if config.cost is None else "",
        held_back=held_back,
        restraints=restraints(step, after, None if growth is None else budget(before.peak, growth)),
    )


def _hold_ups(step: Step, order: Sequence[int], growth: float | None) -> tuple[HoldUp, ...]:
    if (sure := step.without_doubts()) is None:
        return ()
    unsafe = best_order(sure, growth)
    # The same times, added in another order, differ in their last bits.
    if step.time(unsafe) >= step.time(order) * (1 - 1e-9):
        return ()
    return tuple(broken_doubts(step, sure, unsafe))


def _arrange(nodes: Sequence[fx.Node], order: Sequence[int]) -> None:
    """Relinks the graph. The last node of `order` is the output, which stays."""
    output = nodes[order[-1]]
    for index in order[:-1]:
        output.prepend(nodes[index])
