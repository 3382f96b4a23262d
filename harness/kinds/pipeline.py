"""Schedules of `torch.distributed.pipelining`: live ones, our tables of them, and CSV files."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Set
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from schedproof.kinds.formats import FileFormat, has_suffix
from schedproof.kinds.kind import LoweredKind
from schedproof.kinds.options import Choice, Count, Given, OnePath, Switch
from schedproof.specs.errors import InputError

if TYPE_CHECKING:
    from torch.distributed.pipelining.schedules import _PipelineSchedule

    from schedproof.proofs.settings import Settings
    from schedproof.specs.pipeline.costs import PipelineCosts
    from schedproof.specs.pipeline.schedule import PipelineSchedule
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report
    from schedproof.specs.text.places import Excerpt

    TableOrLive: TypeAlias = PipelineSchedule | _PipelineSchedule


def _transports() -> Collection[str]:
    from schedproof.specs.pipeline.transports import TRANSPORTS

    return TRANSPORTS


P2P = Choice(
    "p2p",
    "rank",
    "How a pipeline's transfers queue. The default, rank, is the strictest.",
    names=_transports,
)
COSTS = OnePath(
    "costs",
    None,
    "How long a pipeline's stages and transfers take, as JSON or CSV.",
    metavar="FILE",
)
MEMORY = Count("memory", 0, "The most activations that a rank of a pipeline may hold.", metavar="N")
INFERENCE = Switch("inference", False, "Expect pipelines with forwards and no backwards.")


def refuse_overwriting_costs(output: Path, given: Given) -> None:
    costs = COSTS.of(given)
    if isinstance(costs, str | os.PathLike) and "\0" not in str(costs):
        with suppress(OSError):  # there is no such file yet, or writing will say why
            if output.samefile(costs):
                raise InputError(f"{output}: this would overwrite the costs that are read")


def _costs(given: Given) -> PipelineCosts | None:
    if (costs := COSTS.of(given)) is None:
        return None
    from schedproof.specs.pipeline.costs_file import costs_of

    return costs_of(costs)


def _memory(given: Given) -> int | None:
    if (memory := given.get(MEMORY.name)) is None:
        return None
    if isinstance(memory, bool) or not isinstance(memory, Integral) or memory < 1:
        raise InputError(f"memory must be {MEMORY.wanted()} of activations, not {memory!r}")
    return int(memory)


def _inference(given: Given) -> bool:
    if not isinstance(inference := INFERENCE.of(given), bool):
        raise InputError(f"inference must be True or False, not {inference!r}")
    return inference


class PipelineKind(LoweredKind["TableOrLive"]):
    name = "pipeline schedule"
    objects = "a PipelineSchedule"
    options = (P2P, COSTS, MEMORY, INFERENCE)
    is_text = True

    def recognise(self, value: object) -> TableOrLive | None:
        if "schedproof.specs.pipeline.schedule" in sys.modules:
            from schedproof.specs.pipeline.schedule import PipelineSchedule

            if isinstance(value, PipelineSchedule):
                return value
        if "torch.distributed.pipelining.schedules" in sys.modules:
            from torch.distributed.pipelining.schedules import _PipelineSchedule

            if isinstance(value, _PipelineSchedule):
                return value
        return None

    def check(
        self, subject: TableOrLive, against: TableOrLive | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.proofs.pipeline.check import check_pipeline

        return check_pipeline(
            subject,
            against,
            settings,
            p2p=P2P.of(given),
            costs=_costs(given),
            memory=_memory(given),
            inference=_inference(given),
        )

    def lower(self, schedule: TableOrLive, given: Given) -> Plan:
        from schedproof.proofs.pipeline.check import pipeline_plan

        return pipeline_plan(
            schedule, p2p=P2P.of(given), costs=_costs(given), inference=_inference(given)
        )

    def excerpts_at(
        self, text: str, places: Set[tuple[int, int]]
    ) -> dict[tuple[int, int], Excerpt]:
        from schedproof.specs.pipeline.csv_file import cell_excerpts

        return cell_excerpts(text, places)

    def copy(self, schedule: TableOrLive) -> PipelineSchedule:
        from schedproof.specs.pipeline.live import from_live
        from schedproof.specs.pipeline.schedule import PipelineSchedule

        return schedule.copy() if isinstance(schedule, PipelineSchedule) else from_live(schedule)


class PipelineFile(FileFormat):
    suffix = ".csv"

    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        from schedproof.specs.pipeline.csv_file import looks_like_pipeline

        if has_suffix(path, self.suffix) and not head.strip(b" \t\r\n,;"):
            raise InputError("the file is empty")
        return looks_like_pipeline(path, head)

    def read(self, path: Path, max_bytes: int) -> PipelineSchedule:
        from schedproof.specs.pipeline.csv_file import read_pipeline

        return read_pipeline(path, max_bytes)
