"""How graphs of the same nodes differ: in order.

What a wait finds, and which launches meet, follow from that order. So a copy is made of the nodes
and lowered anew, and never of the plan.
"""

from collections.abc import Callable, Sequence

from schedproof.proofs.blame.delta import Alterations, Delta
from schedproof.proofs.blame.order import QueueOrder
from schedproof.proofs.blame.search import with_blame
from schedproof.proofs.copies import TASKS_PER_NODE
from schedproof.proofs.fx.readings import Graphs
from schedproof.specs.blame import Alteration
from schedproof.specs.fx.alike import DistinctGraphs
from schedproof.specs.fx.records import NodeRecord, by_node
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.program import TRANSFER
from schedproof.specs.report import Report

_Check = Callable[[Graphs, Graphs | None], Report]


def with_node_blame(report: Report, graphs: Graphs, against: Graphs, check: _Check) -> Report:
    tasks = TASKS_PER_NODE * sum(len(graph.records) for graph in graphs)
    return with_blame(report, lambda: _NodeDelta(graphs, against, check), tasks)


class _NodeDelta(Delta):
    """Ranks that all ran one graph through one pass are edited together, as that pass would be."""

    def __init__(self, graphs: Graphs, against: Graphs, check: _Check) -> None:
        self._against, self._check = against, check
        self._prefixes = [prefix(rank, len(graphs)) for rank in range(len(graphs))]
        self._together = len(graphs) > 1 and len(set(zip(graphs, against, strict=True))) == 1
        edited = [""] if self._together else self._prefixes
        self.scope = ", on every rank" if self._together else ""
        self._nodes, before = (
            {rank: _nodes(graph.records, rank) for rank, graph in zip(edited, side, strict=False)}
            for side in (graphs, against)
        )
        self.order = QueueOrder(
            {rank: list(nodes) for rank, nodes in self._nodes.items()},
            {rank: list(nodes) for rank, nodes in before.items()},
        )

    def name_of(self, task: str) -> str:
        name = task.removesuffix(TRANSFER)
        return name.partition(":")[2] if self._together else name

    def tasks_of(self, name: str) -> list[str]:
        return [rank + name for rank in self._prefixes] if self._together else [name]

    def differences(self) -> list[Alteration]:
        return list(self.order.moves())

    def check_baseline(self) -> Report:
        return self._check(self._against, None)

    def check(self, undone: Alterations) -> Report:
        distinct = DistinctGraphs()
        graphs = [
            distinct.find([record for name in names for record in self._nodes[rank][name]])
            for rank, names in self.order.undone(undone).items()
        ]
        return self._check(graphs * len(self._against) if self._together else graphs, self._against)


def _nodes(records: Sequence[NodeRecord], rank: str) -> dict[str, list[NodeRecord]]:
    return {rank + name: steps for name, steps in by_node(records).items()}
