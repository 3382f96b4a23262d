"""Compact plans against autograd. Each run also holds every access to the cells of the plan."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from schedproof import verify
from schedproof.core.megakernel import MoeLayer, plan_moe
from schedproof.core.megakernel.executor import AccessError, HangError, compact, execute
from schedproof.specs.megakernel.config import TASK, TaskType, WaitMode
from tests.support.executor import SMALL_MOE, differing, moe_case
from tests.support.megakernel import copies, edit

pytestmark = pytest.mark.usefixtures("no_copies")

#: Two dispatch pieces but one combine piece, and four activation tasks for up to twelve tiles.
LAYER = replace(
    SMALL_MOE, lowering="compact", seq_size=12, dispatch_tile=2, combine_tile=7, swiglu_tile=2
)


def skewed(layer, weights, *, tokens=None, seed=0):
    """A routing in which experts are drawn by `weights`, and those of weight 0 stay empty."""
    odds = torch.tensor(weights, dtype=torch.float64).expand(
        layer.ep * (tokens or layer.seq_size), -1
    )
    chosen = odds.multinomial(layer.top_k, generator=torch.Generator().manual_seed(seed))
    return chosen.view(layer.ep, -1, layer.top_k)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("weights", "tokens"),
    [
        ([1, 1, 1, 1], 12),
        ([50, 5, 0, 1], 11),
        ([1, 1, 0, 0], 12),
        ([0, 1, 0, 1], 1),
        ([9, 1, 1, 0], 31),
    ],
    ids=["even", "skewed", "an-idle-rank", "one-token", "more-tokens-than-planned"],
)
def test_any_routing_gives_what_autograd_gives(backward, weights, tokens):
    layer = replace(LAYER, backward=backward)
    inputs, expected = moe_case(layer, skewed(layer, weights, tokens=tokens))
    found = execute(plan_moe(layer), inputs, seed=tokens, reuse_buffers=backward)
    assert not differing(found, expected)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("piece_rows", lambda start, rows, piece, pieces: (start, start + rows)),
        ("strided_tile", lambda task, turn, tasks: task + turn),
    ],
)
def test_a_task_that_takes_another_tasks_rows_is_caught(monkeypatch, name, wrong):
    inputs, _ = moe_case(LAYER, skewed(LAYER, [1, 1, 0, 0]))
    monkeypatch.setattr(compact, name, wrong)
    with pytest.raises(AccessError, match="does not declare"):
        execute(plan_moe(LAYER), inputs)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("after_silu", [False, True])
def test_the_other_options_hold_too(backward, after_silu):
    layer = replace(
        LAYER,
        backward=backward,
        swiglu_limit=0.5,
        clamp_after_silu=after_silu,
        weight_layout="EOI" if after_silu else "EIO",
        fp32_weight_grad=True,
        element_size=4,
        swiglu_tile=5,
        dispatch_tile=16,
        combine_tile=5,
    )
    inputs, expected = moe_case(layer, skewed(layer, [20, 0, 1, 3]))
    assert not differing(execute(plan_moe(layer), inputs, reuse_buffers=backward), expected)


@pytest.mark.nightly
@pytest.mark.parametrize("backward", [False, True])
def test_the_common_layer_gives_what_autograd_gives(backward):
    sizes = {"ep": 8, "seq_size": 4096, "experts": 128, "top_k": 8}
    layer = MoeLayer(tp=1, backward=backward, hidden=4, intermediate=2, **sizes)
    routing = skewed(layer, [0 if k % 7 == 0 else 1 / k for k in range(128)], tokens=1024)
    inputs, expected = moe_case(layer, routing)
    assert not differing(execute(plan_moe(layer), inputs, reuse_buffers=backward), expected)


@pytest.mark.parametrize(
    ("extra_1", "piece", "tiles"), [(0, (2, 4), [(2, 4)]), (2, (4, 7), [(2, 4), (6, 7)])]
)
def test_only_a_compact_task_takes_more_than_its_tile(extra_1, piece, tiles):
    task = SimpleNamespace(index=1, descriptor={"extra_1": extra_1, "task_split_value": 2})
    assert compact.transfer_rows(task, 0, 7, 2) == slice(*piece)
    assert compact.activation_tiles(task, slice(0, 7), 2) == [slice(*tile) for tile in tiles]


def test_each_row_has_the_cell_of_the_task_that_writes_it():
    """Five tokens go to one expert, in tiles of 2 rows."""
    tasks = np.zeros(4, TASK)
    tasks["task_type"] = TaskType.PUT, TaskType.SWIGLU, TaskType.SWIGLU, TaskType.PUT
    tasks["task_split_num"], tasks["task_split_value"][1] = (2, 2, 2, 3), 2
    routing = compact.CompactRouting(np.zeros((1, 5, 1), np.int64), tasks, local_experts=1)
    found = routing.logical_received(0), routing.logical_activations(0), routing.logical_sent(0)
    assert [cells.tolist() for cells in found] == [
        [0, 0, 0, 1, 1],
        [0, 0, 1, 1, 0],
        [0, 0, 1, 1, 2],
    ]
    assert all(cells.dtype.kind == "i" for cells in found)


def edit_window(config, chance):
    worker = chance.randrange(len(config.worker_queues))
    config.worker_queues[worker] = config.worker_queues[worker]._replace(
        depth=chance.choice([0, 2, 3, 256]), wait_mode=chance.choice(list(WaitMode))
    )


def move_far(config, chance):
    queue = config.vector_task_indices
    pair = chance.sample(range(len(queue)), 2)
    queue[pair] = queue[pair[::-1]]


@pytest.mark.parametrize("edits", [7, pytest.param(200, marks=pytest.mark.nightly)])
def test_an_edit_that_is_proved_gives_the_right_numbers(edits):
    chance, seen = random.Random(0), Counter()
    for backward in (False, True):
        layer = replace(LAYER, backward=backward)
        planned = plan_moe(layer)
        cases = [moe_case(layer, skewed(layer, w)) for w in ([1, 1, 1, 1], [9, 0, 3, 1])]
        for seed in range(edits):
            configs = copies(planned)
            for _ in range(chance.randint(1, 2)):
                change = chance.choice([edit, edit, edit_window, move_far])
                change(chance.choice(configs), chance)
            report = verify(configs, engine="graph", reuse_buffers=backward)
            for inputs, expected in cases:
                try:
                    found = execute(configs, inputs, seed=seed, reuse_buffers=backward)
                    outcome = "wrong" if differing(found, expected) else "right"
                except HangError:
                    outcome = "hangs"
                assert outcome != "hangs" or report.claim("deadlock-free").verdict != "proved"
                assert outcome == "right" or report.verdict != "proved"
                seen[str(report.verdict), outcome] += 1
    assert {("proved", "right"), ("refuted", "wrong"), ("refuted", "hangs")} <= set(seen)
