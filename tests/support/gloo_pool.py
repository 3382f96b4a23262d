"""Long-lived gloo ranks that run one job after another, for searches with thousands of cases.

A hang is told from a slow machine by what Linux says of the ranks' threads, and not by the clock:
a thread that lacks a core is runnable, and one that waits for a peer sleeps and is never woken.
"""

import os
import pickle
import tempfile
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import torch.distributed as dist

from tests.support.gloo import collect_less, join_world, rank_context
from tests.support.limits import PATIENCE

#: Seconds between two looks at the ranks' threads.
_LOOK = 0.1
#: Gloo's socket thread wakes on a timer, so that it wakes is no sign of progress.
_TICKING = "gloo_tcp_loop"

_subgroups = {}
_peers = []


class RankRaised(RuntimeError):
    """A rank raised or died. The message has its traceback."""


class RanksHung(TimeoutError):
    """Some ranks can never finish."""


class GlooPool:
    """`world_size` ranks, which start with the first job and end with the `with` block.

    `still` is how many looks in a row must find every rank asleep before they count as hung. Load
    cannot make them look so, but a job that sleeps for as long can. A test that expects a hang may
    lower it to 3.
    """

    def __init__(self, world_size, *, still=100):
        self.world_size = world_size
        self.still = still
        self._folder = None
        self._processes = []
        self._pipes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def run(self, function, *args, ranks=None):
        """Return what the top-level `function(rank, *args)` returns on each rank.

        With `ranks=n` only the first n ranks run it. After RankRaised or RanksHung, the next job
        gets new processes. If a job ends and leaves a message in flight, call `stop` yourself.
        """
        job = pickle.dumps((function, args))
        try:
            if not self._processes:
                self._start()
            pipes = self._pipes[:ranks]
            for pipe in pipes:
                pipe.send_bytes(job)
            return self._collect(pipes)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        for process in self._processes:
            process.kill()
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.join()
            pipe.close()
        if self._folder:
            self._folder.cleanup()
        self._folder, self._processes, self._pipes = None, [], []

    def _start(self):
        context = rank_context()
        self._folder = tempfile.TemporaryDirectory()
        for rank in range(self.world_size):
            ours, theirs = context.Pipe()
            args = (rank, self.world_size, Path(self._folder.name), theirs)
            process = context.Process(target=_serve, args=args, daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._pipes.append(ours)
        for pipe in self._pipes:
            pipe.send([process.pid for process in self._processes])

    def _collect(self, pipes):
        running = {pipe: rank for rank, pipe in enumerate(pipes)}
        results = [None] * len(pipes)
        deadline = time.monotonic() + PATIENCE
        last, still = None, 0
        while running:
            for pipe in (ready := wait(list(running), _LOOK)):
                rank = running.pop(pipe)
                results[rank] = _result(rank, pipe)
            now = None if ready else _sleepers(self._processes[: len(pipes)])
            still = still + 1 if now and now == last else 0
            last = now
            if still >= self.still or time.monotonic() > deadline:
                raise RanksHung(f"ranks {sorted(running.values())} did not finish")
        return results


def subgroup(ranks, label=""):
    """In a job: the group of these ranks, made once for each label. All ranks must ask together."""
    key = (tuple(ranks), label)
    if key not in _subgroups:
        _subgroups[key] = dist.new_group(list(ranks))
    return _subgroups[key]


def let_the_others_run():
    """In a job: return once each other rank has finished or blocks. One rank at most may ask."""
    while any(_state(f"/proc/{pid}") == "R" for pid in _peers):
        time.sleep(0.0005)


def _result(rank, pipe):
    try:
        error, result = pickle.loads(pipe.recv_bytes())
    except (EOFError, ConnectionError):
        raise RankRaised(f"rank {rank} died") from None
    if error:
        raise RankRaised(f"rank {rank}: {error}")
    return result


def _state(folder):
    with suppress(OSError):
        return Path(folder, "stat").read_text().rpartition(")")[2].split()[0]
    return None


def _sleepers(processes):
    """How often each thread has gone to sleep, or None unless all are asleep."""
    counts = {}
    try:
        for process in processes:
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                lines = (thread / "status").read_text().splitlines()
                status = dict(line.split(":", 1) for line in lines)
                if status["State"].split()[0] != "S":
                    return None
                if status["Name"].strip() != _TICKING:
                    counts[thread] = status["voluntary_ctxt_switches"]
    except OSError:  # A thread has just ended, or there is no /proc and only PATIENCE is left.
        return None
    return counts


def _serve(rank, world_size, folder, pipe):
    collect_less()
    _peers.extend(pid for pid in pipe.recv() if pid != os.getpid())
    join_world(rank, world_size, folder)
    with suppress(EOFError):
        while True:
            job = pipe.recv_bytes()
            try:
                function, args = pickle.loads(job)
                answer = pickle.dumps((None, function(rank, *args)))
            except Exception:
                answer = pickle.dumps((traceback.format_exc(), None))
            pipe.send_bytes(answer)
    os._exit(0)
