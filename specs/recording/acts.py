"""What a rank did at one place of its source, and how that place is shown."""

from pathlib import PurePath

import msgspec

from schedproof.specs.ranks.program import Operator
from schedproof.specs.recording.events import CallSite, Frame, NewGroup, Operation, Started

#: The site of what the program did at no line that is known.
NOWHERE = CallSite(0, ())
#: Files that only pass a call on. A frame further out says who made it.
_PLUMBING = (
    "deepspeed/comm/",
    "torch/_compile.py",
    "torch/_dynamo/",
    "torch/_ops.py",
    "torch/_tensor.py",
    "torch/autograd/function.py",
    "torch/cuda/",
    "torch/distributed/_functional_collectives.py",
    "torch/distributed/c10d_logger.py",
    "torch/distributed/distributed_c10d.py",
    "torch/functional.py",
    "torch/nn/functional.py",
    "torch/nn/modules/module.py",
    "torch/overrides.py",
    "torch/utils/_",
)


class Act(msgspec.Struct, frozen=True, gc=False):
    """The `Origin` of an operator that comes from a trace."""

    operator: str
    site: CallSite
    #: For a launch, and for a wait on one. The creation of a communicator has only a group.
    group: NewGroup | None = None
    started: Started | None = None
    operation: Operation | None = None

    def computation(self) -> str:
        return self.operator

    def source_line(self) -> str:
        return next((f"{frame.file}:{frame.line}" for frame in shown_frames(self.site)), "")


def act_of(operator: Operator) -> Act:
    assert isinstance(operator.origin, Act)
    return operator.origin


def shown_frames(site: CallSite) -> list[Frame]:
    """The user's own line, and then one frame of each package that it led to."""
    packages: dict[str, list[Frame]] = {}
    for frame in reversed(site.frames):
        if frame.package != "torch":
            packages.pop("torch", None)  # it has only called back, as autograd's engine does
        packages.setdefault(frame.package, []).append(frame)
    return [_most_telling(frames) for frames in packages.values()]


def _most_telling(outermost_first: list[Frame]) -> Frame:
    telling = [frame for frame in outermost_first if _tells(frame)]
    return (telling or outermost_first)[-1]


def _tells(frame: Frame) -> bool:
    return not _short_name(frame).startswith(_PLUMBING)


def spelled_site(site: CallSite) -> str:
    """As `train.py:22 via torch/distributed/utils.py:320`."""
    frames = shown_frames(site)
    places = [f"{_short_name(x)}:{x.line}" for x in (*frames[:1], *filter(_tells, frames[1:]))]
    return " via ".join(places) or "an unknown line"


def _short_name(frame: Frame) -> str:
    parts = PurePath(frame.file).parts or ("",)
    starts = [at for at, part in enumerate(parts) if part in ("site-packages", "dist-packages")]
    return "/".join(parts[starts[-1] + 1 :]) if frame.package and starts else parts[-1]
