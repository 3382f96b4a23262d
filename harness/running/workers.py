"""Runs one function over many items: in this process, on local processes, or on a Dask cluster.

The standard process pool fails every item once one process dies. Here each process holds one item
at a time, so the death is charged to that item alone.
"""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from schedproof.running.outcome import CallResult, WorkerLost
from schedproof.specs.errors import InputError
from schedproof.specs.io.stopping import tidying, uninterrupted

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


def run_all(
    function: Callable[[_Item], _Value],
    items: Iterable[_Item],
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    isolate: bool = False,
) -> Generator[tuple[int, _Value | WorkerLost], None, None]:
    """Gives (index, value) as the values arrive, each index exactly once.

    One job runs in this process, unless `isolate` asks for a process that may die. Elsewhere, the
    function, the items and the values must pickle, and an item may run more than once. What the
    function raises is raised here. Closing the iterator ends the work.
    """
    if jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}")
    if scheduler is not None:
        from schedproof.running.cluster import on_cluster

        return on_cluster(function, list(items), scheduler)
    if jobs == 1 and not isolate:
        return ((index, function(item)) for index, item in enumerate(items))
    return _on_processes(function, list(items), jobs)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _on_processes(
    function: Callable[[_Item], _Value], items: Sequence[_Item], jobs: int
) -> Generator[tuple[int, _Value | WorkerLost], None, None]:
    from multiprocessing.connection import wait

    fresh = deque(range(len(items)))
    retries: deque[int] = deque()
    busy: dict[_Worker, int] = {}
    workers: list[_Worker] = []

    def kill_all() -> None:
        while workers:
            workers[-1].kill()
            workers.pop()

    with tidying(kill_all):
        while fresh or retries or busy:
            # Retries come last and run alone, since it may be the others that took the memory.
            retrying = not fresh and not busy
            waiting, most = (retries, 1) if retrying else (fresh, jobs)
            if retrying:
                kill_all()
            while waiting and len(busy) < most:
                if len(workers) == len(busy):
                    with uninterrupted(), _unheard_by_children():
                        workers.append(_Worker())
                worker = next(each for each in workers if each not in busy)
                busy[worker] = waiting.popleft()
                with suppress(OSError):  # if it is dead, reading from it says so
                    worker.pipe.send((function, items[busy[worker]]))
            ready = wait([worker.pipe for worker in busy])
            for worker in [each for each in busy if each.pipe in ready]:
                index = busy.pop(worker)
                try:
                    outcome = worker.pipe.recv()
                except (EOFError, OSError):
                    cause = worker.cause_of_death()
                    workers.remove(worker)
                    if retrying:
                        yield index, WorkerLost(f"its worker process died twice: {cause}")
                    else:
                        retries.append(index)
                else:
                    yield index, outcome.result()


class _Worker:
    def __init__(self) -> None:
        import multiprocessing

        context = multiprocessing.get_context("spawn")  # a fork would copy other threads' locks
        self.pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,), daemon=True)
        self._process.start()
        far_end.close()

    def cause_of_death(self) -> str:
        self._process.join(1)
        self.kill()
        status = self._process.exitcode or 0
        if status == -9:
            return "it was killed, perhaps for lack of memory"
        return f"it got signal {-status}" if status < 0 else f"it exited with status {status}"

    def kill(self) -> None:
        if not self.pipe.closed:
            self._process.kill()
            _kill_group(self._process.pid)
            self._process.join()
            self.pipe.close()


def _kill_group(leader: int | None) -> None:
    """Ends a worker's children too, such as the solver's process."""
    if leader and hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


@contextmanager
def _unheard_by_children() -> Iterator[None]:
    """Ctrl-C is for the parent to act on, also while a worker is still starting."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # its start would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: "Connection") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setsid"):
        os.setsid()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(CallResult.of(*pipe.recv()))


def _die_with_parent() -> None:
    """For a parent that is killed outright, and so cannot end us."""
    import multiprocessing

    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _kill_group(os.getpid())
    os._exit(1)
