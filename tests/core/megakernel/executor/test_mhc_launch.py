import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import verify
from schedproof.core.megakernel.executor import AccessError, execute, mhc
from schedproof.core.megakernel.mhc import MhcLayer, plan_mhc
from schedproof.specs.errors import InputError
from tests.support.executor import differing, mhc_case
from tests.support.limits import sampled_examples
from tests.support.shared import megakernel_figures


def plan(tokens, *, cube_cores=1, **sizes):
    return plan_mhc(MhcLayer(tokens=tokens, cube_cores=cube_cores, **sizes))[0]


def both_passes(inputs, seed=0, **sizes):
    tokens = len(inputs["residual"])
    forward = execute(plan(tokens, **sizes), inputs, seed=seed)
    return forward | execute(plan(tokens, backward=True, **sizes), inputs | forward, seed=seed)


def check_equals_autograd(tokens, hidden, tile, cores, seed):
    inputs, outputs, gradients = mhc_case(tokens, hidden)
    assert not differing(
        both_passes(inputs, seed, tile=tile, cube_cores=cores), outputs | gradients
    )


any_run = given(
    st.integers(1, 400),
    st.integers(2, 8),
    st.sampled_from([32, 64, 96]),
    st.integers(1, 3),
    st.integers(0, 2**32),
)


@sampled_examples(30, every=2)
@any_run
def test_any_size_and_order_equals_autograd(tokens, hidden, tile, cores, seed):
    check_equals_autograd(tokens, hidden, tile, cores, seed)


@pytest.mark.nightly
@settings(max_examples=1000)
@any_run
def test_many_more_runs_equal_autograd(tokens, hidden, tile, cores, seed):
    check_equals_autograd(tokens, hidden, tile, cores, seed)


def test_the_reference_numbers_are_matched():
    data = megakernel_figures("numeric_mhc_T3_H8")

    def tensors(values, gradients):
        named = data[values] | {f"d_{name}": grad for name, grad in data[gradients].items()}
        return {name: torch.tensor(rows, dtype=torch.float64) for name, rows in named.items()}

    found = both_passes(tensors("inputs", "output_grads"))
    assert not differing(found, tensors("outputs", "input_grads"))


def races(config):
    found = [finding for finding in verify(config).findings if finding.claim == "race-free"]
    assert found
    return found


def test_without_the_ring_wait_a_witness_overwrites_a_live_slot():
    config, (inputs, outputs, _) = plan(300), mhc_case(300, 4)
    assert not differing(execute(config, inputs), outputs)
    config.tasks["dependent_event"][10:20] = 0
    for race in races(config):
        assert "next_residual_mix" in differing(execute(config, inputs, witness=race), outputs)


def test_adding_before_the_zeroing_loses_a_gradient():
    inputs, _, gradients = mhc_case(100, 4)
    inputs |= execute(plan(100), inputs)
    config = plan(100, backward=True)
    config.thresholds[0] = 0
    for race in races(config):
        assert differing(execute(config, inputs, witness=race), gradients)


def test_a_ring_smaller_than_declared_is_caught(monkeypatch):
    monkeypatch.setattr(mhc, "_RING_ROWS_PER_CORE", 96)
    with pytest.raises(
        AccessError, match=r"mhc_norm_cast/tile3 writes logical row 0 of rank0/ring"
    ):
        execute(plan(128), mhc_case(128, 4)[0])


def test_more_tokens_than_the_tiles_cover_are_refused():
    with pytest.raises(InputError, match="there are 65 tokens, but the tiles cover 64"):
        execute(plan(64), mhc_case(65, 4)[0])
