"""`run_all` on a Dask cluster.

Dask itself runs a dead worker's items again elsewhere. It would wait for ever on a cluster with no
workers, so that, like a lost scheduler, ends here with each unfinished item reported as lost.
"""

import logging
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

from schedproof import __version__
from schedproof.running.outcome import CallResult, WorkerLost
from schedproof.specs.errors import InputError

CONNECT_SECONDS = 5.0
#: How long a cluster may have no workers: time enough for one to be restarted.
EMPTY_SECONDS = 60.0
_POLL_SECONDS = 0.05


class _ClusterGoneError(Exception):
    """Nothing more can run."""


def on_cluster(
    function: Callable[[Any], Any], items: Sequence[Any], address: str
) -> Generator[tuple[int, Any], None, None]:
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("the scheduler's address is empty; is a shell variable unset?")
    if not items:
        return
    call = partial(_call, __version__, function)
    unfinished = dict(enumerate(items))
    with _connected(address) as client:
        try:
            for index, value in _gather(client, call, dict(unfinished)):
                if not isinstance(value, WorkerLost):
                    del unfinished[index]
                    yield index, value
            # Dask blames all the items of a dead worker, so each gets a try alone.
            for index in list(unfinished):
                [retried] = _gather(client, call, {index: items[index]})
                del unfinished[index]
                yield retried
        except _ClusterGoneError as error:
            for index in unfinished:
                yield index, WorkerLost(f"{address}: {error}")


def _call(version: str, function: Callable[[Any], Any], item: object) -> CallResult:
    if version != __version__:
        mismatch = f"a Dask worker has schedproof {__version__}, and this is {version}"
        return CallResult(error=InputError(f"{mismatch}: install one version on both"))
    return CallResult.of(function, item)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask, from the extra schedproof[cluster]") from None
    connect: Any = distributed.Client
    log = logging.getLogger("distributed")
    level = log.level
    log.setLevel(logging.CRITICAL + 1)  # it logs a traceback for what we report in a line
    try:
        try:
            with warnings.catch_warnings(action="ignore"):
                client = connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except Exception as error:  # Dask has no one type for this
            raise InputError(f"{address}: cannot reach a Dask scheduler there: {error}") from None
        try:
            yield client
        finally:
            client.close()
    finally:
        log.setLevel(level)


def _gather(
    client: Any, call: Callable[[Any], CallResult], items: dict[int, Any]
) -> Iterator[tuple[int, Any]]:
    with _asking():
        # A partial hides each item from Dask, which would look for keys and tasks inside it.
        futures = {i: client.submit(partial(call, item), pure=False) for i, item in items.items()}
    asked = staffed = time.monotonic()
    while futures:
        for index in [index for index, future in futures.items() if future.done()]:
            if outcome := _fetch(futures[index]):
                futures.pop(index).release()
                yield index, outcome.result()
        time.sleep(_POLL_SECONDS)
        if futures and time.monotonic() - asked > 1:
            asked = time.monotonic()
            with _asking():
                staffed = asked if client.nthreads() else staffed
            if asked - staffed > EMPTY_SECONDS:
                raise _ClusterGoneError(f"the cluster had no workers for {EMPTY_SECONDS:g} s")


def _fetch(future: Any) -> CallResult | None:
    """None if the value died with its worker, and is being computed again."""
    from distributed import KilledWorker

    try:
        outcome: CallResult = future.result(timeout=5)
    except TimeoutError:
        return None
    except KilledWorker:
        return CallResult(
            WorkerLost("each Dask worker that ran it died, perhaps for lack of memory")
        )
    except (CancelledError, OSError):
        raise _ClusterGoneError("the scheduler was lost, or cancelled the work") from None
    except Exception as error:
        raise InputError(
            f"the cluster cannot run the work; its scheduler and workers need schedproof "
            f"{__version__} and this Python: {error.__cause__ or error!r}"
        ) from None
    return outcome


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a closed client raises several types
        raise _ClusterGoneError(f"the scheduler was lost: {error}") from None
