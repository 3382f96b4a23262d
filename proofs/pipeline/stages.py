"""Whether the stage objects of a live schedule can run its actions. It has only its own rank's."""

from collections.abc import Iterator
from itertools import pairwise

from schedproof.specs.pipeline.live import LiveSchedule
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import listed

#: A message and a hint.
_Fault = tuple[str, str]


def unfit_stages(live: LiveSchedule) -> list[Finding]:
    if not live.held:
        return []
    wanted = sorted(stage for stage, rank in live.layout.rank_of.items() if rank == live.rank)
    faults = *_misplaced(live, wanted), *_lossless(live, wanted), *_unaveraged(live), *_skips(live)
    return [
        Finding(code="unfit-stages", claim="stages", message=message, hint=hint)
        for message, hint in faults
    ]


def _misplaced(live: LiveSchedule, wanted: list[int]) -> Iterator[_Fault]:
    rank_of, held = live.layout.rank_of, [each.stage for each in live.held]
    if moved := [stage for stage, rank in rank_of.items() if live.placement[stage] != rank]:
        stage = moved[0]
        yield (
            f"the actions put stage {stage} on rank {rank_of[stage]}, but the stage objects "
            f"look for it on rank {live.placement[stage]}",
            "give the schedule one rank for each row, and load a table only through its methods",
        )
    elif held != wanted:
        # The first step visits the stages in the order given, and each needs the one before.
        yield (
            f"rank {live.rank} was given {_stages(held)}, but its actions need {_stages(wanted)}",
            "pass exactly these stages, in ascending order",
        )


def _lossless(live: LiveSchedule, wanted: list[int]) -> Iterator[_Fault]:
    neighbours = [stage for stage, following in pairwise(wanted) if following == stage + 1]
    if neighbours and not live.has_loss and not live.layout.inference:
        yield (
            f"stages {neighbours[0]} and {neighbours[0] + 1} share a rank, and without a loss "
            "torch raises when one hands its gradients to the other",
            "pass a loss_fn, or put these stages on different ranks",
        )


def _unaveraged(live: LiveSchedule) -> Iterator[_Fault]:
    """DDP averages in hooks of the last backward. Only the first stage's stock W runs those."""
    replicated = {
        each.stage
        for each in live.held
        if each.ddp and live.has_loss and (each.stage or each.own_w)
    }
    for stage, (last, _) in live.layout.last_backwards().items():
        if stage in replicated and last.kind == "W":
            yield (
                f"stage {stage} is wrapped in DistributedDataParallel and ends with {last}, so "
                "torch never averages its gradients",
                "end the stage with a whole backward, or wrap it in FSDP",
            )


def _skips(live: LiveSchedule) -> Iterator[_Fault]:
    if live.skips and not live.layout.loop:
        yield (
            f"{skipping(live)}, and torch's runtime raises on such a skip connection",
            "pass that value through the stages between",
        )


def skipping(live: LiveSchedule) -> str:
    source, user = live.skips[0]
    return f"stage {source} feeds stage {user}"


def _stages(stages: list[int]) -> str:
    return f"stage{'s' * (len(stages) > 1)} {listed(list(map(str, stages)))}"
