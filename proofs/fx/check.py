"""Checks FX graphs, live or saved, by reading each as a rank program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from torch.fx import GraphModule

from schedproof.proofs.ranks.check import check_programs
from schedproof.proofs.ranks.memory import with_memory_claim
from schedproof.proofs.ranks.rewrite import check_rewrite
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import withdraw
from schedproof.specs.errors import InputError
from schedproof.specs.fx.alike import DistinctGraph, DistinctGraphs
from schedproof.specs.fx.changes import changed_nodes, share_a_call
from schedproof.specs.fx.groups import recorded_groups
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.sizes import Sizes
from schedproof.specs.io.collector import without_gc
from schedproof.specs.plan import Plan
from schedproof.specs.ranks.groups import Groups, check_groups
from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.memory import check_growth
from schedproof.specs.ranks.program import Program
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
) -> Report:
    """The index in each list is the rank. A list of one is a rank whose peers are unseen."""
    if max_memory_growth is not None:
        check_growth(max_memory_growth)
        if against is None:
            raise InputError("max_memory_growth needs a baseline for each rank: pass against=")
    settings.progress("reading the graphs")
    if groups is None:
        groups = _recorded_groups(graphs, against)
    reader = _Reader(values=against is not None, sized=max_memory_growth is not None)
    new = list(map(reader.program, graphs))
    old = None if against is None else list(map(reader.program, against))
    report = check_programs(new, old, settings, groups=groups)
    if old is None or max_memory_growth is None:
        return report
    return with_memory_claim(report, new, old, max_memory_growth)


def check_rewritten_graph(
    graph: GraphModule,
    against: GraphModule,
    settings: Settings,
    *,
    max_memory_growth: float | None = None,
) -> Report:
    """One rank after a pass that may add and remove nodes."""
    reader = _Reader(values=True, sized=max_memory_growth is not None)
    now, then = reader.graph(graph).records, reader.graph(against).records
    new, old = reader.program(graph), reader.program(against)
    report = check_rewrite(new, old, settings, changed=changed_nodes(now, then))
    if not share_a_call(now, then):
        report = withdraw(report, ["dependencies"], "the graphs share no operator node by name")
    if max_memory_growth is None:
        return report
    return with_memory_claim(report, [new], [old], max_memory_growth)


def graphs_plan(graphs: Sequence[_Graph], *, groups: Groups | None = None) -> Plan:
    """The plan that a picture shows."""
    if groups is None:
        groups = _recorded_groups(graphs, None)
    else:
        check_groups(groups, len(graphs))
    programs = list(map(_Reader(values=False, sized=False).program, graphs))
    return lower(programs, groups=groups)[0].plan


def _recorded_groups(graphs: Sequence[_Graph], against: Sequence[_Graph] | None) -> Groups | None:
    if not all(isinstance(graph, GraphModule) for graph in graphs):
        return None  # An archive keeps no record of its groups.
    return recorded_groups(cast(Any, graphs), cast(Any, against))


class _Reader:
    def __init__(self, *, values: bool, sized: bool) -> None:
        """`values` is for graphs that are compared, and `sized` for the claim on memory."""
        self._values, self._sized = values, sized
        self._distinct = DistinctGraphs()
        self._read: dict[int, DistinctGraph] = {}

    def graph(self, graph: GraphModule | ExportedGraph) -> DistinctGraph:
        if id(graph) not in self._read:
            records = (
                read_graph(graph, values=self._values)
                if isinstance(graph, GraphModule)
                else graph.records
            )
            self._read[id(graph)] = self._distinct.find(records)
        return self._read[id(graph)]

    def program(self, graph: GraphModule | ExportedGraph) -> Program:
        distinct = self.graph(graph)
        if not self._sized:
            return distinct.program
        if isinstance(graph, GraphModule):
            return distinct.sized(Sizes(graph, distinct.footprints))
        return distinct.sized(graph.sizes)
