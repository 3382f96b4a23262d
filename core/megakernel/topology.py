"""How a layer is spread over ranks."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import round_up

DispatchMode = Literal["push", "pull"]

#: Sizes are 32-bit fields on the device, and some are signed.
MAX_SIZE = 2**31 - 1


def check_sizes(**sizes: object) -> None:
    for name, size in sizes.items():
        _check_size(name, size, 1)


def _check_size(name: str, size: object, least: int) -> None:
    if (
        isinstance(size, bool)
        or not isinstance(size, Integral)
        or not least <= int(size) <= MAX_SIZE
    ):
        raise InputError(f"{name} must be an integer from {least} to {MAX_SIZE:,}, not {size!r}")


def settle_sizes(record: object, *names: str, least: int = 1) -> None:
    """Checks some fields of a dataclass, and makes them Python ints: numpy's would overflow."""
    for name in names:
        size = getattr(record, name)
        _check_size(name, size, least)
        object.__setattr__(record, name, int(size))


def check_direction(backward: object) -> None:
    _check_switch("backward", backward)


def settle_switches(record: object, *names: str) -> None:
    for name in names:
        _check_switch(name, getattr(record, name))
        object.__setattr__(record, name, bool(getattr(record, name)))


def _check_switch(name: str, value: object) -> None:
    if value not in (False, True):
        raise InputError(f"{name} must be True or False, not {value!r}")


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


@dataclass
class SingleRank:
    """The topology of a kernel that stays on one device."""

    event_capacity: int
    rank_id: int = 0


@dataclass
class TaskSplitValue:
    """The parallel sizes of a layer, and the rank that is being planned."""

    tp: int = 4
    ep: int = 4
    seq_size: int = 8192
    all_expert_num: int = 32
    top_k: int = 8
    dispatch_mode: DispatchMode = "push"
    rank_id: int = 0

    def __post_init__(self) -> None:
        settle_sizes(self, "tp", "ep", "seq_size", "all_expert_num", "top_k")
        experts = self.all_expert_num
        if self.top_k > experts:
            raise InputError(f"top_k ({self.top_k}) exceeds the number of experts ({experts})")
        if experts % self.ep:
            raise InputError(f"ep ({self.ep}) does not divide the number of experts ({experts})")
        if self.seq_size % self.tp:
            raise InputError(f"tp ({self.tp}) does not divide seq_size ({self.seq_size})")
        if self.dispatch_mode not in ("push", "pull"):
            raise InputError(f"the mode must be 'push' or 'pull', not {self.dispatch_mode!r}")

    @property
    def single_rank_expert_num(self) -> int:
        """The experts that one rank holds."""
        return self.all_expert_num // self.ep

    @property
    def per_expert_seq_to_other(self) -> int:
        """A rank's tokens, which is the most rows that it can send to one expert."""
        return self.seq_size // self.tp

    @property
    def per_expert_seq(self) -> int:
        """The most rows that one expert can receive."""
        return self.ep * self.per_expert_seq_to_other

    @property
    def per_rank_seq(self) -> int:
        """The rows that one rank sends."""
        return self.top_k * self.per_expert_seq_to_other

    @property
    def seq_all(self) -> int:
        """The rows that all ranks send together."""
        return self.ep * self.per_rank_seq

    @property
    def all_event_num(self) -> int:
        """The id of the final join. It is no count."""
        return 1 + self.all_expert_num + 3 * self.single_rank_expert_num

    @property
    def event_capacity(self) -> int:
        """Room for the completion event, 11 past the final join, and for an add at it."""
        return max(1024, round_up(self.all_event_num + 19, 16))
