"""Real gloo processes follow the rules that the checker has for waits."""

import threading

import pytest
import torch
import torch.distributed as dist

from tests.support.fx import aten, c10d, graph, reordered, wait
from tests.support.gloo import on_gloo
from tests.support.gloo_pool import GlooPool, RanksHung
from tests.support.waiting import halo, overlapped, saving, scattered


def hangs(tensor):
    """A wait that hangs is left to its thread. On a busy machine, a slow one passes for that."""
    thread = threading.Thread(target=c10d.wait_tensor, args=(tensor,), daemon=True)
    thread.start()
    thread.join(0.3)
    return thread.is_alive()


def real_ranks(rank):
    wait_for, seen = c10d.wait_tensor, {}

    def ones():
        return torch.ones(4, 4)

    for batched in (False, True):
        x = ones()
        if rank:
            wait_for(c10d.irecv(x, 0, 0, "0"))
        elif batched:
            wait_for(c10d.batch_p2p_ops(["isend"], [1], [0], [x], "0")[0])
        else:
            wait_for(c10d.isend(x, 1, 0, "0"))
        seen.setdefault("second waits", []).append(not rank and hangs(x))
    seen["halo"] = [each[0].item() for each in overlapped(halo(rank))(ones(), 3 * ones())]

    undone = graph(**scattered(w=(aten.neg_.default, "%u"), v=wait("%q"), returns="u"))
    seen["undone"] = undone(ones(), ones())[0][0, 0].item()

    weight = torch.ones(2, 4, requires_grad=True)
    saving()(ones(), ones(), weight)[0].sum().backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        reordered(saving(), "c p q u m v")(ones(), ones(), weight)[0].sum().backward()

    flat = ones()
    rows = [c10d.all_reduce_(row, "sum", "0") for row in flat]
    p, q = c10d.all_reduce_coalesced([ones(), ones()], "sum", "0")
    wait_for(rows[0]), wait_for(p)
    seen["ended with another"] = [flat.min().item(), q.min().item()]
    wait_for(q)

    for name, launch in {
        "all_reduce": lambda x: c10d.all_reduce(x, "sum", "0"),
        "coalesced": lambda x: c10d.all_reduce_coalesced([x], "sum", "0")[0],
        "broadcast": lambda x: c10d.broadcast(x, 0, "0"),
        "all_gather": lambda x: c10d.all_gather_into_tensor(x, 2, "0"),
        "all_to_all": lambda x: c10d.all_to_all_single(x, [2, 2], [2, 2], "0"),
    }.items():
        # Rank 0's two worker threads are stuck in these until its message lets rank 1 join.
        if rank:
            wait_for(c10d.irecv(ones(), 0, 0, "0"))
        busy, x = [c10d.all_reduce(ones(), "sum", "0") for _ in range(2)], ones()
        result = launch(x)
        if not rank:
            x.fill_(9)
            wait_for(c10d.isend(ones(), 1, 0, "0"))
        seen[name] = wait_for(result).max().item()
        list(map(wait_for, busy))

    if rank:
        seen["tags"] = [wait_for(c10d.irecv(ones(), 0, tag, "0"))[0, 0].item() for tag in (2, 1)]
    else:
        list(map(wait_for, [c10d.isend(tag * ones(), 1, tag, "0") for tag in (1, 2)]))

    groups = [dist.new_group().group_name for _ in range(2)]
    crossed = [c10d.all_reduce(ones(), "sum", group) for group in groups[:: 1 - 2 * rank]]
    seen["crossed groups"] = [wait_for(each)[0, 0].item() for each in crossed]

    if rank:
        wait_for(c10d.isend(ones(), 0, 0, "0"))
        wait_for(c10d.isend(wait_for(c10d.irecv(ones(), 0, 0, "0")) + 1, 0, 0, "0"))
    else:
        p, q = c10d.batch_p2p_ops(["irecv"] * 2, [1, 1], [0, 0], [ones(), ones()], "0")
        wait_for(c10d.isend(wait_for(p) + 1, 1, 0, "0"))
        seen["batch"] = wait_for(q)[0, 0].item()
    return seen


def test_gloo_follows_its_rules():
    first, second = on_gloo(real_ranks)
    assert second["tags"] == [2, 1]
    assert first == {
        "second waits": [True, True],
        "halo": [-3],
        "undone": 2,
        "ended with another": [2, 2],
        "all_reduce": 2,
        "coalesced": 2,
        "broadcast": 1,
        "all_gather": 9,
        "all_to_all": 9,
        "crossed groups": [2, 2],
        "batch": 3,
    }


def halo_twice(rank, same_tensor):
    module, grid = halo(rank), torch.ones(4, 4)
    for _ in range(2):
        module(grid if same_tensor else grid.clone(), torch.ones(4, 4))
    return "finished"


def test_gloo_hangs_on_a_halos_second_run_with_the_same_tensor():
    with GlooPool(2, still=3) as pool:
        assert pool.run(halo_twice, False) == ["finished"] * 2
        with pytest.raises(RanksHung):
            pool.run(halo_twice, True)
