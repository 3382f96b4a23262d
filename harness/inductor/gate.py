"""Checks each of Inductor's graph passes that touches communication, as a rewrite."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

from torch import fx
from torch._inductor.pattern_matcher import stable_topological_sort

from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.settings import Settings
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.specs.report import NotProvedError, Report, Verdict

_Result = TypeVar("_Result")
_OPEN: ContextVar["PassGate | None"] = ContextVar("gate", default=None)


class PassGate:
    """Compares the graph at the start and at the end of each pass with the last one that it saw.

    So a change that no named pass made, such as the sort after bucketing, is checked as well.
    """

    def __init__(self, module: fx.GraphModule, settings: Settings, transport: str) -> None:
        self.module, self._settings, self._transport = module, settings, transport
        #: One for each pass that touched communication.
        self.reports: list[Report] = []
        self._latest = ""
        self.accept()

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = _OPEN.set(self)
        try:
            yield
            self._check(f"Inductor's step after {self._latest}")
        finally:
            _OPEN.reset(token)

    def run(self, name: str, some_pass: Callable[[], _Result]) -> _Result:
        since = f"between {self._latest} and" if self._latest else "before"
        self._check(f"Inductor's step {since} {name}")
        result = some_pass()
        self._check(f"Inductor's pass {name}")
        self._latest = name
        return result

    def accept(self) -> None:
        """Takes the graph as it stands for the next baseline."""
        self._calls = _calls(self.module.graph)
        self._baseline = snapshot_graph(self.module)
        # Some passes leave a node above its input, and Inductor then sorts the graph just so.
        with suppress(AssertionError):  # There is a cycle, which the check shows too.
            stable_topological_sort(self._baseline.graph)
        self._communicating = _communicating(self._baseline)

    def _check(self, culprit: str) -> None:
        if _calls(self.module.graph) == self._calls:
            return
        before, communicating = self._baseline, self._communicating
        self.accept()
        after = self._baseline
        kept = {node.name for node in before.graph.nodes} & {n.name for n in after.graph.nodes}
        if _outline(before, communicating, kept) == _outline(after, self._communicating, kept):
            return
        report = self._report(after, before)
        if report.verdict is Verdict.REFUTED:
            if (given := self._report(before, None)).verdict is Verdict.REFUTED:
                raise NotProvedError(given, f"the input of {culprit} is not proved")
            raise NotProvedError(report, f"the output of {culprit} is not proved")
        self.reports.append(replace(report, source=culprit))

    def _report(self, graph: fx.GraphModule, baseline: fx.GraphModule | None) -> Report:
        against = None if baseline is None else [baseline]
        return check_graphs(
            [graph], against, self._settings, same_nodes=not against, transport=self._transport
        )


def gated(graph: fx.Graph, name: str, some_pass: Callable[[], _Result]) -> _Result:
    """Runs a pass, through the gate if one is watching `graph`."""
    gate = _OPEN.get()
    if gate is None or gate.module.graph is not graph:
        return some_pass()
    return gate.run(name, some_pass)


def _calls(graph: fx.Graph) -> list[tuple[Any, ...]]:
    return [(node.name, node.target, repr(node.args), repr(node.kwargs)) for node in graph.nodes]


def _communicating(module: fx.GraphModule) -> set[str]:
    """The names of the launches and the waits, and of the nodes that may hide one."""
    return {
        footprint.node.name
        for footprint in footprints(read_graph(module, values=False))
        if footprint.effects.launch is not None
        or footprint.effects.wait
        or footprint.effects.unmodelled
    }


def _outline(module: fx.GraphModule, communicating: set[str], kept: set[str]) -> object:
    """The calls that communicate, and where each of the `kept` nodes stands towards them.

    A pass that leaves this alone, as one that fuses arithmetic does, is not checked.
    """
    calls, others = [], {}
    for node, call in zip(module.graph.nodes, _calls(module.graph), strict=True):
        if node.name in communicating:
            calls.append(call)
        elif node.name in kept:
            used = [each.name for each in node.all_input_nodes if each.name in communicating]
            others[node.name] = len(calls), used
    return calls, others
