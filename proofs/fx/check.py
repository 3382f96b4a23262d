"""Checks FX graphs, live or saved, by reading each as a rank program."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from torch.fx import GraphModule

from schedproof.proofs.blame import wants_blame
from schedproof.proofs.fx.comparison import Comparison
from schedproof.proofs.fx.readings import Graphs, weighed, with_memory_readings
from schedproof.proofs.ranks.transports import check_transport, chosen
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.fx.alike import DistinctGraph, DistinctGraphs
from schedproof.specs.fx.groups import recorded_groups
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.memory import Storages
from schedproof.specs.fx.sizes import Sizes
from schedproof.specs.io.collector import without_gc
from schedproof.specs.plan import Plan
from schedproof.specs.ranks.groups import Groups, check_groups
from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.memory import check_growth
from schedproof.specs.ranks.transports import GLOO
from schedproof.specs.report import Report

if TYPE_CHECKING:  # Reading archives imports Dynamo, which takes a second.
    from schedproof.specs.fx.exported import ExportedGraph

_Graph = TypeVar("_Graph", GraphModule, "ExportedGraph")


@without_gc()
def check_graphs(
    graphs: Sequence[_Graph],
    against: Sequence[_Graph] | None,
    settings: Settings,
    *,
    groups: Groups | None = None,
    max_memory_growth: float | None = None,
    same_nodes: bool = True,
    transport: str = "auto",
) -> Report:
    """The index in each list is the rank. A list of one is a rank whose peers are unseen.

    Without `same_nodes`, the pass may have added and removed nodes.
    """
    check_transport(transport)
    if not isinstance(same_nodes, bool):
        raise InputError(f"same_nodes must be True or False, not {same_nodes!r}")
    if max_memory_growth is not None:
        check_growth(max_memory_growth)
        if against is None:
            raise InputError("max_memory_growth needs a baseline for each rank: pass against=")
    settings.progress("reading the graphs")
    if groups is None:
        groups = _recorded_groups(graphs, against)
    reader = _Reader(values=against is not None)
    new = list(map(reader.graph, graphs))
    old = None if against is None else list(map(reader.graph, against))
    ours, theirs = (
        [reader.sized(graph) for graph in side or ()] if max_memory_growth is not None else []
        for side in (graphs, against)
    )

    def check(read: Graphs, settings: Settings) -> Report:
        comparison = Comparison(reader.distinct, settings, transport)
        if same_nodes or old is None:
            report = comparison.reorder(read, old, groups)
            if old and wants_blame(report, settings):
                from schedproof.proofs.fx.blame import with_node_blame

                copies = Comparison(reader.distinct, settings.for_copies(), transport)
                report = with_node_blame(report, read, old, partial(copies.reorder, groups=groups))
        else:
            report = comparison.rewrite(read, old, groups)
        if max_memory_growth is None:
            return report
        sized = [(graph, sizes) for graph, (_, sizes) in zip(read, ours, strict=True)]
        if same_nodes:
            return with_memory_readings(report, sized, theirs, max_memory_growth)
        after, before = ([graph.sized(sizes) for graph, sizes in side] for side in (sized, theirs))
        return weighed(report, after, before, max_memory_growth)

    report = check(new, settings)
    if not report.findings or settings.verdicts_only:
        return report
    from schedproof.proofs.hints.graphs import with_graph_edits

    return with_graph_edits(report, new, lambda copy: check(copy, settings.for_copies()))


def graphs_plan(
    graphs: Sequence[_Graph], *, groups: Groups | None = None, transport: str = "auto"
) -> Plan:
    """The plan that a picture shows."""
    if groups is None:
        groups = _recorded_groups(graphs, None)
    else:
        check_groups(groups, len(graphs))
    programs = [read.program for read in map(_Reader(values=False).graph, graphs)]
    rules = next(iter(chosen(transport, programs, None)), GLOO)
    return lower(programs, groups=groups, transport=rules)[0].plan


def _recorded_groups(graphs: Sequence[_Graph], against: Sequence[_Graph] | None) -> Groups | None:
    if not all(isinstance(graph, GraphModule) for graph in graphs):
        return None  # An archive keeps no record of its groups.
    return recorded_groups(cast(Any, graphs), cast(Any, against))


class _Reader:
    def __init__(self, *, values: bool) -> None:
        """`values` is for graphs that are compared."""
        self._values = values
        self.distinct = DistinctGraphs()
        self._read: dict[int, DistinctGraph] = {}

    def graph(self, graph: GraphModule | ExportedGraph) -> DistinctGraph:
        if id(graph) not in self._read:
            records = (
                read_graph(graph, values=self._values)
                if isinstance(graph, GraphModule)
                else graph.records
            )
            self._read[id(graph)] = self.distinct.find(records)
        return self._read[id(graph)]

    def sized(self, graph: GraphModule | ExportedGraph) -> tuple[DistinctGraph, Storages]:
        read = self.graph(graph)
        if isinstance(graph, GraphModule):
            return read, Sizes(graph, read.footprints)
        return read, graph.sizes
