"""A process that a rank forks, such as a loader's worker, has no part in the trace or the relay."""

import os
from multiprocessing.connection import Connection
from pathlib import Path

from schedproof.recorder.rank.children import escape
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import NewGroup, Started, TraceEvent


def install(control: Connection, values: Connection, escapes: Path) -> None:
    def add(event: TraceEvent) -> None:
        if isinstance(event, NewGroup | Started):
            escape(escapes)

    def detach() -> None:
        vars(trace)["add"] = add
        control.close()
        values.close()
        vars(values)["send_bytes"] = lambda *_: escape(escapes)

    os.register_at_fork(after_in_child=detach)
