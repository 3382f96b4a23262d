"""The kinds of schedule that `verify` takes: how each is recognised, and how it is checked.

A new kind is one row here. Rows import their modules on use, so that no kind pays for another's.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.inline.extra import needing_extra
from schedproof.specs.lazy import on_use
from schedproof.specs.megakernel.image_folder import ImageFolder
from schedproof.specs.plan import Plan
from schedproof.specs.report import Report


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    #: The module and name of the class. An object of it exists only once that module is loaded.
    type: tuple[str, str]
    #: Whether a schedule is a list with one such object for each rank.
    ranked: bool
    #: Takes the subject, the baseline or None, the settings, and `options` as keywords.
    check: Callable[..., Report]
    #: Takes a schedule and `options`, and gives the plan that a picture shows.
    lower: Callable[..., Plan] | None = None
    options: tuple[str, ...] = ()
    #: None for a kind that takes no baseline from `snapshot`.
    copy: Callable[[Any], Any] | None = None

    def holds(self, value: object) -> bool:
        module, name = self.type
        return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _check_plan(plan: Plan, against: Plan | None, settings: Settings) -> Report:
    return check_plan(plan, against=against, settings=settings)


def _check_graphs(
    graphs: Any,
    against: Any,
    settings: Settings,
    *,
    groups: Any = None,
    max_memory_growth: Any = None,
) -> Report:
    from schedproof.proofs.fx.check import check_graphs

    report = check_graphs(graphs, against, settings, groups=groups)
    if max_memory_growth is None:
        return report
    from schedproof.proofs.fx.memory import with_memory_claim

    return with_memory_claim(report, graphs, against, max_memory_growth)


def _check_exported(graphs: Any, against: Any, settings: Settings, *, groups: Any = None) -> Report:
    from schedproof.proofs.fx.check import check_records

    old = against and [graph.records for graph in against]
    return check_records([graph.records for graph in graphs], old, settings, groups=groups)


def _check_bundle(*arguments: Any, **options: Any) -> Report:
    with needing_extra():
        from schedproof.bundles import check_bundle
    return check_bundle(*arguments, **options)


def _lower_graphs(graphs: Any, *, groups: Any = None, **_: Any) -> Plan:
    from schedproof.specs.fx.groups import recorded_groups
    from schedproof.specs.fx.live import read_graph
    from schedproof.specs.fx.lowering import lower

    ranks = [read_graph(graph, values=False) for graph in graphs]
    return lower(ranks, groups=groups or recorded_groups(graphs, None))[0].plan


def _lower_exported(graphs: Any, *, groups: Any = None) -> Plan:
    from schedproof.specs.fx.lowering import lower

    return lower([graph.records for graph in graphs], groups=groups)[0].plan


def _lower_configs(configs: Any, **options: Any) -> Plan:
    from schedproof.specs.megakernel.lowering import lower

    return lower(configs, **options).plan


_CONFIGS = Kind(
    name="runtime config",
    type=("schedproof.specs.megakernel.config", "RuntimeConfigC"),
    ranked=True,
    check=on_use("proofs.megakernel.check", "check_configs"),
    lower=_lower_configs,
    options=("reuse_buffers",),
    copy=lambda config: config.copy(),
)
_PIPELINE = Kind(
    name="pipeline schedule",
    type=("schedproof.specs.pipeline.schedule", "PipelineSchedule"),
    ranked=False,
    check=on_use("proofs.pipeline.check", "check_pipeline"),
    lower=on_use("proofs.pipeline.check", "pipeline_plan"),
    options=("p2p",),
    copy=lambda schedule: schedule.copy(),
)
_LIVE_PIPELINE = replace(
    _PIPELINE,
    type=("torch.distributed.pipelining.schedules", "_PipelineSchedule"),
    copy=on_use("specs.pipeline.live", "from_live"),
)
_FUSION = Kind(
    name="scheduled fusion",
    type=("schedproof.core.fusion.definition", "FusionDefinition"),
    ranked=False,
    check=on_use("fusions", "check_fusion"),
)
KINDS = (
    Kind(
        name="plan",
        type=("schedproof.specs.plan", "Plan"),
        ranked=False,
        check=_check_plan,
        lower=lambda plan: plan,
        copy=lambda plan: plan.with_queues(plan.queues),
    ),
    Kind(
        name="graph",
        type=("torch.fx", "GraphModule"),
        ranked=True,
        check=_check_graphs,
        lower=_lower_graphs,
        options=("groups", "max_memory_growth"),
        copy=on_use("specs.fx.snapshot", "snapshot_graph"),
    ),
    Kind(
        name=".pt2 archive",
        type=("schedproof.specs.fx.exported", "ExportedGraph"),
        ranked=True,
        check=_check_exported,
        lower=_lower_exported,
        options=("groups",),
    ),
    _CONFIGS,
    _PIPELINE,
    _LIVE_PIPELINE,
    Kind(
        name="collective algorithm",
        type=("schedproof.specs.msccl.algorithm", "Algorithm"),
        ranked=False,
        check=on_use("proofs.msccl.check", "check_algorithm"),
        lower=on_use("proofs.msccl.check", "algorithm_plan"),
    ),
    Kind(
        name="bundle",
        type=("schedproof.specs.inline.bundle", "Bundle"),
        ranked=False,
        check=_check_bundle,
        options=("trust_remote_code",),
    ),
    _FUSION,
    replace(_FUSION, type=("schedproof.specs.fusion.tensors", "Fusion")),
)


def kind_of(value: object, role: str) -> tuple[Kind, Any]:
    """The kind of a schedule, and its objects: one for each rank, or one in all."""
    if isinstance(value, ImageFolder):
        return _CONFIGS, value
    many = isinstance(value, list | tuple)
    parts = list(value) if isinstance(value, list | tuple) else [value]
    for kind in KINDS:
        if parts and all(map(kind.holds, parts)) and (kind.ranked or not many):
            return kind, parts
    types = " and ".join(dict.fromkeys(type(part).__name__ for part in parts)) or "nothing"
    ranked = " or ".join(kind.type[1] for kind in KINDS if kind.ranked and kind.copy)
    single = ", ".join(
        f"a {kind.type[1]}" for kind in KINDS if kind.copy and kind is not _LIVE_PIPELINE
    )
    raise InputError(
        f"{role} must be a path, a FusionDefinition, {single}, or a list of {ranked} "
        f"with one for each rank; got {'a list of ' * many}{types}"
    )
