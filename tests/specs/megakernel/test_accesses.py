"""Every task's accesses, against loops that follow the layers' maths. No two sizes are equal."""

from itertools import product

import pytest

from schedproof.core.megakernel import MhcLayer, plan_mhc
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.plan.columns import Mode
from tests.support.megakernel import unordered

RANKS, LOCAL, TOKENS, CORES = 3, 2, 60, 5
DISPATCH, SWIGLU, COMBINE = 15, 36, 20
ROWS = RANKS * TOKENS
#: Each stage's row tensors and weights: those that it reads, and the one that it fills.
MATMULS = {
    False: {"up_proj": "received w1 up", "down_proj": "hidden w2 down"},
    True: {
        "act_grad": "received w2 d_hidden",
        "w2_grad": "saved_hidden received d_w2",
        "gate_grad": "d_up w1 d_input",
        "w1_grad": "saved_input d_up d_w1",
    },
}


def accesses(configs):
    """Empty ranges touch nothing, and are left out."""
    return {
        task.id: {
            (mode.field, *region)
            for mode in Mode
            for region in getattr(task, mode.field)
            if region[1] < region[2]
        }
        for task in lower(configs).plan.tasks()
    }


def transfers(backward, mode):
    source, result = ("d_output", "d_tokens") if backward else ("tokens", "output")
    for home, owner, local in product(range(RANKS), range(RANKS), range(LOCAL)):
        expert = owner * LOCAL + local
        at_home, at_owner = expert * TOKENS, local * ROWS + home * TOKENS
        for tile, row in enumerate(range(0, TOKENS, DISPATCH)):
            rank, way = (home, f"to{owner}") if mode == "push" else (owner, f"from{home}")
            yield (
                f"rank{rank}/dispatch/expert{expert}/{way}/tile{tile}",
                {
                    ("reads", f"rank{home}/{source}", at_home + row, at_home + row + DISPATCH),
                    ("writes", f"rank{owner}/received", at_owner + row, at_owner + row + DISPATCH),
                },
            )
        returned = f"rank{owner}/{'d_input' if backward else 'down'}"
        for tile, row in enumerate(range(0, TOKENS, COMBINE)):
            yield (
                f"rank{owner}/combine/expert{expert}/to{home}/tile{tile}",
                {
                    ("reads", returned, at_owner + row, at_owner + row + COMBINE),
                    ("writes", f"rank{home}/{result}", at_home + row, at_home + row + COMBINE),
                },
            )
        yield f"rank{home}/terminate", {("reads", f"rank{home}/{result}", 0, LOCAL * ROWS)}


def experts(backward):
    activation, *inputs, output = (
        ["swiglu_grad", "d_hidden", "saved_up", "d_up"] if backward else ["swiglu", "up", "hidden"]
    )
    for rank, local in product(range(RANKS), range(LOCAL)):
        expert = f"expert{rank * LOCAL + local}"
        for (stage, names), part in product(MATMULS[backward].items(), range(CORES)):
            sizes = {name: 1 if name.endswith(("w1", "w2")) else ROWS for name in names.split()}
            yield (
                f"rank{rank}/{stage}/{expert}/part{part}",
                {
                    (verb, f"rank{rank}/{name}", local * sizes[name], (local + 1) * sizes[name])
                    for verb, name in zip(("reads", "reads", "accumulates"), sizes, strict=True)
                },
            )
        for tile, row in enumerate(range(local * ROWS, (local + 1) * ROWS, SWIGLU)):
            yield (
                f"rank{rank}/{activation}/{expert}/tile{tile}",
                {
                    (
                        "writes" if name == output else "reads",
                        f"rank{rank}/{name}",
                        row,
                        row + SWIGLU,
                    )
                    for name in (*inputs, output)
                },
            )


