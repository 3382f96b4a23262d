"""How a kernel goes wrong when it runs."""

from collections.abc import Mapping

from schedproof.specs.errors import SchedproofError


class KernelFault(SchedproofError):
    """`kind` is out_of_range, undefined, uninitialised, unwritten, vector or deadlock.

    `thread` has the six thread and block indices, and `variables` those of the enclosing loops.
    Both are empty where no one thread is to blame, or the executor does not keep them.
    """

    def __init__(
        self,
        kind: str,
        what: str,
        thread: Mapping[str, int] | None = None,
        variables: Mapping[str, int] | None = None,
        buffer: str = "",
    ) -> None:
        super().__init__(kind, what, thread, variables, buffer)
        self.kind, self.what, self.buffer = kind, what, buffer
        self.thread, self.variables = dict(thread or {}), dict(variables or {})

    def __str__(self) -> str:
        shown = {name: at for name, at in self.thread.items() if at or name == "block_x"}
        place = ", ".join(f"{name}={at}" for name, at in (shown | self.variables).items())
        return f"{self.what}, at {place}" if place else self.what
