"""Wraps anyone's FX pass, so that only a proved output leaves it."""

import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from torch import fx

from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.gain import hold_up_notes
from schedproof.frontends.checkpoint import Checkpoint
from schedproof.frontends.hooks import checked_uuid, hook_classes, is_called_as_a_hook
from schedproof.frontends.sorting import sort_added_nodes
from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.passing import passes
from schedproof.proofs.ranks.transports import check_transport
from schedproof.proofs.settings import Engine, Settings
from schedproof.specs.advice import CHECKED, GRAPH_ADVICE, advised
from schedproof.specs.errors import InputError
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.specs.ranks.memory import check_growth
from schedproof.specs.ranks.transports import TransportName
from schedproof.specs.report import NotProvedError, Report, Verdict

_CONFIGS = ("pass_config", "parallel_config")
_SORTED = "the pass left a node above one that it takes, so the graph was sorted before the check"


def checked(
    some_pass: Any,
    *,
    same_nodes: bool = True,
    engine: Engine = "auto",
    timeout: float | None = None,
    max_memory_growth: float | None = None,
    strict: bool = False,
    transport: TransportName = "auto",
) -> "CheckedPass":
    """Wraps a graph pass, so that each of its outputs is verified against its input.

    `some_pass` is a function of a `GraphModule` or a `Graph`, or has a `GraphPass`'s `run`. If its
    output is not proved, the graph is restored and `NotProvedError` is raised.

    With `same_nodes=False`, the pass may add and remove nodes. If it is then only unknown whether
    the graph computes the same values, the output passes with a warning. With `strict`, no warning
    passes.
    """
    if isinstance(some_pass, type):
        some_pass = some_pass()
    if not callable(getattr(some_pass, "run", some_pass)):
        raise InputError(f"checked needs a function or a GraphPass, not {some_pass!r}")
    gate = _Gate(bool(same_nodes), engine, timeout, max_memory_growth, strict, transport)
    return _wrapped(some_pass, gate)


@dataclass(frozen=True)
class _Gate:
    """The options of `checked`."""

    same_nodes: bool
    engine: Engine
    timeout: float | None
    max_memory_growth: float | None
    strict: bool
    transport: TransportName

    def __post_init__(self) -> None:
        Settings(engine=self.engine, timeout=self.timeout)
        check_transport(self.transport)
        if self.max_memory_growth is not None:
            check_growth(self.max_memory_growth)

    def check(self, after: fx.GraphModule, before: fx.GraphModule, *, rewritten: bool) -> Report:
        report = check_graphs(
            [after],
            [before],
            Settings(engine=self.engine, timeout=self.timeout),
            max_memory_growth=self.max_memory_growth,
            same_nodes=not rewritten,
            transport=self.transport,
        )
        return advised(report, CHECKED, GRAPH_ADVICE)

    def excuses(self, report: Report) -> bool:
        """Whether `same-values` alone is unknown, and its user has agreed to that."""
        unproved = [(c.claim, c.verdict) for c in report.claims if c.verdict is not Verdict.PROVED]
        lenient = not (self.same_nodes or self.strict)
        return lenient and unproved == [("same-values", Verdict.UNKNOWN)]


