"""Checks graphs that have been read, under each reading, and each of their bodies likewise."""

from schedproof.proofs.fx.bodies import with_bodies
from schedproof.proofs.fx.readings import Graphs, check_readings
from schedproof.proofs.fx.shared_nodes import with_shared_nodes
from schedproof.proofs.ranks.check import check_programs
from schedproof.proofs.ranks.rewrite import check_rewrite
from schedproof.proofs.settings import Settings
from schedproof.proofs.values.check import with_same_values
from schedproof.specs.fx.alike import DistinctGraph, DistinctGraphs
from schedproof.specs.fx.bodies import Body
from schedproof.specs.fx.readings import with_bodies_of, with_sharing
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.report import Report


class Comparison:
    """In its methods, `apart` is false for a body whose inputs may share more than it shows."""

    def __init__(self, distinct: DistinctGraphs, settings: Settings, transport: str) -> None:
        self._distinct, self._settings, self._transport = distinct, settings, transport

    def reorder(
        self, graphs: Graphs, against: Graphs | None, groups: Groups | None, *, apart: bool = True
    ) -> Report:
        def check(new: Graphs, old: Graphs | None) -> Report:
            return check_programs(
                [graph.program for graph in new],
                None if old is None else [graph.program for graph in old],
                self._settings,
                groups=groups,
                transport=self._transport,
            )

        if against is None:
            report = check(graphs, None)
        else:
            report = check_readings(graphs, against, self._distinct, check)
        return with_bodies(report, graphs, against, self._reordered_body, apart=apart)

    def rewrite(
        self, graphs: Graphs, against: Graphs, groups: Groups | None, *, body: Body | None = None
    ) -> Report:
        """After a pass that may add and remove nodes."""
        if len(graphs) != len(against):
            return self.reorder(graphs, against, groups)  # which says so
        pairs = list(zip(graphs, against, strict=True))
        read = {pair: self._rewritten(*pair) for pair in dict.fromkeys(pairs)}
        new, old = zip(*(read[pair] for pair in pairs), strict=True)
        after, before = ([graph.program for graph in side] for side in (new, old))
        settings, transport = self._settings, self._transport
        report = check_rewrite(after, before, settings, groups=groups, transport=transport)
        apart = body is None or body.apart
        # Each body is checked on its own, so here it stands for its baseline's.
        outer = {pair: with_bodies_of(n.records, o.records) for pair, (n, o) in read.items()}
        report = with_same_values(
            report,
            [outer[pair] for pair in pairs],
            [graph.records for graph in old],
            settings,
            groups,
            body=body is not None,
            apart=apart,
        )
        report = with_shared_nodes(report, new, old, settings, transport=transport)
        return with_bodies(report, graphs, against, self._rewritten_body, apart=apart)

    def _rewritten(
        self, new: DistinctGraph, old: DistinctGraph
    ) -> tuple[DistinctGraph, DistinctGraph]:
        """Both as they are compared."""
        now, then = with_sharing(new.records, old.records), with_sharing(old.records, new.records)
        return (
            new if now is new.records else self._distinct.find(now),
            old if then is old.records else self._distinct.find(then),
        )

    def _reordered_body(self, body: Body) -> Report:
        find = self._distinct.find
        against = None if body.baseline is None else [find(body.baseline)]
        return self.reorder([find(body.nodes)], against, None, apart=body.apart)

    def _rewritten_body(self, body: Body) -> Report:
        if body.baseline is None:
            return self._reordered_body(body)
        find = self._distinct.find
        return self.rewrite([find(body.nodes)], [find(body.baseline)], None, body=body)
