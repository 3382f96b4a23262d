import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist

from tests.harness.recorder.operators.traces import outcome


def joined(work):
    (helper := threading.Thread(target=work)).start()
    helper.join()


def pooled(work):
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()
    torch.zeros(1)
    pool.submit(work).result()


def queued(work):
    line = queue.Queue()
    threading.Thread(target=lambda: line.put(work())).start()
    line.get()


def signalled(work):
    done = threading.Event()
    threading.Thread(target=lambda: (work(), done.set())).start()
    done.wait()


def signalled_too_early(work):
    done = threading.Event()
    done.set()
    polled(lambda: (work(), done.set()))
    done.wait()


def polled(work):
    results = []
    threading.Thread(target=lambda: results.append(work())).start()
    while not results:
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("way", "verdict"),
    [(way, "proved") for way in (joined, pooled, queued, signalled)]
    + [(way, "unknown") for way in (polled, signalled_too_early)],
)
def test_a_thread_is_ordered_only_by_a_wait_that_is_seen(way, verdict):
    def program(rank):
        x = torch.ones(4, device="cuda")
        way(x.neg_)
        dist.all_reduce(x)

    assert outcome(program)[0] == verdict


def test_a_race_in_another_thread_is_found():
    def program(rank):
        x = torch.ones(4, device="cuda")
        work = dist.all_reduce(x, async_op=True)
        joined(x.neg_)
        work.wait()

    assert outcome(program) == ("refuted", {"race"})
