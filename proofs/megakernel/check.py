"""Checks a megakernel's runtime configs.

They lower to one plan, which gets the five claims, with `dependencies` also held to the serial
order. `core-placement` and `event-table` add what a plan cannot say, and `rank-sizes` holds when
all ranks were planned for one layer. A layer that uses UDMA gets `peer-owner` too.

A claim that rests on a descriptor or a header that differs from the kernel's declaration is
unknown. Left out: fences, the two barriers around a launch, and a second launch.
"""

from collections.abc import Iterable
from dataclasses import replace

from schedproof.proofs.blame.check import check_plan_with_blame
from schedproof.proofs.megakernel.event_table import with_event_table
from schedproof.proofs.megakernel.peer_owner import with_peer_owners
from schedproof.proofs.megakernel.placement import with_placement
from schedproof.proofs.megakernel.reuse import notes_on_reuse
from schedproof.proofs.megakernel.undeclared import check_undeclared
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import MEGAKERNEL, PLAN, amend, skipped, withdraw
from schedproof.specs.io.errors import naming
from schedproof.specs.megakernel.compact import CompactTransfer
from schedproof.specs.megakernel.config import RuntimeConfigC
from schedproof.specs.megakernel.image_folder import ImageFolder
from schedproof.specs.megakernel.lowering import LoweredConfigs, lower
from schedproof.specs.megakernel.moe import MoeSizes
from schedproof.specs.megakernel.moe_recognition import sizes_of
from schedproof.specs.megakernel.moe_stages import Transfer
from schedproof.specs.megakernel.moe_tiling import Tiling
from schedproof.specs.megakernel.reading import Disagreement, Undeclared
from schedproof.specs.megakernel.undeclared.reading import read_ranks
from schedproof.specs.report import Claim, Finding, Report, Verdict, with_scope
from schedproof.specs.text.prose import counted

_SIZES = "rank-sizes"
_REST_ON_ACCESSES = ("race-free", "dependencies")
_REST_ON_SIGNALS = ("deadlock-free", *_REST_ON_ACCESSES, "core-placement", "peer-owner")
_ONE_LAUNCH = (
    "every rank has zeroed its counters before any task starts, and launches do not overlap"
)


def check_configs(
    configs: Iterable[RuntimeConfigC],
    against: Iterable[RuntimeConfigC] | None,
    settings: Settings,
    *,
    reuse_buffers: bool = False,
) -> Report:
    def lowered(ranks: Iterable[RuntimeConfigC], like: LoweredConfigs | None) -> LoweredConfigs:
        settings.progress(f"lowering the {'baseline' if like else 'runtime configs'}")
        complete = isinstance(ranks, ImageFolder)
        return lower(ranks, like=like, reuse_buffers=reuse_buffers, complete=complete)

    try:
        subject = lowered(configs, None)
    except Disagreement as disagreement:
        return _disagreeing(str(disagreement))
    except Undeclared as why:
        return _undeclared(configs, against, settings, str(why))
    if against is None:
        return check_lowered(subject, None, settings)
    baseline: LoweredConfigs | str
    with naming("the baseline"):
        try:
            baseline = lowered(against, subject)
        except Undeclared as why:
            baseline = f"in the baseline, {why}"
    if isinstance(baseline, str):
        compared = _undeclared(configs, against, settings, baseline)
        alone = check_lowered(subject, None, settings)  # this sees its races too
        if alone.verdict is Verdict.REFUTED:
            return withdraw(alone, ["permutation", "dependencies"], baseline)
        return compared
    if _differ_in_lowering_alone(subject, baseline, configs, against):
        return _across_lowerings(subject, baseline, settings)
    return check_lowered(subject, baseline, settings)


def _differ_in_lowering_alone(
    subject: LoweredConfigs, baseline: LoweredConfigs, *configs: Iterable[RuntimeConfigC]
) -> bool:
    """Whether the two are one MoE layer, planned compactly once and densely once."""
    # Only the MoE kernel opens with a transfer, so `sizes_of` is asked about no other.
    openings = {type(each.reading.layout.stages[0]) for each in (subject, baseline)}
    if openings != {Transfer, CompactTransfer}:
        return False
    first, second = (_without_lowering(sizes_of(next(iter(ranks)))) for ranks in configs)
    return first == second and subject.ranks == baseline.ranks


