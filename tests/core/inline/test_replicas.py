"""Data parallelism beside each axis, and EP with TP, against the stock model on gloo ranks."""

import tempfile
import warnings
from functools import partial

import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel

from schedproof.core.inline import generate, load
from schedproof.core.inline.cutting import cut_down
from schedproof.core.inline.groups import process_groups
from schedproof.core.inline.rendering import render
from schedproof.core.inline.stock import read_config
from schedproof.core.inline.version1.rendering import render as render_version1
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s
from tests.support.gloo import on_gloo
from tests.support.inline import (
    ROUNDING,
    compare,
    imported,
    matches,
    render_tiny,
    stock_model,
    tiny,
)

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


def inner_modules(model, inner):
    linears = [each for each in model.model.layers.modules() if type(each) is torch.nn.Linear]
    return {"whole": [], "layers": list(model.model.layers), "linears": linears}[inner]


def under_fsdp2(model, ids, group, inner="layers"):
    mesh = dist.DeviceMesh.from_group(group, "cpu")
    for module in (*inner_modules(model, inner), model):
        fully_shard(module, mesh=mesh)
    plain(model, ids, group)


def under_fsdp1(model, ids, group, inner="whole", original=True):
    wrapped = FullyShardedDataParallel(
        model,
        process_group=group,
        device_id=torch.device("cpu"),
        use_orig_params=original,
        auto_wrap_policy=ModuleWrapPolicy(set(map(type, inner_modules(model, inner)))),
    )
    plain(wrapped, ids, group)
    if original:
        with FullyShardedDataParallel.summon_full_params(wrapped, with_grads=True):
            return {name: parameter.grad.clone() for name, parameter in wrapped.named_parameters()}
    # torch cannot gather the gradients of flat parameters, so put them in the weights' place.
    for flat in wrapped.parameters():
        flat.data.copy_(flat.grad)
    with FullyShardedDataParallel.summon_full_params(wrapped):
        return {name: parameter.detach().clone() for name, parameter in wrapped.named_parameters()}


def around_the_whole_model(model, ids, group):
    model.lm_head(model.model(ids).last_hidden_state).square().sum().backward()


def recomputing(model, ids, group):
    model.train().gradient_checkpointing_enable({"use_reentrant": True})
    plain(model, ids, group)


PROGRAMS = [
    *(accumulating, summing_itself, reducing_in_its_hooks, under_ddp, under_fsdp2),
    *(under_fsdp1, around_the_whole_model, recomputing),
]
WRAPPERS = {
    "fsdp2": under_fsdp2,
    "fsdp1": under_fsdp1,
    "flat fsdp1": partial(under_fsdp1, original=False),
}
WRAPPINGS = [
    (axis, wrapper, inner)
    for axis in FAMILIES
    for wrapper in WRAPPERS
    for inner in ("whole", "layers", "linears")
]


def replica(rendered, mesh):
    groups = process_groups(rendered.steps, mesh, average_gradients=True)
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


def error_or_refusal(rendered, mesh, wrapper, inner):
    try:
        return error(rendered, mesh, partial(WRAPPERS[wrapper], inner=inner))
    except ValueError as refusal:
        return str(refusal)


def loaded(bundle, mesh, **choice):
    """How far the replicas' gradients are apart, and where `load` warned of what."""
    state = stock_model(tiny("llama")).state_dict()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = load(bundle, state_dict=state, mesh=mesh, **choice)
        replica = mesh.get_local_rank("dp")
        for _ in range(1 if choice.get("average_gradients") else 1 + replica):
            plain(model, torch.tensor([[3, 4 + replica]]), None)
    both = [torch.empty_like(model.model.norm.weight) for _ in range(2)]
    dist.all_gather(both, model.model.norm.weight.grad, group=mesh.get_group("dp"))
    return torch.dist(*both).item(), [(each.filename, str(each.message)) for each in caught]


def refusal(steps, mesh, average=True):
    with pytest.raises(InputError) as caught:
        process_groups(steps, mesh, average_gradients=average)
    return str(caught.value)


def sample(rank, tp, bundle):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    found = {"fsdp1": error(tp, mesh, under_fsdp1), "plain": error(tp, mesh)}
    found["fsdp1 on linears"] = error_or_refusal(tp, mesh, "fsdp1", "linears")
    found["partly used"] = partly_used(tp, mesh)
    found["not given"] = loaded(bundle, mesh)
    found |= {choice: loaded(bundle, mesh, average_gradients=choice) for choice in (True, False)}
    found["axes of a lone dp"] = list(process_groups(tp.steps, mesh["dp"]))
    found["no dp"] = [refusal(tp.steps, each) for each in (None, mesh["tp"], mesh["dp"])]
    found["no bool"] = refusal(tp.steps, mesh, "no")
    found["0.2.0"] = refusal(replace(tp.steps, replicas=None), mesh)
    return found


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    bundle = generate(tiny("llama"), tmp_path_factory.mktemp("replicas") / "bundle", tp=2)
    return on_gloo(sample, 4, render_tiny("llama", tp=2), bundle)


