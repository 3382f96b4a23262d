"""Setting up groups, stores, mismatches, and jobs of which only some ranks are recorded."""

import psutil
import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify
from schedproof.specs.recording.events import Guessed, NewGroup, Started, Unmodelled
from schedproof.specs.recording.recording import Ending
from tests.support.groups import codes, events, finished


def ones(size=2):
    return torch.ones(size, device="cuda")


def test_every_form_of_init_works_again_after_a_destroy_and_opens_no_port(tmp_path):
    def program(rank):
        torch.cuda.set_device(rank)
        place = {"rank": rank, "world_size": 2}
        for options in [
            {},
            {"backend": "nccl", "device_id": torch.device("cuda", rank)},
            {"backend": "gloo", "init_method": "tcp://127.0.0.1:29999", **place},
            {"backend": "nccl", "init_method": f"file://{tmp_path}/store", **place},
            {"backend": "nccl", "store": dist.TCPStore("127.0.0.1", 29999, 2, not rank), **place},
        ]:
            dist.init_process_group(**options)
            dist.all_reduce(x := ones())
            assert x.tolist() == [2, 2]
            assert not psutil.Process().net_connections("inet") and not any(tmp_path.iterdir())
            dist.destroy_process_group()

    recording = finished(program, backend=None)
    assert [(g.name, g.backend, g.eager) for g in events(recording, NewGroup)] == [
        ("0", "nccl", False),
        ("0 #2", "nccl", True),
        ("0", "gloo", False),
        ("0 #3", "nccl", False),
        ("0 #4", "nccl", False),
    ]
    assert verify(recording).verdict == "proved"


def test_a_rank_that_init_is_told_wrongly_is_an_error():
    recording = record(lambda _: dist.init_process_group(rank=0, world_size=3), 1, backend=None)
    assert "given rank 0 of 3" in recording.ranks[0].detail


def test_a_mixed_group_chooses_its_back_end_by_the_tensor():
    def program(rank):
        dist.all_reduce(ones())
        dist.all_reduce(torch.ones(2))
        dist.barrier()

    recording = finished(program, backend="cpu:gloo,cuda:nccl")
    kinds = {group.group: group.backend for group in events(recording, NewGroup)}
    assert [kinds[s.group] for s in events(recording, Started)] == ["nccl", "gloo", "gloo"]


def test_an_asynchronous_checkpoint_communicates_from_its_own_thread(tmp_path):
    def program(rank):
        import torch.distributed.checkpoint as dcp

        dcp.async_save({"x": (x := ones())}, checkpoint_id=tmp_path / "snapshot").result()
        dist.all_reduce(x)

    report = verify(finished(program, backend="cpu:gloo,cuda:nccl"))
    assert report.verdict == "proved", str(report)


def test_a_mesh_splits_the_communicator_of_an_eager_group():
    def program(rank):
        dist.init_process_group("nccl", device_id=rank)
        mesh = dist.init_device_mesh("cuda", (3, 1), mesh_dim_names=("dp", "tp"))
        dist.all_reduce(x := ones(), group=mesh.get_group("dp"))
        ends = dist.split_group(split_ranks=[[0, 2]])
        assert (ends is None) == (rank == 1)
        if ends:
            dist.all_reduce(x, group=ends)
        assert x[0].item() == (3 if rank == 1 else 6)

    assert verify(finished(program, 3, backend=None)).verdict == "proved"


def test_an_eager_split_that_a_rank_stays_away_from_hangs():
    def program(rank):
        dist.init_process_group("nccl", device_id=rank)
        if rank == 0:
            dist.new_group([0])
        dist.all_reduce(ones())

    assert "deadlock" in codes(verify(record(program, 2, backend=None)))


