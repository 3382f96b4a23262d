"""Collectives give true values. The programs check them, and a rank that fails says where."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

from schedproof import verify
from schedproof.specs.recording.events import Guessed, Started
from tests.support.groups import events, finished


def every_collective(rank):
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"

    def t(*values):
        return torch.tensor(values, device=device)

    Op = dist.ReduceOp
    folds = {Op.SUM: 15, Op.PRODUCT: 120, Op.MIN: 4, Op.MAX: 6, Op.BAND: 4, Op.BOR: 7, Op.BXOR: 7}
    for op, expected in folds.items():
        dist.all_reduce(x := t(4 + rank), op)
        assert x.item() == expected, op
    dist.all_reduce(x := t(rank * 1.0), Op.AVG)
    assert x.item() == 1
    dist.all_reduce(x := t(2.0), dist._make_nccl_premul_sum(rank + 0.5))
    assert x.item() == 9
    dist.all_reduce(x := t(rank + 1j))
    assert x.item() == 3 + 3j
    dist.all_reduce(t())
    dist.reduce(x := t(rank), 1)
    assert rank != 1 or x.item() == 3
    dist.broadcast(x := t(rank), 2)
    assert x.item() == 2
    dist.all_gather_single(x := t(0, 0, 0), t(rank))
    assert x.tolist() == [0, 1, 2]
    dist.all_gather(xs := [t(0), t(0, 0), t(0, 0, 0)], t(*[rank] * (rank + 1)))
    assert [x.tolist() for x in xs] == [[0], [1, 1], [2, 2, 2]]
    dist.reduce_scatter_single(x := t(0), t(1, 2, 3) + rank)
    assert x.item() == 3 * rank + 6
    dist.reduce_scatter(x := t(0), [t(1), t(2), t(3)])
    assert x.item() == 3 * rank + 3
    dist.gather(t(rank), xs := [t(9), t(9), t(9)] if rank == 1 else None, 1)
    assert rank != 1 or torch.cat(xs).tolist() == [0, 1, 2]
    dist.scatter(x := t(0), [t(5), t(6), t(7)] if rank == 2 else None, 2)
    assert x.item() == 5 + rank
    dist.all_to_all_single(
        x := t(*[9] * 3 * rank).long(), t(1, 2, 2) + 10 * rank, [rank] * 3, [0, 1, 2]
    )
    assert x.tolist() == [[], [1, 11, 21], [2, 2, 12, 12, 22, 22]][rank]
    dist.all_to_all(xs := [t(0), t(0), t(0)], [t(rank * 10 + peer) for peer in range(3)])
    assert torch.cat(xs).tolist() == [rank, 10 + rank, 20 + rank]
    dist.all_gather_object(names := [None] * 3, "x" * rank)
    assert names == ["", "x", "xx"]
    dist.broadcast_object_list(objects := [{"from": rank}], 1)
    assert objects == [{"from": 1}]
    with dist._coalescing_manager():
        dist.all_reduce(x := t(1))
        dist.all_reduce(y := t(2, 3))
    assert (x.tolist(), y.tolist()) == ([3], [6, 9])
    ring = [
        dist.P2POp(dist.isend, t(rank), (rank + 1) % 3),
        dist.P2POp(dist.irecv, x := t(9), (rank - 1) % 3),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert x.item() == (rank - 1) % 3
    ends = dist.new_group([2, 0], sort_ranks=False)
    if rank != 1:
        dist.all_gather_single(x := t(9, 9), t(rank), ends)
        assert x.tolist() == [2, 0]
    dist.barrier()


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_every_collective_gives_its_values(backend):
    report = verify(finished(every_collective, 3, backend=backend))
    assert report.verdict == "proved", str(report)


def test_every_functional_collective_gives_its_values():
    def program(rank):
        ops, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
        x, other = torch.tensor([1.0, 2.0], device="cuda") + 2 * rank, 1 - rank

        def got(result):
            return (
                [got(r) for r in result]
                if type(result) is list
                else ops.wait_tensor(result).tolist()
            )

        assert got(ops.all_reduce(x, "sum", name)) == [4, 6]
        assert got(ops.all_reduce_(x.clone(), "avg", name)) == [2, 3]
        assert got(ops.all_reduce_coalesced([x, x[:1]], "max", name)) == [[3, 4], [3]]
        assert got(ops.all_reduce_coalesced_([x.clone()], "min", name)) == [[1, 2]]
        assert got(ops.all_gather_into_tensor(x, 2, name)) == [1, 2, 3, 4]
        assert got(ops.all_gather_into_tensor_out(x, 2, name, out=x.new_empty(4))) == [1, 2, 3, 4]
        assert got(ops.all_gather_into_tensor_coalesced([x[:1], x[1:]], 2, name)) == [
            [1, 3],
            [2, 4],
        ]
        own = [4 + 2 * rank]
        assert got(ops.reduce_scatter_tensor(x, "sum", 2, name)) == own
        assert got(ops.reduce_scatter_tensor_out(x, "sum", 2, name, out=x.new_empty(1))) == own
        assert got(ops.reduce_scatter_tensor_coalesced([x, x], "sum", 2, name)) == [own, own]
        assert got(ops.all_to_all_single(x, [1, 1], [1, 1], name)) == [1 + rank, 3 + rank]
        assert got(ops.broadcast(x, 1, name)) == got(ops.broadcast_(x.clone(), 1, name)) == [3, 4]
        sent = ops.irecv(x.clone(), 0, 0, name) if rank else ops.isend(x, 1, 0, name)
        assert got(sent) == [[], [1, 2]][rank]
        both = ops.batch_p2p_ops(["isend", "irecv"], [other] * 2, [0, 0], [x, x.clone()], name)
        assert got(both) == [[], [1 + 2 * other, 2 + 2 * other]]
        moved = torch.ops._dtensor.shard_dim_alltoall(x[None], 0, 1, name)
        assert moved.is_cuda and moved.tolist() == [[1 + rank], [3 + rank]]
        dist.all_reduce(lazy := functional.all_reduce(x, "sum", dist.group.WORLD))
        assert lazy.tolist() == [8, 12]
        weight = x.clone().requires_grad_()
        ops.wait_tensor(
            torch.ops._c10d_functional_autograd.all_gather_into_tensor(weight, 2, name)
        ).sum().backward()
        assert weight.grad.tolist() == [2, 2]

    report = verify(finished(program))
    assert report.verdict == "proved", str(report)


def test_torch_has_no_functional_collective_that_is_not_covered():
    from schedproof.recorder.distributed.operators import COLLECTIVES

    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    theirs = {name for name in names if name.startswith(("_c10d_functional", "_dtensor"))}
    silent = {"_c10d_functional::_wrap_tensor_autograd", "_dtensor::mesh_get_process_group"}
    assert theirs - silent == {operator._schema.name for operator in COLLECTIVES}


def test_torch_has_no_method_of_a_group_that_is_not_covered():
    from schedproof.recorder.distributed.groups import RecordedGroup

    inherited = {name for name in vars(dist.ProcessGroup) if name not in vars(RecordedGroup)}
    assert {name for name in inherited if name[:2] != "__" and name.islower()} == {
        *("rank", "size", "bound_device_id", "boxed", "unbox", "use_pg_for_symm_mem_rendezvous"),
        *("_id", "_backend_id", "_register_backend", "_set_default_backend"),
        "_pybind11_conduit_v1_",
    }


def test_results_land_without_a_wait_of_their_own():
    def program(rank):
        dist.all_reduce(x := torch.ones(2, device="cuda"), async_op=True)
        torch.cuda.synchronize()
        assert x.tolist() == [2, 2]
        dist.all_reduce(x, async_op=True)
        dist.all_reduce(x, async_op=True).wait()
        assert x.tolist() == [8, 8]

    assert verify(finished(program)).verdict == "proved"


def test_a_wait_that_holds_only_a_stream_does_not_make_the_recording_stuck():
    def program(rank):
        hosts, x = dist.new_group(backend="gloo"), torch.ones(1, device="cuda")
        dist.all_reduce(x)
        if rank:
            dist.barrier(hosts)
        dist.all_reduce(x)
        if not rank:
            dist.barrier(hosts)
        assert x.item() == 4

    recording = finished(program)
    assert not events(recording, Guessed)
    assert verify(recording).verdict == "proved"


@pytest.mark.parametrize(("backend", "expected"), [("gloo", [2, 1]), ("nccl", [1, 2])])
def test_tags_count_on_gloo_alone(backend, expected):
    def program(rank):
        x = torch.tensor([1, 2], device="cuda" if backend == "nccl" else "cpu") * (1 - rank)
        for work in [
            dist.irecv(x[i : i + 1], 0, tag=1 - i) if rank else dist.isend(x[i : i + 1], 1, tag=i)
            for i in (0, 1)
        ]:
            work.wait()
        assert not rank or x.tolist() == expected

    assert verify(finished(program, backend=backend)).verdict == "proved"


def test_what_torch_refuses_is_refused_before_anything_is_launched():
    def program(rank):
        x, group = torch.ones(4, device="cuda"), dist.group.WORLD
        for error, words, call in [
            (ValueError, "group's size", lambda: dist.all_gather_single(x, x)),
            (ValueError, "group's size", lambda: dist.reduce_scatter_single(x, x)),
            (TypeError, "same type", lambda: dist.all_gather_single(x, x[:2].int())),
            (ValueError, "2 members", lambda: dist.all_gather([x], x)),
            (ValueError, "this member's", lambda: dist.all_gather([x[:1], x[:1]], x)),
            (RuntimeError, "splits", lambda: dist.all_to_all_single(x, x, [1, 2], [2, 2])),
            (RuntimeError, "equally", lambda: dist.all_to_all_single(x[:3], x[:3])),
            (ValueError, "lists of 2", lambda: dist.all_to_all([x], [x])),
            (ValueError, "root", lambda: group.broadcast(x, 2)),
            (ValueError, "peer", lambda: group.send([x], -1, 0)),
            (RuntimeError, "recvAnysource", lambda: dist.recv(x)),
        ]:
            with pytest.raises(error, match=words):
                call()

    assert not events(finished(program), Started)
