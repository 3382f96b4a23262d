"""What one rank's process is told about its run."""

import msgspec

#: A large job is spread over machines with this many devices each.
MACHINE_DEVICES = 8


class Job(msgspec.Struct, frozen=True, kw_only=True):
    rank: int
    world_size: int
    #: The ranks that run, in order. The others are taken to match them.
    recorded: tuple[int, ...]
    hollow: bool = False
    #: The optimizer steps after which the rank ends.
    steps: int | None = None

    @property
    def local_world_size(self) -> int:
        return min(self.world_size, MACHINE_DEVICES)

    @property
    def local_rank(self) -> int:
        return self.rank % self.local_world_size

    def variables(self) -> dict[str, str]:
        """The rank's place, as torchrun puts it in the environment."""
        numbers = {
            "RANK": self.rank,
            "WORLD_SIZE": self.world_size,
            "LOCAL_RANK": self.local_rank,
            "LOCAL_WORLD_SIZE": self.local_world_size,
            "GROUP_RANK": self.rank // self.local_world_size,
            "GROUP_WORLD_SIZE": -(-self.world_size // self.local_world_size),
            "ROLE_RANK": self.rank,
            "ROLE_WORLD_SIZE": self.world_size,
        }
        return {name: str(number) for name, number in numbers.items()}


class Stopped(BaseException):
    """Ends a rank at the recorder's word. `except Exception` in a script does not catch it."""


class StepsDone(Stopped):
    """The rank has made the optimizer steps that were asked for."""