def _without_lowering(sizes: MoeSizes) -> MoeSizes:
    return replace(
        sizes,
        compact=False,
        dispatch=Tiling(1, sizes.dispatch.height),
        swiglu=Tiling(1, sizes.swiglu.height),
        combine=Tiling(1, sizes.combine.height),
    )


def _across_lowerings(
    subject: LoweredConfigs, baseline: LoweredConfigs, settings: Settings
) -> Report:
    """The two share no tasks, but each is held to the serial order of the one layer. If both
    keep it, every row that either reads comes from the same stage, so they compute the same."""
    report = check_lowered(subject, None, settings)
    if check_lowered(baseline, None, settings).claim("dependencies").verdict != Verdict.PROVED:
        reason = "the baseline has another lowering, and is not proved to keep the serial order"
        report = withdraw(report, ["dependencies"], reason)
    note = (
        "the baseline is the same layer under another lowering, so their tasks are not compared: "
        "each is held to its own task table and to the layer's serial order"
    )
    return replace(report, notes=[*report.notes, note])


def _undeclared(
    configs: Iterable[RuntimeConfigC],
    against: Iterable[RuntimeConfigC] | None,
    settings: Settings,
    why: str,
) -> Report:
    """Goes over the configs anew."""
    ranks = read_ranks(configs, complete=isinstance(configs, ImageFolder))
    with naming("the baseline"):
        complete = isinstance(against, ImageFolder)
        baseline = None if against is None else read_ranks(against, complete=complete)
    report = check_undeclared(ranks, baseline, settings, why)
    return replace(report, assumptions=report.assumptions and [*report.assumptions, _ONE_LAUNCH])


def check_lowered(
    subject: LoweredConfigs, baseline: LoweredConfigs | None, settings: Settings
) -> Report:
    report = check_plan_with_blame(
        subject.plan,
        against=baseline.plan if baseline else None,
        serial=subject.serial(),
        settings=settings,
    )
    layout = subject.reading.layout
    source = f"{layout.name}, {counted(subject.ranks, 'rank')}"
    report = with_event_table(with_placement(report, subject), subject.reading)
    sizes = Claim(claim=_SIZES, verdict=Verdict.PROVED, engines=["graph"], covered=source)
    report = with_peer_owners(amend(report, [sizes]), subject)
    for name, reason in _in_doubt(subject, baseline).items():
        report = withdraw(report, [name], reason, refutations=True)
    if layout.token_limit:
        report = with_scope(report, layout.token_limit)
    assumed = layout.assumed([wiring.dealt_in_turn for wiring in subject.reading.wirings])
    return replace(
        report,
        source=source,
        assumptions=[*report.assumptions, *assumed, _ONE_LAUNCH],
        notes=[*report.notes, *notes_on_reuse(report, subject, baseline, settings)],
    )


def _disagreeing(how: str) -> Report:
    sizes = Claim(claim=_SIZES, verdict=Verdict.REFUTED, engines=["graph"])
    others = [skipped(name, sizes) for name in (*PLAN, *MEGAKERNEL) if name != _SIZES]
    hint = "plan every rank with the same sizes, and remove any image of an earlier run"
    finding = Finding(code="mismatched-ranks", claim=_SIZES, message=how, hint=hint)
    return Report(source="runtime configs", claims=[*others, sizes], findings=[finding])


def _in_doubt(subject: LoweredConfigs, baseline: LoweredConfigs | None) -> dict[str, str]:
    """Each claim that rests on a guess at what the configs mean, with the first such guess."""
    reasons = {_SIZES: subject.reading.rank_doubts[0]} if subject.reading.rank_doubts else {}
    for doubt in subject.reading.doubts:
        for name in _REST_ON_SIGNALS if doubt.signals else _REST_ON_ACCESSES:
            reasons.setdefault(name, doubt.reason)
    if baseline and baseline.reading.doubts:
        reasons.setdefault("dependencies", f"in the baseline, {baseline.reading.doubts[0].reason}")
    return reasons
