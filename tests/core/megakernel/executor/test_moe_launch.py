from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import verify
from schedproof.core.megakernel import MoeLayer, plan_moe
from schedproof.core.megakernel.executor import AccessError, HangError, compact, execute, routing
from schedproof.specs.megakernel import moe_stages
from schedproof.specs.plan.columns import Mode
from tests.support.executor import SMALL_MOE, differing, even_moe_case, moe_case
from tests.support.limits import sampled_examples

BACKWARD = replace(SMALL_MOE, backward=True)


def divisors(n):
    return st.sampled_from([d for d in range(1, n + 1) if n % d == 0])


@st.composite
def routed_layers(draw):
    ep, local, seq = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(st.integers(2, 6))
    experts = ep * local
    limit = draw(st.sampled_from([None, 0.3, 1.5]))
    layer = MoeLayer(
        backward=draw(st.booleans()),
        mode=draw(st.sampled_from(["push", "pull"])),
        tp=1,
        ep=ep,
        seq_size=seq,
        experts=experts,
        top_k=draw(st.integers(1, min(3, experts))),
        dispatch_tile=draw(st.integers(1, seq + 2)),
        combine_tile=draw(st.integers(1, seq + 2)),
        swiglu_tile=draw(divisors(ep * seq)),
        hidden=draw(st.integers(1, 5)),
        intermediate=draw(st.integers(1, 3)),
        cube_cores=draw(st.integers(1, 4)),
        swiglu_limit=limit,
        clamp_after_silu=bool(limit) and draw(st.booleans()),
        weight_layout=draw(st.sampled_from(["EIO", "EOI"])),
        fp32_weight_grad=draw(st.booleans()),
        element_size=draw(st.sampled_from([2, 4])),
        lowering="dense",
        order=draw(st.sampled_from(["stage", "balanced"])),
    )
    # A small pool leaves experts empty and ranks starved; the smallest takes every token.
    pool = draw(st.permutations(range(experts)))[: draw(st.integers(layer.top_k, experts))]
    tokens = draw(st.sampled_from([seq, seq, seq - 1]))
    chosen = [draw(st.permutations(pool))[: layer.top_k] for _ in range(ep * tokens)]
    return layer, torch.tensor(chosen).view(ep, tokens, -1)


def check_equals_autograd(routed, reorder, reuse, seed):
    layer, chosen = routed
    inputs, expected = moe_case(layer, chosen)
    configs, reuse = plan_moe(layer, reorder=reorder), reuse and reorder and layer.backward
    assert not differing(execute(configs, inputs, seed=seed, reuse_buffers=reuse), expected)


any_run = given(routed_layers(), st.booleans(), st.booleans(), st.integers(0, 2**32))


@sampled_examples(every=3)
@any_run
def test_any_topology_routing_and_order_equals_autograd(routed, reorder, reuse, seed):
    check_equals_autograd(routed, reorder, reuse, seed)


@pytest.mark.nightly
@settings(max_examples=3000)
@any_run
def test_many_more_runs_equal_autograd(routed, reorder, reuse, seed):
    check_equals_autograd(routed, reorder, reuse, seed)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("mode", ["push", "pull"])
def test_one_expert_takes_every_token_and_the_other_rank_starves(backward, mode):
    layer = replace(SMALL_MOE, backward=backward, mode=mode, top_k=1)
    inputs, expected = moe_case(layer, torch.full((2, 4, 1), 3))
    assert not differing(execute(plan_moe(layer), inputs), expected)


@pytest.mark.parametrize("backward", [False, True])
def test_the_balanced_order_equals_autograd(backward):
    staged = replace(SMALL_MOE, backward=backward)
    configs = plan_moe(replace(staged, order="balanced"))
    assert (configs[0].vector_task_indices != plan_moe(staged)[0].vector_task_indices).any()
    inputs, expected = even_moe_case(staged)
    assert not differing(execute(configs, inputs, reuse_buffers=backward), expected)


def weakened(layer, event):
    configs = plan_moe(layer)
    configs[0].thresholds[event] -= 1
    return configs


@pytest.mark.parametrize("layer", [SMALL_MOE, BACKWARD])
@pytest.mark.parametrize("event", [1, 5, 7, 9, 11])
def test_the_witness_of_a_weak_wait_gives_wrong_numbers(layer, event):
    # Every tile has rows, since an empty one has nothing to race on.
    layer = replace(layer, top_k=4)
    configs, (inputs, expected) = weakened(layer, event), even_moe_case(layer)
    races = [finding for finding in verify(configs).findings if finding.claim == "race-free"]
    assert races
    for race in races:
        for tasks in (race.tasks, race.tasks[::-1]):
            assert differing(execute(configs, inputs, witness=replace(race, tasks=tasks)), expected)