@pytest.mark.parametrize("mode", ["push", "pull"])
@pytest.mark.parametrize("backward", [False, True])
def test_moe_tasks_touch_their_logical_rows(backward, mode):
    sizes = {"ep": RANKS, "experts": RANKS * LOCAL, "seq_size": TOKENS, "cube_cores": CORES}
    tiles = {"dispatch_tile": DISPATCH, "swiglu_tile": SWIGLU, "combine_tile": COMBINE}
    configs = unordered(backward=backward, mode=mode, hidden=7, intermediate=11, **sizes, **tiles)
    assert accesses(configs) == dict([*transfers(backward, mode), *experts(backward)])


def token_tiles(stage, tokens, height, reads, writes, parameters="", sums=()):
    for tile, row in enumerate(range(0, tokens, height)):
        slot = row % (256 // height * height)  # the ring of two cube cores
        touched = {("reads", f"rank0/{name}", 0, 1) for name in parameters.split()}
        touched |= {("accumulates", f"rank0/{n}", 0, 1 if n == "d_alpha" else 4) for n in sums}
        for verb, names in (("reads", reads), ("writes", writes)):
            for name in names.split():
                rows = (slot, slot + height) if name == "ring" else (row, min(row + height, tokens))
                touched.add((verb, f"rank0/{name}", *rows))
        yield f"rank0/{stage}/tile{tile}", touched


PREVIOUS = "previous_output residual previous_post_mix previous_residual_mix"
NEXT = "next_pre_mix next_post_mix next_residual_mix"


def gradients(names):
    return " ".join(f"d_{name}" for name in names.split())


@pytest.mark.parametrize(("tokens", "tile"), [(96, 32), (352, 32), (480, 96)])
def test_forward_mhc_tasks_touch_their_tokens_and_their_ring_slot(tokens, tile):
    stages = {
        "mhc_post": (PREVIOUS, "new_residual"),
        "mhc_norm_cast": ("new_residual", "inv_rms ring"),
        "mhc_projection": ("ring", "projected", "phi"),
        "mhc_input_mix": ("new_residual previous_pre_mix", "mixed"),
        "mhc_mapping": ("projected inv_rms", f"{NEXT} sinkhorn", "alpha bias"),
        "mhc_rms_norm": ("mixed", "block_input rstd", "norm_weight"),
    }
    expected = [task for s, uses in stages.items() for task in token_tiles(s, tokens, tile, *uses)]
    assert accesses(plan_mhc(MhcLayer(tokens=tokens, tile=tile, cube_cores=2))) == dict(expected)


@pytest.mark.parametrize(("tokens", "tile"), [(128, 32), (160, 32), (192, 64), (288, 96)])
def test_backward_mhc_tasks_touch_their_tokens_and_add_to_every_shard(tokens, tile):
    stages = {
        "rms_norm_grad": ("d_block_input mixed rstd", "d_mixed", "norm_weight", ["d_norm_weight"]),
        "mhc_grad_prev_a_and_mapping": (
            f"d_mixed {gradients(NEXT)} new_residual projected inv_rms sinkhorn",
            "d_previous_pre_mix d_projected d_inv_rms",
            "alpha bias",
            ["d_alpha", "d_bias"],
        ),
        "mhc_grad_prev_x_and_post": (
            "d_new_residual d_cast d_mixed d_inv_rms "
            f"new_residual inv_rms previous_pre_mix {PREVIOUS}",
            gradients(PREVIOUS),
        ),
    }
    expected = dict(t for s, uses in stages.items() for t in token_tiles(s, tokens, tile, *uses))
    cube = "d_projected new_residual", "d_cast", "phi", ["d_phi", "d_alpha", "d_bias"]
    expected |= token_tiles("mhc_grad_phi_rms", tokens, max(tile, 64), *cube)
    for shard in range(4):
        names = ["d_phi", "d_bias", "d_norm_weight", *([] if shard else ["d_alpha"])]
        zeroed = {("writes", f"rank0/{name}", shard, shard + 1) for name in names}
        expected[f"rank0/grad_output_init/shard{shard}"] = zeroed
    layer = MhcLayer(tokens=tokens, tile=tile, cube_cores=2, backward=True)
    assert accesses(plan_mhc(layer)) == expected