class CheckedPass:
    """Called as the pass is, or through `run`, or by Inductor with a `Graph`."""

    def __init__(self, some_pass: Any, gate: _Gate) -> None:
        self._pass, self._gate = some_pass, gate
        self.name = self.__name__ = str(
            getattr(some_pass, "name", getattr(some_pass, "__name__", type(some_pass).__name__))
        )
        #: The report on its latest run, or None if that gave no output.
        self.report: Report | None = None

    def run(self, subject: fx.GraphModule | fx.Graph, /, *args: Any, **kwargs: Any) -> Any:
        module, self.report = _module_of(subject), None
        configs = [*args[:1], *(kwargs[name] for name in _CONFIGS if name in kwargs)]
        before, checkpoint = snapshot_graph(module), Checkpoint(module)
        try:
            if configs and hasattr(self._pass, "run"):
                result = self._pass.run(module, *args, **kwargs)
            elif hasattr(self._pass, "run") and not is_called_as_a_hook(self._pass, subject):
                result = self._pass.run(module, PassConfig(), **kwargs)
            else:
                result = self._pass(subject, *args, **kwargs)
            for output in _outputs(subject, module, result):
                bucketed = self._buckets(configs) and _names(output) != _names(before)
                self._judge(output, before, rewritten=bucketed or not self._gate.same_nodes)
        except BaseException:
            checkpoint.restore()
            raise
        return result

    __call__ = run

    def uuid(self) -> object:
        """What Inductor's caches know it by, or None if its pass has no `uuid`."""
        return checked_uuid(self._pass, self._gate)

    def __reduce__(self) -> tuple[Any, ...]:
        """pickle finds a class by its name, which those of `_wrapper_class` share."""
        return _wrapped, (self._pass, self._gate), vars(self)

    def _buckets(self, configs: list[Any]) -> bool:
        ours = isinstance(getattr(self._pass, "__self__", self._pass), AutoOverlapPass)
        return ours and any(PassConfig.of(config).rewrites for config in configs)

    def _judge(self, output: fx.GraphModule, before: fx.GraphModule, *, rewritten: bool) -> None:
        sorting = [_SORTED] if rewritten and sort_added_nodes(output, before) else []
        report = self._gate.check(output, before, rewritten=rewritten)
        passed, excused = passes(report, strict=self._gate.strict), self._gate.excuses(report)
        notes = [*report.notes, *sorting, *self._notes(kept=passed or excused)]
        self.report = replace(report, notes=notes)
        if excused:
            warnings.warn(
                f"the output of {self.name} is let through, though it is not proved to compute "
                f"the same values: {report.claim('same-values').reason}",
                stacklevel=3,
            )
        elif not passed:
            fault = "has a warning, and strict=True" if report else "is not proved"
            raise NotProvedError(self.report, f"the output of {self.name} {fault}")

    def _notes(self, *, kept: bool) -> list[str]:
        """An order that does not pass is undone, and so gains nothing."""
        if not isinstance(self._pass, AutoOverlapPass):
            return []
        if self._pass.gain is not None and kept:
            return self._pass.gain.notes()
        return hold_up_notes(self._pass.held_back)


def _wrapped(some_pass: Any, gate: _Gate) -> CheckedPass:
    return _wrapper_class(hook_classes(some_pass))(some_pass, gate)


@cache
def _wrapper_class(hooks: tuple[type, ...]) -> type[CheckedPass]:
    """Inductor tells by a hook's class what to call it with, and whether it may cache."""
    return type(CheckedPass.__name__, (CheckedPass, *hooks), {}) if hooks else CheckedPass


def _names(module: fx.GraphModule) -> set[str]:
    return {node.name for node in module.graph.nodes}


def _module_of(subject: object, root: fx.GraphModule | None = None) -> fx.GraphModule:
    if isinstance(subject, fx.GraphModule):
        return subject
    if not isinstance(subject, fx.Graph):
        raise InputError(
            f"a checked pass takes a GraphModule or a Graph, not {type(subject).__name__}"
        )
    owner = subject.owning_module
    if isinstance(owner, fx.GraphModule) and owner.graph is subject:
        return owner
    return fx.GraphModule(owner or root or {}, subject)


def _outputs(subject: object, module: fx.GraphModule, result: object) -> list[fx.GraphModule]:
    """What the caller may go on with. Inductor ignores a hook's result and keeps its own graph."""
    result = getattr(result, "graph_module", result)  # as in torch's `PassResult`
    if not isinstance(result, fx.GraphModule | fx.Graph):
        return [module]
    returned = _module_of(result, module)
    return (
        [returned, module]
        if isinstance(subject, fx.Graph) and returned is not module
        else [returned]
    )