def test_the_seed_alone_decides_whether_a_race_shows():
    layer = replace(SMALL_MOE, top_k=4)
    configs, (inputs, expected) = weakened(layer, 5), even_moe_case(layer)
    runs = [bool(differing(execute(configs, inputs, seed=s % 12), expected)) for s in range(24)]
    assert set(runs) == {False, True}
    assert runs[:12] == runs[12:]


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize("seed", range(3))
def test_reused_buffers_need_the_interleave(seed):
    inputs, expected = even_moe_case(BACKWARD)
    assert not differing(
        execute(plan_moe(BACKWARD), inputs, seed=seed, reuse_buffers=True), expected
    )
    configs = plan_moe(BACKWARD, reorder=False)
    race = next(f for f in verify(configs, reuse_buffers=True).findings if f.claim == "race-free")
    found = execute(configs, inputs, seed=seed, witness=race, reuse_buffers=True)
    assert differing(found, expected) == ["d_w2"]
    assert found["d_w2"].isfinite().all()
    assert not differing(execute(configs, inputs, seed=seed, witness=race), expected)


def test_a_shared_core_leaves_a_share_uncomputed():
    configs, (inputs, _) = plan_moe(SMALL_MOE), even_moe_case(SMALL_MOE)
    queue = configs[0].cube_task_indices
    queue[[1, 2]] = queue[[2, 1]]
    (finding,) = verify(configs).findings
    assert finding.code == "shared-core"
    poison = execute(configs, inputs, witness=finding)["saved_up"].isnan()
    for expert, columns in enumerate([[False] * 4 + [True] * 4, [True] * 4 + [False] * 4]):
        assert poison[inputs["routing"] == expert].tolist() == [columns] * 4
    assert not poison[inputs["routing"] >= 2].any()


def test_a_group_may_swap_its_cores():
    configs, (inputs, expected) = plan_moe(SMALL_MOE), even_moe_case(SMALL_MOE)
    queue = configs[0].cube_task_indices
    queue[[0, 1]] = queue[[1, 0]]
    assert not differing(execute(configs, inputs), expected)


def test_a_hang_is_reported():
    configs, (inputs, _) = plan_moe(SMALL_MOE), even_moe_case(SMALL_MOE)
    configs[1].thresholds[11] += 1
    assert verify(configs).claim("deadlock-free").verdict == "refuted"
    text = "hangs on 1 core: rank1/terminate waits for rank1/event11 to reach 9, and it stays at 8"
    with pytest.raises(HangError, match=text) as caught:
        execute(configs, inputs)
    assert caught.value.stuck == ("rank1/terminate",)


@pytest.mark.parametrize("stage", ["Transfer", "Matmul", "Activation", "Terminate"])
@pytest.mark.parametrize(
    "lie",
    [
        lambda touches: touches[1:],
        lambda touches: [*touches[:-1], touches[-1]._replace(start=touches[-1].start + 1)],
        lambda touches: [*touches[:-1], touches[-1]._replace(stop=touches[-1].stop - 1)],
        lambda touches: [*touches[1:], touches[0]._replace(rank=0)],
    ],
)
def test_a_declaration_that_says_too_little_is_caught(monkeypatch, stage, lie):
    layer = replace(SMALL_MOE, top_k=4)
    configs, (inputs, _) = plan_moe(layer), even_moe_case(layer)
    kind = getattr(moe_stages, stage)
    honest = kind.touches
    monkeypatch.setattr(kind, "touches", lambda self, rank: lie(honest(self, rank)))
    with pytest.raises(AccessError, match="which it does not declare"):
        execute(configs, inputs)


def test_a_write_declared_as_a_read_is_caught(monkeypatch):
    configs, (inputs, _) = plan_moe(SMALL_MOE), even_moe_case(SMALL_MOE)
    honest = moe_stages.Activation.touches

    def only_reads(self, rank):
        return [touch._replace(mode=Mode.READ) for touch in honest(self, rank)]

    monkeypatch.setattr(moe_stages.Activation, "touches", only_reads)
    with pytest.raises(AccessError, match=r"swiglu/\S+ writes logical row \d+ of rank./hidden,"):
        execute(configs, inputs)


@pytest.mark.parametrize(
    ("module", "name", "wrong"),
    [
        (compact, "tile_rows", lambda start, rows, j, h: (start + j * h, start + (j + 1) * h)),
        (routing, "next_start", lambda start, rows: start + rows + 1),
    ],
)
def test_a_kernel_that_strays_from_its_rows_is_caught(monkeypatch, module, name, wrong):
    configs, (inputs, _) = plan_moe(SMALL_MOE), even_moe_case(SMALL_MOE)
    monkeypatch.setattr(module, name, wrong)
    with pytest.raises(AccessError):
        execute(configs, inputs)


def test_a_reader_that_always_runs_too_early_gives_wrong_numbers():
    layer = replace(SMALL_MOE, cube_cores=1)
    configs, (inputs, expected) = plan_moe(layer), even_moe_case(layer)
    queue, waits = configs[0].vector_task_indices, configs[0].tasks["dependent_event"]
    queue[:] = [queue[-1], *queue[:-1]]
    waits[queue[0]] = 0
    (finding,) = verify(configs).findings
    assert finding.claim == "dependencies"
    assert differing(execute(configs, inputs, witness=finding), expected)


def test_a_launch_may_have_no_tokens():
    inputs, expected = moe_case(BACKWARD, torch.zeros(2, 0, 2, dtype=torch.long))
    assert not differing(execute(plan_moe(BACKWARD), inputs), expected)
