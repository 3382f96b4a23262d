"""Data parallelism beside each axis, and EP with TP, against the stock model on gloo ranks."""

import tempfile
import warnings

import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

from schedproof.core.inline.groups import process_groups
from schedproof.core.inline.rendering import render
from schedproof.core.inline.stock import read_config
from schedproof.specs.inline import steps as s
from tests.support.gloo import on_gloo
from tests.support.inline import ROUNDING, compare, imported, matches, render_tiny, stock_model

FAMILIES = {"tp": "llama", "cp": "llama", "ep": "qwen3_moe"}


def plain(model, ids, group):
    model(ids, use_cache=False).logits.square().sum().backward()


def accumulating(model, ids, group):
    for row in ids:
        plain(model, row[None], group)


def summing_itself(model, ids, group):
    (model(ids).logits.square().sum() / group.size()).backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, group=group)


def reducing_in_its_hooks(model, ids, group):
    works = []
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(
            lambda p: works.append(dist.all_reduce(p.grad.div_(2), group=group, async_op=True))
        )
    plain(model, ids, group)
    for work in works:
        work.wait()


def under_ddp(model, ids, group):
    wrapped = DistributedDataParallel(model, process_group=group, gradient_as_bucket_view=True)
    with wrapped.no_sync():
        plain(wrapped, ids[:1], group)
    plain(wrapped, ids[1:], group)


def under_fsdp(model, ids, group):
    mesh = dist.DeviceMesh.from_group(group, "cpu")
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    plain(model, ids, group)


def under_fsdp1(model, ids, group):
    options = {"process_group": group, "device_id": torch.device("cpu"), "use_orig_params": True}
    wrapped = FullyShardedDataParallel(model, **options)
    plain(wrapped, ids, group)
    with FullyShardedDataParallel.summon_full_params(wrapped, with_grads=True):
        return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def around_the_whole_model(model, ids, group):
    model.lm_head(model.model(ids).last_hidden_state).square().sum().backward()


def recomputing(model, ids, group):
    model.train().gradient_checkpointing_enable({"use_reentrant": True})
    plain(model, ids, group)


PROGRAMS = [
    *(accumulating, summing_itself, reducing_in_its_hooks, under_ddp, under_fsdp),
    *(under_fsdp1, around_the_whole_model, recomputing),
]


def replica(rendered, mesh):
    groups = process_groups(rendered.steps, mesh)
    stock = stock_model(read_config(rendered.config))
    with tempfile.TemporaryDirectory() as folder:
        module = imported(rendered, folder)
        model = getattr(module, rendered.class_name)(read_config(rendered.config))
    model.load_state_dict(stock.state_dict())
    return stock, module.parallelize(model, **groups), module, groups


def error(rendered, mesh, program=plain):
    """The largest error of a gradient, against the stock model's of the replicas' mean loss."""
    stock, model, module, groups = replica(rendered, mesh)
    ids = part = torch.randint(3, 64, (4, 8), generator=torch.Generator().manual_seed(1))
    for axis, dim in (("dp", 0), ("ep", 0), ("cp", 1)):
        if axis in groups:
            part = part.chunk(2, dim)[groups[axis].rank()]
    found = program(model, part, groups["dp"]) or {n: p.grad for n, p in model.named_parameters()}
    (stock(ids).logits.square().sum() / 2).backward()
    wanted = module.shard_state_dict({n: p.grad for n, p in stock.named_parameters()}, **groups)
    found = {n: g.full_tensor() if hasattr(g, "placements") else g for n, g in found.items()}
    return max(((found[n] - g).abs().max() / g.abs().max()).item() for n, g in wanted.items())


def partly_used(rendered, mesh):
    """Parameters that come after `parallelize`: one for each replica's loss, and one for none."""
    _, model, _, groups = replica(rendered, mesh)
    model.extra = torch.nn.ParameterList(torch.ones(()) for _ in range(3))
    mine = groups["dp"].rank()
    (model(torch.tensor([[3, 4]])).logits.sum() + model.extra[mine] * (mine + 1)).backward()
    return [None if p.grad is None else p.grad.item() for p in model.extra]


def four_ranks(rank, renderings):
    meshes = {a: init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", a)) for a in FAMILIES}
    found = {axis: error(renderings[axis], mesh) for axis, mesh in meshes.items()}
    tp, mesh = renderings["tp"], meshes["tp"]
    found |= {program.__name__: error(tp, mesh, program) for program in PROGRAMS}
    found["not divided"] = error(renderings["not divided"], mesh)
    found["partly used"] = partly_used(tp, mesh)
    found["axes of a slice"] = list(process_groups(tp.steps, mesh["tp"]))
    found["axes of a lone dp"] = list(process_groups(tp.steps, mesh["dp"]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found["axes of 0.2.0"] = list(process_groups(replace(tp.steps, replicas=None), mesh))
    found["warnings"] = [str(warning.message) for warning in caught]
    turned = init_device_mesh("cpu", (2, 2), mesh_dim_names=("tp", "ep"))
    found["ep with tp"] = [compare(renderings["both"], mesh=each) for each in (None, turned)]
    return found


@pytest.fixture(scope="module")
def ranks():
    renderings = {axis: render_tiny(family, **{axis: 2}) for axis, family in FAMILIES.items()}
    renderings["both"] = render_tiny("qwen3_moe", ep=2, tp=2)
    tp = renderings["tp"]
    wrong = replace(tp.steps, replicas=(s.SumGradients(),))
    renderings["not divided"] = render(tp.config, steps=wrong)
    return on_gloo(four_ranks, 4, renderings)


@pytest.mark.parametrize(
    "case", [*FAMILIES, *(program.__name__ for program in PROGRAMS if program is not under_fsdp1)]
)
def test_gradients_are_the_mean_over_replicas(ranks, case):
    assert max(found[case] for found in ranks) < ROUNDING


@pytest.mark.xfail(strict=True, reason="a TP shard inside FSDP1 gets wrong gradients")
def test_gradients_are_the_mean_under_fsdp1(ranks):
    assert max(found["under_fsdp1"] for found in ranks) < ROUNDING


def test_the_text_follows_wrong_steps(ranks):
    assert ranks[0]["not divided"] == pytest.approx(1, abs=1e-3)


def test_replicas_may_use_different_parameters(ranks):
    assert [found["partly used"] for found in ranks] == [[0.5, 1.0, None]] * 4


def test_a_mesh_of_one_dimension_has_no_replicas(ranks):
    assert ranks[0]["axes of a slice"] == ranks[0]["axes of a lone dp"] == ["tp"]


def test_a_released_bundle_says_that_it_does_not_average(ranks):
    assert ranks[0]["axes of 0.2.0"] == ["tp"]
    assert ["generate it again" in text for text in ranks[0]["warnings"]] == [True]


def test_ep_with_tp_matches_on_the_default_group_and_on_a_mesh(ranks):
    for found in ranks:
        assert all(map(matches, found["ep with tp"])), found["ep with tp"]
