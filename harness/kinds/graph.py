"""Live FX graphs, one for each rank."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from schedproof.kinds.kind import LoweredKind, ranks_of
from schedproof.kinds.options import Choice, Denial, Given, Option, Share
from schedproof.specs.advice import GRAPH_ADVICE

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from schedproof.proofs.settings import Settings
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report

#: For each rank, the members of each of its process groups.
GROUPS: Option[Sequence[Mapping[str, Sequence[int]]] | None] = Option("groups", None)
MAX_MEMORY_GROWTH = Share(
    "max_memory_growth",
    None,
    "How far a graph's peak memory may pass its baseline's, such as 0.05.",
    metavar="SHARE",
    needs_baseline=True,
)
SAME_NODES = Denial(
    "same_nodes",
    "rewritten",
    "A graph may have other nodes than its baseline, but must compute the same values.",
    needs_baseline=True,
)


def _transports() -> Sequence[str]:
    from schedproof.specs.ranks.transports import TRANSPORT_NAMES

    return TRANSPORT_NAMES


TRANSPORT = Choice(
    "transport",
    "auto",
    "Whose rules a graph's communication follows. The default, auto, goes by its tensors' device.",
    names=_transports,
)


class GraphKind(LoweredKind["list[GraphModule]"]):
    name = "graph"
    if_unknown = GRAPH_ADVICE
    objects = "a GraphModule or a list with one for each rank"
    options = (GROUPS, MAX_MEMORY_GROWTH, SAME_NODES, TRANSPORT)

    def recognise(self, value: object) -> list[GraphModule] | None:
        if "torch.fx" not in sys.modules:
            return None
        from torch.fx import GraphModule

        return ranks_of(value, GraphModule)

    def check(
        self,
        subject: list[GraphModule],
        against: list[GraphModule] | None,
        settings: Settings,
        given: Given,
    ) -> Report:
        from schedproof.proofs.fx.check import check_graphs

        return check_graphs(
            subject,
            against,
            settings,
            groups=GROUPS.of(given),
            max_memory_growth=MAX_MEMORY_GROWTH.of(given),
            same_nodes=SAME_NODES.of(given),
            transport=TRANSPORT.of(given),
        )

    def lower(self, schedule: list[GraphModule], given: Given) -> Plan:
        from schedproof.proofs.fx.check import graphs_plan

        return graphs_plan(schedule, groups=GROUPS.of(given), transport=TRANSPORT.of(given))

    def source_lines(self, schedule: list[GraphModule]) -> dict[str, str]:
        from schedproof.specs.fx.records import quoted_lines

        nodes = (node for module in schedule for node in module.graph.nodes)
        return quoted_lines(node.meta.get("stack_trace") for node in nodes)

    def copy(self, schedule: list[GraphModule]) -> list[GraphModule]:
        from schedproof.specs.fx.snapshot import snapshot_graph

        return [snapshot_graph(graph) for graph in schedule]
