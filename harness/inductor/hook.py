"""What one set of options does at each stage of a compile."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch.distributed as dist
from torch import fx
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomSchedulerPass, get_custom_graph_passes
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.pattern_matcher import stable_topological_sort
from torch._inductor.scheduler import BaseSchedulerNode
from torch._inductor.virtualized import V

from schedproof.frontends.compiling import Overlapper, has_peers
from schedproof.inductor.cache_key import cache_key
from schedproof.inductor.emitted import prove_emitted
from schedproof.inductor.gate import PassGate
from schedproof.inductor.order import impose, stamped_calls
from schedproof.inductor.private import HOOK
from schedproof.inductor.saving import save_calls, saver_for
from schedproof.inductor.stamp import Stamp, StampedReport
from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.specs.report import NotProvedError, Verdict

_SchedulerHook = Callable[[list[BaseSchedulerNode]], list[BaseSchedulerNode]]
#: Keys of a graph module's meta, by which its graph passes speak to its scheduler.
_STAGES, _BUCKETED = "schedproof_stages", "schedproof_bucketed"


class OverlapHook(CustomSchedulerPass):
    """Inductor calls it before fusion, when the FX graph is final. `patches` calls the rest."""

    def __init__(
        self,
        options: Mapping[str, Any],
        *,
        earlier: _SchedulerHook | None,
        save: Path | None,
        check_passes: bool,
    ) -> None:
        """`earlier` is the user's own hook for this place, which runs first."""
        self._overlapper = Overlapper(options, owner="inductor_options")
        self._earlier: _SchedulerHook | None = (
            earlier._earlier if isinstance(earlier, OverlapHook) else earlier
        )
        self._save, self._check_passes = save, check_passes
        checking = dict(self._overlapper.checking)
        self._transport = checking.pop("transport", "auto")
        self._settings = Settings(**checking)
        self._options = {name: value for name, value in options.items() if name != "on_report"}
        # Before a group is live, the rank is not known.
        if has_peers():
            self._begin_saving()

    def __deepcopy__(self, _memo: object) -> "OverlapHook":
        """Inductor copies its options, and must not copy the list that `on_report` appends to."""
        return self

    def uuid(self) -> Any:
        own = {"check_passes": self._check_passes, HOOK: self._earlier}
        return cache_key(self._options | own)

    def around_graph_passes(self, module: fx.GraphModule, run: Callable[[], None]) -> None:
        """Buckets after the user's own passes, and gates Inductor's."""
        self._begin_saving()
        if config.cpp_wrapper or config.fx_wrapper:
            raise InputError(
                "inductor_options proves Inductor's Python wrapper: turn off cpp_wrapper and "
                "fx_wrapper"
            )
        stages = module.meta[_STAGES] = []
        gate = PassGate(module, self._settings, self._transport) if self._check_passes else None

        def bucket(graph: fx.Graph) -> None:
            stable_topological_sort(graph)
            stages.append(_overlapped(module, self._overlapper, "the bucketed graph"))
            module.meta[_BUCKETED] = True
            if gate:
                gate.accept()

        passes = get_custom_graph_passes(config.post_grad_custom_post_pass)
        ours = [bucket] if self._overlapper.config.rewrites else []
        with (
            config.patch(post_grad_custom_post_pass=[*passes, *ours]),
            gate.watching() if gate else nullcontext(),
        ):
            run()
        if gate:
            stages.extend(map(StampedReport.kept, gate.reports))

    def __call__(self, nodes: list[BaseSchedulerNode]) -> list[BaseSchedulerNode]:
        if self._earlier is not None:
            nodes = V.graph.scheduler.topological_sort_schedule(self._earlier(nodes))
        module = cast(fx.GraphModule, V.graph.module)
        ordered = snapshot_graph(module)
        stage = self._reordered(ordered)
        by_name = {node.name: node for node in module.graph.nodes}
        places = {by_name[node.name]: place for place, node in enumerate(ordered.graph.nodes)}
        calls = [] if stage.undone else stamped_calls(nodes, places)
        stamp = Stamp([*module.meta.get(_STAGES, ()), stage], calls)
        V.graph.wrapper_code.header.writeline(stamp.comment())
        return impose(nodes, places) if calls else nodes

    def around_loading(self, compiled: CompiledFxGraph, run: Callable[[], None]) -> None:
        """Proves the code before anything can call it."""
        self._begin_saving()
        report = prove_emitted(
            compiled.source_code,
            self._settings,
            file=compiled.write_to_disk(),
            rank=dist.get_rank() if has_peers() else None,
            transport=self._transport,
        )
        self._overlapper.publish(report)
        run()
        if self._save is not None:
            save_calls(compiled, self._save)

    def _begin_saving(self) -> None:
        """So that a run which fails before its first call leaves no earlier run's list."""
        if self._save is not None:
            saver_for(self._save)

    def _reordered(self, module: fx.GraphModule) -> StampedReport:
        name = f"the overlapped body {V.graph.name}" if V.graph.name else "the overlapped graph"
        try:
            return _overlapped(module, self._reorderer(module), name)
        except NotProvedError:
            given = check_graphs([module], None, self._settings, transport=self._transport)
            if given.verdict is not Verdict.REFUTED:
                raise
        # The fault is not our pass's. Lowering may yet remove it, as when a reshape of a result in
        # flight becomes a view, so the emitted code decides.
        return StampedReport.dropped(replace(given, source=name))

    def _reorderer(self, module: fx.GraphModule) -> Overlapper:
        """Lowered nodes can only be reordered. If bucketing ran, it has spent the memory budget."""
        given = self._overlapper.config
        if not given.rewrites:
            return self._overlapper
        spent = _BUCKETED in module.meta and given.max_memory_growth is not None
        growth = 0.0 if spent else given.max_memory_growth
        return Overlapper(
            {"cost": given.cost, "max_memory_growth": growth, **self._overlapper.checking}
        )


def _overlapped(module: fx.GraphModule, overlapper: Overlapper, name: str) -> StampedReport:
    # The stamp gives the warning instead, so that a cache hit has it too.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        report = replace(overlapper.overlap(module), source=name)
    if report or overlapper.gain is not None:
        return StampedReport.kept(report)
    return StampedReport.dropped(report)