@pytest.mark.parametrize("case", ["plain", "fsdp1"])
def test_a_tp_shards_gradients_are_the_mean_over_replicas(sampled, case):
    assert max(found[case] for found in sampled) < ROUNDING


def test_fsdp_that_hides_a_row_bias_is_refused(sampled):
    assert all("hides o_proj.bias" in found["fsdp1 on linears"] for found in sampled)


def test_replicas_may_use_different_parameters(sampled):
    assert [found["partly used"] for found in sampled] == [[0.5, 1.0, None]] * 4


def test_load_averages_when_asked(sampled):
    assert [found[True] for found in sampled] == [(0, [])] * 4


@pytest.mark.parametrize("choice", [False, "not given"])
def test_otherwise_replicas_keep_their_gradients_and_may_run_uneven_passes(sampled, choice):
    assert min(found[choice][0] for found in sampled) > 1


def test_load_warns_once_if_the_choice_is_not_made(sampled):
    for found in sampled:
        [(file, text)] = found["not given"][1]
        assert file == __file__
        assert "average_gradients=True" in text
        assert "average_gradients=False" in text
        assert found[False][1] == []


def test_a_mesh_of_one_dimension_has_no_replicas(sampled):
    assert sampled[0]["axes of a lone dp"] == ["tp"]


def test_averaging_that_cannot_be_done_is_refused(sampled):
    assert all("needs a mesh with a dimension named 'dp'" in text for text in sampled[0]["no dp"])
    assert "must be True or False" in sampled[0]["no bool"]
    assert "generate it again" in sampled[0]["0.2.0"]


def released_warnings(rendered, mesh, program):
    with tempfile.TemporaryDirectory() as folder:
        module = imported(rendered, folder)
        model = getattr(module, rendered.class_name)(read_config(rendered.config))
    cut_down(module, model, {"tp": mesh.get_group("tp")})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program(model, torch.tensor([[3, 4]]), mesh.get_group("dp"))
    return sum("Generate the bundle again" in str(each.message) for each in caught)


def four_ranks(rank, renderings):
    grids = {a: init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", a)) for a in FAMILIES}
    found = {axis: error(renderings[axis], mesh) for axis, mesh in grids.items()}
    tp, mesh = renderings["tp"], grids["tp"]
    found |= {program.__name__: error(tp, mesh, program) for program in PROGRAMS}
    for axis, *wrapping in WRAPPINGS:
        found[axis, *wrapping] = error_or_refusal(renderings[axis], grids[axis], *wrapping)
    found["0.2.0"] = [
        released_warnings(renderings["0.2.0"], mesh, program)
        for program in (plain, under_fsdp1, under_fsdp2)
    ]
    found["not divided"] = error(renderings["not divided"], mesh)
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
    renderings["0.2.0"] = render_version1(
        tp.config, tp=2, ep=1, cp=1, overrides={}, trust_remote_code=False
    )
    return on_gloo(four_ranks, 4, renderings)


@pytest.mark.nightly
@pytest.mark.parametrize("case", [*FAMILIES, *(program.__name__ for program in PROGRAMS)])
def test_gradients_are_the_mean_over_replicas(ranks, case):
    assert max(found[case] for found in ranks) < ROUNDING


@pytest.mark.nightly
@pytest.mark.parametrize(("axis", "wrapper", "inner"), WRAPPINGS)
def test_a_shard_inside_fsdp_is_right_or_refused(ranks, axis, wrapper, inner):
    right = inner != "linears" if axis == "tp" else inner == "whole" and wrapper != "flat fsdp1"
    for result in (found[axis, wrapper, inner] for found in ranks):
        assert result < ROUNDING if right else "FSDP" in result


@pytest.mark.nightly
def test_a_released_bundle_warns_inside_fsdp(ranks):
    assert ranks[0]["0.2.0"] == [0, 1, 1]


@pytest.mark.nightly
def test_the_text_follows_wrong_steps(ranks):
    assert ranks[0]["not divided"] == pytest.approx(1, abs=1e-3)


@pytest.mark.nightly
def test_ep_with_tp_matches_on_the_default_group_and_on_a_mesh(ranks):
    for found in ranks:
        assert all(map(matches, found["ep with tp"])), found["ep with tp"]
