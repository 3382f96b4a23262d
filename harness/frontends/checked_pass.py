"""Wraps anyone's FX pass, so that only a proved output leaves it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import fx

from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.gain import hold_up_notes
from schedproof.frontends.checkpoint import Checkpoint
from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.passing import passes
from schedproof.proofs.ranks.transports import check_transport
from schedproof.proofs.settings import Engine, Settings
from schedproof.specs.errors import InputError
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.specs.ranks.memory import check_growth
from schedproof.specs.ranks.transports import TransportName
from schedproof.specs.report import NotProvedError, Report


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
    """`some_pass` is a function of a `GraphModule` or a `Graph`, or has a `GraphPass`'s `run`.

    If its output is not proved, the graph is restored and `NotProvedError` is raised. With
    `same_nodes=False`, it may add and remove nodes, which are then not compared. With `strict`,
    a warning fails the pass too.
    """
    if isinstance(some_pass, type):
        some_pass = some_pass()
    if not callable(getattr(some_pass, "run", some_pass)):
        raise InputError(f"checked needs a function or a GraphPass, not {some_pass!r}")
    settings = Settings(engine=engine, timeout=timeout)
    check_transport(transport)
    if max_memory_growth is not None:
        check_growth(max_memory_growth)

    def check(after: fx.GraphModule, before: fx.GraphModule) -> Report:
        return check_graphs(
            [after],
            [before],
            settings,
            max_memory_growth=max_memory_growth,
            same_nodes=bool(same_nodes),
            transport=transport,
        )

    return CheckedPass(some_pass, check, strict=strict)


class CheckedPass:
    """Called as the pass is, or through `run`, or by Inductor with a `Graph`."""

    def __init__(
        self,
        some_pass: Any,
        check: Callable[[fx.GraphModule, fx.GraphModule], Report],
        *,
        strict: bool = False,
    ) -> None:
        self._pass, self._check, self._strict = some_pass, check, strict
        self.name = self.__name__ = str(
            getattr(some_pass, "name", getattr(some_pass, "__name__", type(some_pass).__name__))
        )
        #: The report on its latest run, or None if that gave no output.
        self.report: Report | None = None

    def run(self, subject: fx.GraphModule | fx.Graph, /, *args: Any, **kwargs: Any) -> Any:
        module, self.report = _module_of(subject), None
        before, checkpoint = snapshot_graph(module), Checkpoint(module)
        try:
            result = self._apply(subject, module, args, kwargs)
            for output in _outputs(subject, module, result):
                report = self._check(output, before)
                self.report = replace(report, notes=[*report.notes, *self._notes(report)])
                if not passes(self.report, strict=self._strict):
                    fault = "has a warning, and strict=True" if self.report else "is not proved"
                    raise NotProvedError(self.report, f"the output of {self.name} {fault}")
        except BaseException:
            checkpoint.restore()
            raise
        return result

    __call__ = run

    def _notes(self, report: Report) -> list[str]:
        """An order that does not pass is undone, and so gains nothing."""
        if not isinstance(self._pass, AutoOverlapPass):
            return []
        if self._pass.gain is not None and passes(report, strict=self._strict):
            return self._pass.gain.notes()
        return hold_up_notes(self._pass.held_back)

    def _apply(self, subject: object, module: fx.GraphModule, args: Any, kwargs: Any) -> Any:
        if not hasattr(self._pass, "run"):
            return self._pass(subject, *args, **kwargs)
        if not args and not kwargs.keys() & {"pass_config", "parallel_config"}:
            args = (PassConfig(),)
        return self._pass.run(module, *args, **kwargs)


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
