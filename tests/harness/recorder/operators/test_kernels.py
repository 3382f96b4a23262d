import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

from schedproof.specs.recording import events as e
from tests.harness.recorder.operators.traces import events_of, only, outcome


def test_sync_batch_norm_gives_the_values_of_one_batch():
    def program(rank):
        torch.manual_seed(0)
        batch, scale = torch.randn(5, 3, 2, requires_grad=True), torch.randn(5, 3, 2)
        plain = nn.BatchNorm1d(3)
        nn.init.normal_(plain.weight)
        synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)).cuda()
        rows = slice(2, 5) if rank else slice(0, 2)
        share = batch.detach()[rows].cuda().requires_grad_()
        whole, part = plain(batch), synced(share)
        (whole * scale).sum().backward()
        (part * scale[rows].cuda()).sum().backward()
        assert_close(part.cpu(), whole[rows])
        assert_close(share.grad.cpu(), batch.grad[rows])
        assert_close(synced.running_mean.cpu(), plain.running_mean)
        assert_close(synced.running_var.cpu(), plain.running_var)
        for ours, theirs in zip(synced.parameters(), plain.parameters(), strict=True):
            dist.all_reduce(ours.grad)
            assert_close(ours.grad.cpu(), theirs.grad)

    assert outcome(program) == ("proved", set())


def test_a_histogram_of_integers_has_its_values():
    def program(rank):
        experts = torch.tensor([0, 0, 2, 3, 3, 3, 4], dtype=torch.int32, device="cuda")
        counts = torch.histc(experts, bins=4, min=0, max=3)
        dist.all_reduce(counts)
        assert (counts.dtype, counts.tolist()) == (torch.int32, [4, 0, 2, 6])

    assert outcome(program) == ("proved", set())


def test_dtensor_attends_on_its_own_heads_and_draws_its_own_numbers():
    def program(rank):
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

        torch.manual_seed(0)
        mesh = init_device_mesh("cuda", (2,))
        whole = torch.randn(2, 4, 3, 8, device="cuda", requires_grad=True)
        heads = distribute_tensor(whole.detach(), mesh, [Shard(1)]).requires_grad_()
        attend = nn.functional.scaled_dot_product_attention
        expected, found = (attend(x, x, x, is_causal=True) for x in (whole, heads))
        assert found.placements == (Shard(1),)
        expected.square().sum().backward()
        found.square().sum().backward()
        assert_close(found.full_tensor(), expected)
        assert_close(heads.grad.full_tensor(), whole.grad)
        one, other = heads.detach().normal_().full_tensor().chunk(2, dim=1)
        assert not torch.equal(one, other)

    assert outcome(program) == ("proved", set())


def test_a_collective_inside_a_custom_operator_is_seen():
    def program(rank):
        @torch.library.custom_op("schedproof_tests::summed", mutates_args=("x",))
        def summed(x: torch.Tensor) -> None:
            dist.all_reduce(x[: rank + 1])

        summed(torch.ones(4, device="cuda"))

    assert outcome(program) == ("refuted", {"mismatched-message"})


def test_what_cannot_be_seen_into_is_named():
    def program(rank):
        class Hidden(torch.Tensor):
            @classmethod
            def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
                return 0

        Hidden._make_subclass(Hidden, torch.ones(1)).item()
        torch.ops.higher_order.while_loop(
            lambda x: x < 2, lambda x: (x + 1,), (torch.ones(()),), ()
        )

    assert {event.what for event in only(events_of(program), e.Unmodelled)} == {
        "the tensor subclass Hidden",
        "the higher-order operator while_loop",
    }


def test_a_sparse_gradient_is_on_the_device():
    def program(rank):
        table = nn.Embedding(4, 2, sparse=True).cuda()
        table(torch.arange(2, device="cuda")).sum().backward()
        assert table.weight.grad.is_cuda
        torch.optim.SGD(table.parameters(), lr=1).step()

    assert not only(events_of(program), e.Unmodelled)
