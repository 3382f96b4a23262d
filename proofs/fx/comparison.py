"""Checks graphs that have been read, under each reading, and each of their bodies likewise."""

from schedproof.proofs.fx.bodies import with_bodies
from schedproof.proofs.fx.readings import Graphs, check_readings
from schedproof.proofs.ranks.check import check_programs
from schedproof.proofs.ranks.rewrite import check_rewrite
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import withdraw
from schedproof.specs.fx.alike import DistinctGraph, DistinctGraphs
from schedproof.specs.fx.bodies import Body
from schedproof.specs.fx.changes import changed_nodes, share_a_call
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

    def rewrite(self, new: DistinctGraph, old: DistinctGraph, *, apart: bool = True) -> Report:
        """One rank after a pass that may add and remove nodes."""
        now, then = with_sharing(new.records, old.records), with_sharing(old.records, new.records)
        changed = changed_nodes(with_bodies_of(now, then), then)
        after, before = (self._distinct.find(each).program for each in (now, then))
        report = check_rewrite(
            after, before, self._settings, changed=changed, transport=self._transport
        )
        if not share_a_call(new.records, old.records):
            report = withdraw(report, ["dependencies"], "the graphs share no operator node by name")
        return with_bodies(report, [new], [old], self._rewritten_body, apart=apart)

    def _reordered_body(self, body: Body) -> Report:
        find = self._distinct.find
        against = None if body.baseline is None else [find(body.baseline)]
        return self.reorder([find(body.nodes)], against, None, apart=body.apart)

    def _rewritten_body(self, body: Body) -> Report:
        if body.baseline is None:
            return self._reordered_body(body)
        find = self._distinct.find
        return self.rewrite(find(body.nodes), find(body.baseline), apart=body.apart)
