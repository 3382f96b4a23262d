"""Runs the ranks of one program to their end, and carries the relay's messages between them."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TypeVar

import msgspec

from schedproof.recorder.job import Job
from schedproof.recorder.orders import (
    Began,
    Ended,
    Escape,
    Halt,
    RankCode,
    RankOrder,
    RanksFinished,
    ScriptCode,
    Spawning,
)
from schedproof.recorder.parent.environment import rank_environment
from schedproof.recorder.parent.options import RecordOptions
from schedproof.recorder.parent.process import CLOSED, RankProcess, hang_up
from schedproof.recorder.relay import Relay
from schedproof.recorder.workspace import Workspace
from schedproof.specs.recording.recording import Ending

#: All in seconds. How often the limits, signals and escapes are looked at.
_TICK = 0.1
#: For importing torch, which does not count towards the limit on time.
_TO_START = 300
#: For the others to come to their own end, after one rank has come to a bad one.
_TO_FOLLOW = 10
#: For a rank to answer a `Halt`, and then to write its stack.
_TO_ANSWER, _TO_DUMP = 3, 0.5

_GOOD = (Ending.FINISHED, Ending.STEPS)
T = TypeVar("T")


class Supervisor:
    def __init__(self, workspace: Workspace, options: RecordOptions) -> None:
        self._workspace, self._options = workspace, options
        self.ranks: dict[int, RankProcess] = {}
        #: The script's first process, once it has turned out to spawn the ranks.
        self.launcher: RankProcess | None = None
        self.escape: Escape | None = None
        self._halting = False
        #: The line from which a message is being read, and since when.
        self._reading: tuple[Connection, float] | None = None

    def run(self, program: RankCode, world_size: int, interrupted: Callable[[], bool]) -> None:
        over = threading.Event()
        watchdog = threading.Thread(target=self._end_stalled_reads, args=(over, interrupted))
        watchdog.start()
        try:
            self._start(program, world_size, os.environ, str(Path.cwd()))
            while self._live():
                self._listen(_TICK)
                if halt := self._reason_to_halt(interrupted()):
                    self._halt(halt)
        finally:
            over.set()
            watchdog.join()
            for process in self._live():
                process.end()

    def _end_stalled_reads(self, over: threading.Event, interrupted: Callable[[], bool]) -> None:
        """A rank that stops in the middle of a message would keep `run` from its limits."""
        while not over.wait(_TICK):
            reading, now = self._reading, time.monotonic()
            if reading is None or now < reading[1] + _TO_ANSWER:
                continue
            if self._halting or interrupted() or now > min(self._deadline, self._patience):
                hang_up(reading[0])

    def _read(self, line: Connection, receive: Callable[[Connection], T]) -> T | None:
        self._reading = line, time.monotonic()
        try:
            return receive(line)
        except CLOSED:
            return None
        finally:
            self._reading = None

    def _start(
        self, program: RankCode, world_size: int, inherited: Mapping[str, str], directory: str
    ) -> None:
        options, workspace = self._options, self._workspace
        recorded = options.recorded(world_size)
        self.world_size, self._program = world_size, program
        self._relay = Relay(world_size, recorded)
        self._communicated = False
        #: A call of `mp.spawn` on a rank other than the first, which waits for the first's.
        self._second_call: Escape | None = None
        self._deadline = time.monotonic() + _TO_START + options.timeout
        self._patience = math.inf
        self.ranks = {}
        forked = isinstance(program, ScriptCode) and program.forks
        for rank in recorded:
            job = Job(
                rank=rank,
                world_size=world_size,
                recorded=recorded,
                hollow=options.hollow,
                steps=options.steps,
            )
            order = RankOrder(
                job=job,
                program=program,
                environment=rank_environment(job, inherited, forked=forked),
                directory=directory,
                max_events=options.max_events,
                overlay=None if options.allow_writes else workspace.overlay,
                escapes=workspace.escapes,
            )
            self.ranks[rank] = RankProcess(order, workspace.folder)

    def _live(self) -> list[RankProcess]:
        return [each for each in (*self.ranks.values(), self.launcher) if each and not each.ended]

    def _listen(self, seconds: float) -> None:
        live = self._live()
        ready = wait([end for each in live for end in (each.values, each.control)], seconds)
        for process in live:
            # Values come first: what a rank posted before its end still counts.
            if not process.ended and process.values in ready and self._pass_on(process):
                continue
            if not process.ended and process.control in ready:
                self._hear(process)

    def _pass_on(self, process: RankProcess) -> bool:
        if (data := self._read(process.values, Connection.recv_bytes)) is None:
            return False
        if process is self.launcher:
            self.escape = Escape("communication by the process that spawned the ranks")
        elif not self._halting:
            self._communicated = True
            self._deliver(self._relay.handle(process.rank, data))
        return True

    def _deliver(self, answers: Iterable[tuple[int, bytes]]) -> None:
        for rank, data in answers:
            self.ranks[rank].deliver(data)

    def _hear(self, process: RankProcess) -> None:
        match message := self._read(process.control, Connection.recv):
            case Began():
                process.began = message
                if all(each.began for each in self.ranks.values()):
                    self._deadline = time.monotonic() + self._options.timeout
            case Spawning():
                self._spawn(process, message)
            case Ended() | None:
                process.said = message
                self._see_off(process)

    def _see_off(self, process: RankProcess) -> None:
        while process.values.poll() and self._pass_on(process):
            pass
        if process.end().ending not in _GOOD:
            self._patience = min(self._patience, time.monotonic() + _TO_FOLLOW)
        if process is self.launcher or self._halting:
            return
        self._deliver(self._relay.left(process.rank))
        endings = {each.ended and each.ended.ending for each in self.ranks.values()}
        if self.launcher and None not in endings:
            done = endings == {Ending.FINISHED}
            self.launcher.tell(
                RanksFinished() if done else Halt(Ending.STOPPED, "its ranks have ended")
            )

    def _spawn(self, process: RankProcess, request: Spawning) -> None:
        """All ranks began as the script's launcher. The first stays so, and the others go."""
        if self._halting:
            return
        if self.launcher or not isinstance(self._program, ScriptCode) or self._communicated:
            self.escape = request.call
        elif process.rank != min(self.ranks):
            self._second_call = request.call
        else:
            self.launcher = self.ranks.pop(process.rank)
            for other in self.ranks.values():
                other.end()
            if request.children:
                chosen = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "")}
                inherited = {**chosen, **request.environment}
                self._start(request.children, request.world_size, inherited, request.directory)
            else:
                again = msgspec.structs.replace(self._program, forks=True)
                self._start(again, request.world_size, os.environ, str(Path.cwd()))

    def _reason_to_halt(self, interrupted: bool) -> Halt | None:
        if self._second_call and (self._communicated or self.ranks[min(self.ranks)].ended):
            self.escape = self._second_call
        if self._workspace.escapes.exists():
            first, whole, _ = self._workspace.escapes.read_bytes().partition(b"\n")
            self.escape = msgspec.json.decode(first, type=Escape) if whole else self.escape
        if interrupted:
            return Halt(Ending.STOPPED, "it was interrupted")
        if self.escape:
            return Halt(Ending.STOPPED, f"the recorder cannot follow {self.escape.what}")
        if time.monotonic() > self._patience:
            return Halt(Ending.STOPPED, "another rank had ended early")
        if time.monotonic() > self._deadline:
            limit = f"the run went past the limit of {self._options.timeout:g} s"
            return Halt(Ending.LIMIT, f"{limit} (see --steps and --timeout)")
        return None

    def _halt(self, halt: Halt) -> None:
        self._halting = True
        for process in self._live():
            process.tell(halt)
            if not process.began:
                process.end()
        self._linger(_TO_ANSWER)
        for process in self._live():
            process.dump_stack()
        self._linger(_TO_DUMP)
        for process in self._live():
            process.end()

    def _linger(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._live() and time.monotonic() < until:
            self._listen(_TICK)
