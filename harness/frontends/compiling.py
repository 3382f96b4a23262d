"""What both ways into `torch.compile` share: their options, and what they do with each graph."""

import logging
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import fx

from schedproof.core.overlap import AutoOverlapPass, Gain, PassConfig
from schedproof.frontends.checked_pass import checked
from schedproof.pictures.layout import Picture
from schedproof.pictures.page import page
from schedproof.pictures.steps import step_picture
from schedproof.specs.errors import InputError
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.specs.io.errors import examining
from schedproof.specs.io.staging import replacing
from schedproof.specs.report import NotProvedError, Report, Verdict

_PASS_OPTIONS = tuple(field.name for field in fields(PassConfig) if field.name != "enable_overlap")
_CHECK_OPTIONS = ("engine", "timeout", "transport")
OPTIONS = (*_PASS_OPTIONS, *_CHECK_OPTIONS, "on_report", "show")

OUTSIDE = (
    "a process group is live, and this report covers one compiled graph of one rank. Collectives "
    "at a graph break, in the hooks of DDP or FSDP, or in uncompiled code are not seen, nor are "
    "the other ranks; `schedproof run` checks the whole program"
)

#: Numbers the pages of this process.
_drawn = count(1)
_log = logging.getLogger("schedproof")


class Overlapper:
    """Overlaps and proves each graph that it is given, and says what came of it."""

    def __init__(self, options: Mapping[str, Any], *, owner: str = "the back end") -> None:
        """Refuses a bad option at once. `owner` names the caller in that error."""
        if strangers := sorted(options.keys() - OPTIONS):
            raise InputError(f"{owner} has no option {strangers[0]!r}; it has {', '.join(OPTIONS)}")
        self._on_report: Callable[[Report], object] | None = options.get("on_report")
        if self._on_report is not None and not callable(self._on_report):
            raise InputError(f"on_report must be a function of a report, not {self._on_report!r}")
        if not isinstance(folder := options.get("show"), str | os.PathLike | None) or folder == "":
            raise InputError(f"show must be the path of a folder, not {folder!r}")
        self._folder = None if folder is None else Path(folder)
        #: The timelines of the latest graph, until its report is published.
        self._picture: Picture | None = None
        self.config = PassConfig(**_among(options, _PASS_OPTIONS))
        #: The options that were given for the proof.
        self.checking = _among(options, _CHECK_OPTIONS)
        self._pass = AutoOverlapPass()
        self._checked = checked(
            self._pass, max_memory_growth=self.config.max_memory_growth, **self.checking
        )
        #: Of the latest graph. None if it has no communication, or was left as it was.
        self.gain: Gain | None = None

    def overlap(self, module: fx.GraphModule) -> Report:
        """Edits `module`. If the new order is refuted, that raises.

        A graph that can be neither proved nor refuted keeps its own order, with a warning. With
        bucketing, that raises too.
        """
        self.gain = self._picture = None
        before = None if self._folder is None else snapshot_graph(module)
        try:
            self._checked(module, self.config)
            self.gain = self._pass.gain
        except NotProvedError as error:
            # If one rank went on without its buckets, it would not meet the others' launches.
            bucketed = self.config.rewrites and self._pass.gain is not None
            if bucketed or error.report.verdict is Verdict.REFUTED:
                raise
            warnings.warn(f"a graph runs without overlap, since {error}", stacklevel=1)
        if before is not None and self.gain is not None:
            graphs = {"Before": [before], "After": [module]}
            self._picture = step_picture(graphs, self.config.cost)
        for hold_up in self._pass.held_back[:1]:
            others = len(self._pass.held_back) - 1
            _log.warning(
                "%s%s", hold_up, f" (and {others:,} more: see the report)" if others else ""
            )
        buckets = self.gain.bucketing if self.gain else None
        if buckets and buckets.fewest < buckets.after == buckets.before:
            _log.warning("%s", buckets)
        assert self._checked.report is not None
        return self._checked.report

    def publish(self, report: Report) -> Report:
        """Says what the report cannot cover, logs it, and hands it to `on_report`."""
        if has_peers():
            report = replace(report, notes=[*report.notes, OUTSIDE])
        if self._folder is not None and self._picture is not None:
            file = (
                self._folder
                / f"rank{dist.get_rank() if has_peers() else 0}-graph{next(_drawn)}.html"
            )
            report = replace(report, notes=[*report.notes, f"it is drawn in {file}"])
            with examining(self._folder):
                self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(file) as stream:
                stream.write(page(replace(report, source=file.stem), *self._picture))
            self._picture = None
        _log.info("%s", report)
        if self._on_report is not None:
            self._on_report(report)
        return report


def has_peers() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _among(options: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}
