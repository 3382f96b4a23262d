"""What waits hold up, what works keep alive, and futures."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify
from schedproof.specs.recording.events import (
    DEFAULT_STREAM,
    HOST_STREAM,
    AwaitedWork,
    Freed,
    Guessed,
    Started,
    Stepped,
    Unmodelled,
)
from schedproof.specs.recording.recording import Ending
from tests.support.groups import codes, events, finished


def ones(size=2):
    return torch.ones(size, device="cuda")


def test_a_wait_holds_the_host_only_with_a_timeout_when_told_to_block_or_for_host_tensors():
    def program(rank):
        dist.all_reduce(ones(), async_op=True).wait()
        dist.all_reduce(ones(), async_op=True).wait(timedelta(seconds=1))
        os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
        dist.all_reduce(ones(), group=dist.new_group(), async_op=True).wait()
        for x in (ones(), torch.ones(2)):
            dist.all_reduce(x, group=dist.new_group(backend="gloo"), async_op=True).wait()

    recording = finished(program)
    waits = events(recording, AwaitedWork)
    held = [{w.stream for w in waits if w.work == s.work} for s in events(recording, Started)]
    both = {DEFAULT_STREAM, HOST_STREAM}
    assert held == [{DEFAULT_STREAM}, both, both, {DEFAULT_STREAM}, {HOST_STREAM}]


def test_inputs_are_kept_until_the_wait_and_results_for_as_long_as_the_work():
    def program(rank):
        from schedproof.recorder.trace import trace

        work = dist.all_gather_single(ones(4), ones(2), async_op=True)
        trace.add(Stepped())
        work.wait()
        trace.add(Stepped())
        del work
        trace.add(Stepped())

    recording = finished(program)
    [operation] = events(recording, Started)[0].operations
    given, result = Freed(operation.reads[0].buffer), Freed(operation.writes[0].buffer)
    assert events(recording, Freed, Stepped) == [Stepped(), given, Stepped(), result, Stepped()]


@pytest.mark.parametrize(("waits", "verdict"), [("future", "proved"), ("work", "refuted")])
def test_a_wait_on_a_side_stream_frees_the_inputs_early_but_a_future_does_not(waits, verdict):
    def program(rank):
        work = dist.all_gather_single(ones(4), ones(2), async_op=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            (work if waits == "work" else work.get_future()).wait()
        ones(2)

    assert verify(finished(program)).verdict == verdict


def test_labels_name_short_strings_but_no_secret_and_keep_no_tensor_alive():
    def program(rank):
        import weakref

        name, api_token, long, x = "loss", "abc", "x" * 99, ones()
        dist.all_reduce(x)
        storage = weakref.ref(x.untyped_storage())
        del x
        assert storage() is None
        held = locals()
        dist.all_reduce(ones())
        assert held["name"] == "loss"

    assert events(finished(program), Started)[0].labels == (("program.name", "loss"),)


def waits(work):
    work.get_future().wait()


def waits_for_all(work):
    torch.futures.wait_all([work.get_future()])


def chains(work):
    assert work.get_future().then(lambda f: f.value()[0].mul_(1)).wait().tolist() == [2, 2]


def polls(work):
    while not work.is_completed():
        pass


def only_takes_the_value(work):
    work.get_future().value()[0].neg()


def only_chains(work):
    work.get_future().then(lambda future: future.value()[0].mul_(1))


def looks_once(work):
    work.is_completed()


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize(
    ("uses", "verdict"),
    [
        ((waits, waits_for_all, chains, polls), "proved"),
        ((only_takes_the_value,), "refuted"),
        ((only_chains,), "refuted"),
        ((looks_once,), "refuted"),
    ],
)
def test_only_a_true_wait_orders_what_follows(backend, uses, verdict):
    def program(rank):
        for use in uses:
            x = ones() if backend == "nccl" else torch.ones(2)
            use(dist.all_reduce(x, async_op=True))
            assert (x + 1).tolist() == [3, 3]

    report = verify(finished(program, backend=backend))
    if (backend, uses) == ("gloo", (only_chains,)):
        verdict = "unknown"  # The callback has its own thread, and a lock might order the two.
    assert report.verdict == verdict, str(report)
    assert codes(report) <= {"race"}


def test_ddp_averages_gradients_with_and_without_a_hook():
    def program(rank):
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

        for hook in (None, fp16_compress_hook):
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
            if hook:
                model.register_comm_hook(None, hook)
            for _ in range(3):
                model.zero_grad()
                model(ones() * (1 + 2 * rank)).sum().backward()
                assert model.module.weight.grad.tolist() == [[2, 2]]

    report = verify(finished(program))
    assert report.verdict == "proved", str(report)


def test_one_waiting_thread_does_not_make_its_rank_stuck():
    def program(rank):
        groups, x = [dist.new_group(), dist.new_group()], torch.ones(2, 1)
        with ThreadPoolExecutor(1) as pool:
            # Each rank's first wait is for the collective that the other starts last.
            first = pool.submit(dist.all_reduce, x[0], group=groups[rank])
            threading.Event().wait(0.4)
            dist.all_reduce(x[1], group=groups[1 - rank])
            first.result()
        assert x.tolist() == [[2], [2]]

    assert not events(finished(program, backend="gloo"), Guessed, Unmodelled)


def test_a_run_is_stuck_when_the_other_threads_only_wait():
    def program(rank):
        threading.Thread(target=threading.Event().wait, args=(999,), daemon=True).start()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(dist.recv, torch.ones(1), 1 - rank).result()

    recording = record(program, 2, backend="gloo", timeout=120)
    assert Ending.LIMIT not in {trace.ending for trace in recording.ranks.values()}
    assert events(recording, Guessed)
    assert verify(recording).verdict != "proved"