def test_a_store_carries_values_but_a_run_that_reads_one_is_not_proved():
    def program(rank):
        store = dist.PrefixStore("mine", dist.TCPStore("127.0.0.1", 29998, 2, not rank))
        store.set(f"from {rank}", f"hello {rank}")
        assert store.get(f"from {1 - rank}") == b"hello %d" % (1 - rank)
        store.add("count", 1 + rank)
        dist.barrier()
        assert store.add("count", 0) == 3
        assert store.compare_set(f"own {rank}", "", "a") == b"a"
        assert store.compare_set(f"own {rank}", "b", "c") == b"a"
        assert store.delete_key(f"own {rank}") and not store.check([f"own {rank}"])
        assert store.num_keys() >= 3
        with pytest.raises(RuntimeError, match="no rank can set"):
            store.get("never")

    report = verify(finished(program))
    assert report.verdict == "unknown" and "store" in str(report)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: dist.recv(torch.ones(1)), "a receive from any source"),
        (lambda: dist.all_reduce(torch.ones(1).to_sparse()), "sparse"),
        (lambda: dist.new_group(backend="ucc"), "the back end ucc"),
        (lambda: dist.ProcessGroupGloo(dist.HashStore(), 0, 1), "without new_group"),
        (lambda: torch.futures.Future(devices=["cuda"]), "a Future"),
        (lambda: dist.rpc.init_rpc("worker"), "rpc"),
        (lambda: dist.group.WORLD.register_pre_hook(0, print), "a hook on a process group"),
        (lambda: dist.group.WORLD.reconfigure(None), "reconfiguring"),
        (lambda: dist.group.WORLD.new_window(), "one-sided"),
        (lambda: dist.group.WORLD.gather_single(), "gather_single"),
        (lambda: dist.irecv(torch.ones(1), 0).is_completed(), "only wait() completes"),
    ],
)
def test_what_cannot_be_imitated_is_named_and_ends_the_rank(call, name):
    recording = record(lambda rank: call(), 1, backend="gloo")
    assert name in events(recording, Unmodelled)[-1].what
    assert recording.ranks[0].ending is Ending.STOPPED


@pytest.mark.parametrize(
    "call",
    [
        lambda rank: dist.all_reduce(torch.ones(1 + rank)),
        lambda rank: dist.broadcast(torch.ones(1), rank),
        lambda rank: (dist.barrier, dist.monitored_barrier)[rank](),
        lambda rank: (dist.send, dist.recv)[rank](torch.ones(1 + rank), 1 - rank),
        lambda rank: dist.all_to_all_single(torch.ones(3), torch.ones(3), [1, 2], [1, 2]),
    ],
)
def test_a_mismatch_stops_the_ranks_and_no_handler_communicates_after_it(call):
    def program(rank):
        try:
            call(rank)
        finally:
            dist.barrier()

    recording = record(program, 2, backend="gloo")
    assert {trace.ending for trace in recording.ranks.values()} == {Ending.STOPPED}
    assert len(events(recording, Started, rank=1)) == 1
    assert "mismatched-message" in codes(verify(recording))


def test_ddp_needs_no_guess_when_only_some_ranks_are_recorded():
    def program(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
        for _ in range(3):
            model(ones()).sum().backward()
        dist.broadcast(x := ones() * rank, 1)
        assert x.tolist() == [1, 1]

    assert verify(finished(program, 16, ranks=[0, 1])).verdict == "proved"


def test_the_host_guesses_what_an_absent_rank_has_a_part_in():
    def program(rank):
        dist.all_reduce(x := ones(1))
        x.item()
        dist.all_gather_object(names := [None] * 4, f"rank {rank}")
        assert names == ["rank 0", "rank 1", "rank 0", "rank 0"]
        dist.broadcast_object_list(names, 3)
        assert names[1] == "rank 1"

    recording = finished(program, 4, ranks=[0, 1])
    assert [guess.what for guess in events(recording, Guessed)] == [
        "item read a tensor that was not computed",
        "the objects of the ranks that are not recorded",
        "the objects of rank 3, which is not recorded",
    ]
    assert verify(recording).verdict == "unknown"


def test_large_hollow_tensors_are_never_copied():
    def program(rank):
        before = psutil.Process().memory_info().rss
        whole = torch.empty(1 << 28, device="cuda")
        dist.all_gather_single(whole, part := torch.empty(1 << 27, device="cuda"))
        dist.reduce_scatter_single(part, whole)
        (dist.send, dist.recv)[rank](whole, 1 - rank)
        assert psutil.Process().memory_info().rss - before < 1 << 27
        dist.all_reduce(x := ones())
        assert x.tolist() == [2, 2]

    assert verify(finished(program, hollow=True)).verdict == "proved"
