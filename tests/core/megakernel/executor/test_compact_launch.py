"""Compact plans against autograd. Each run also holds every access to the cells of the plan."""

from dataclasses import replace

import pytest
import torch

from schedproof.core.megakernel import plan_moe
from schedproof.core.megakernel.executor import AccessError, compact, execute
from tests.support.executor import SMALL_MOE, differing, moe_case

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
