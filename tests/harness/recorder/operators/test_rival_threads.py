"""Threads that could have met in another way than the recorded one."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.pool import ThreadPool

import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify
from schedproof.specs.recording.events import OnThread
from tests.support.wrong_programs import assert_not_proved, assert_twins_proved


def join_with_a_timeout(sound, rank):
    x = torch.ones(4)
    other = threading.Thread(target=x.neg_)
    other.start()
    other.join(None if sound else 600)
    x.neg_()
    dist.barrier()


def started(work):
    (thread := threading.Thread(target=work)).start()
    return thread


def after_the_main_thread(work):
    """In the recording `work` comes last, though no hand-off says so. Gives what lets it go."""
    gate = threading.Lock()
    gate.acquire()
    thread = started(lambda: (gate.acquire(), work()))
    return lambda: (gate.release(), thread.join())


def event_with_two_setters(sound, rank):
    x, done = torch.ones(4), threading.Event()
    finish = after_the_main_thread(int if sound else done.set)
    started(lambda: (x.neg_(), done.set()))
    done.wait()
    x.neg_()
    finish()
    dist.barrier()


def event_cleared_too_late(sound, rank):
    x, done, gate = torch.ones(4), threading.Event(), threading.Semaphore(0)
    done.set()
    if sound:
        done.clear()
    started(lambda: (sound or done.clear(), x.neg_(), done.set(), gate.release()))
    gate.acquire()
    done.wait()
    x.neg_()
    dist.barrier()


def queue_with_two_producers(sound, rank):
    x, line = torch.ones(4), queue.Queue()
    finish = after_the_main_thread(int if sound else lambda: line.put(None))
    started(lambda: line.put(x.neg_()))
    line.get()
    x.neg_()
    finish()
    dist.barrier()


def queue_with_two_consumers(sound, rank):
    x, line = torch.ones(4), queue.Queue()
    finish = after_the_main_thread(int if sound else line.get)
    started(lambda: (line.put(None), line.put(x.neg_()), line.put(None)))
    line.get(), line.get()
    x.neg_()
    finish()
    dist.barrier()


def jobs_that_one_worker_happened_to_run(sound, rank):
    x = torch.ones(4)
    with ThreadPoolExecutor(1 if sound else 2) as pool:
        first = pool.submit(x.neg_)
        while not (first.done() and pool._idle_semaphore._value):
            time.sleep(0.001)
        pool.submit(x.neg_)
    x.neg_()
    dist.barrier()


def jobs_of_a_multiprocessing_pool(sound, rank):
    x, y = torch.ones(4), torch.ones(4)
    pool = ThreadPool(2)
    for job in (x.neg_, int, (y if sound else x).neg_, int):
        pool.apply(job)
    pool.close()
    pool.join()
    x.neg_()
    dist.barrier()


FAULTS = {
    jobs_of_a_multiprocessing_pool: "no hand-off orders them",
    join_with_a_timeout: "no hand-off orders them",
    event_with_two_setters: "share one threading.Event",
    event_cleared_too_late: "share one threading.Event",
    queue_with_two_producers: "share one queue",
    queue_with_two_consumers: "share one queue",
    jobs_that_one_worker_happened_to_run: "no hand-off orders them",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))


def test_jobs_that_touch_nothing_do_not_each_cost_a_thread():
    def program(rank):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(int, range(100)))

    events = record(program, 1).ranks[0].events
    assert len({event.thread for event in events if isinstance(event, OnThread)}) <= 5


def test_ordinary_uses_of_threads_are_proved():
    def program(rank):
        xs, log = [torch.ones(4) for _ in range(8)], queue.Queue()
        threading.Thread(target=lambda: list(iter(log.get, None)), daemon=True).start()
        with ThreadPoolExecutor(3, initializer=int) as pool:
            for job in as_completed([pool.submit(x.neg_) for x in xs]):
                job.result().neg_()
            list(pool.map(log.put, range(8)))
            for x in xs:
                pool.submit(x.neg_)
        loader = torch.utils.data.DataLoader(xs, 2, num_workers=2, pin_memory=True)
        for batch in loader:
            dist.all_reduce(batch.cuda(non_blocking=True))

    report = verify(record(program, 2))
    assert report.verdict == "proved", str(report)
    assert any("which thread is first" in each for each in report.assumptions)
