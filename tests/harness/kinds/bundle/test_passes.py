"""A fault that shows only in training mode, backward, clipping or at one shape is refuted."""

from dataclasses import replace

import pytest

from schedproof.kinds.bundle.collectives import check_collectives
from schedproof.proofs.settings import Settings
from tests.support.inline import render_tiny
from tests.support.plans import codes

#: Appended to a module. In each, rank 1 waits for a collective that rank 0 never joins.
IN_FORWARD = """
_norm = LlamaRMSNorm.forward
def _forward(self, x):
    if {} and torch.distributed.get_rank():
        x = x + all_reduce(x.detach(), torch.distributed.group.WORLD)
    return _norm(self, x)
LlamaRMSNorm.forward = _forward
"""
IN_BACKWARD = """
SumBackward.backward = staticmethod(
    lambda ctx, gradient: (all_reduce(gradient, ctx.group) if ctx.group.rank() else gradient, None)
)
"""
IN_CLIPPING = """
_clip = clip_grad_norm_
def clip_grad_norm_(model, max_norm):
    return _clip(model, max_norm) if torch.distributed.get_rank() else None
"""
EVAL = "in eval mode, on 2 x 8 tokens"
TRAINING = "in training mode with clipping, on"


@pytest.fixture(scope="module")
def llama():
    sizes = {"num_hidden_layers": 1, "attention_bias": False, "mlp_bias": False}
    return render_tiny("llama", config=sizes, tp=2)


def checked(rendered, fault=""):
    rendered = replace(rendered, text=rendered.text + fault)
    return check_collectives(rendered, Settings(engine="graph"), False)


@pytest.mark.parametrize(
    ("fault", "where"),
    [
        pytest.param(
            IN_FORWARD.format("self.training"),
            f"{TRAINING} 1 x 4",
            id="training",
            marks=pytest.mark.nightly,
        ),
        pytest.param(IN_CLIPPING, f"{TRAINING} 1 x 4", id="clipping"),
        pytest.param(IN_BACKWARD, EVAL, id="backward", marks=pytest.mark.nightly),
        pytest.param(
            IN_FORWARD.format("x.shape[1] % 2"),
            f"{TRAINING} 3 x 5",
            id="shape",
            marks=pytest.mark.nightly,
        ),
    ],
)
def test_a_fault_is_refuted_by_the_pass_that_shows_it(llama, fault, where):
    report = checked(llama, fault)
    assert report.verdict == "refuted"
    assert all(finding.message.startswith(where) for finding in report.findings), str(report)


@pytest.mark.nightly
def test_under_ep_the_ranks_batches_differ_in_shape():
    rendered = render_tiny("qwen3_moe", config={"num_hidden_layers": 1}, ep=2)
    fault = IN_FORWARD.replace("Llama", "Qwen3Moe").replace(
        "{} and torch.distributed.get_rank()", "True"
    )
    report = checked(rendered, fault)
    assert codes(report) == ["mismatched-message"]
    assert report.findings[0].message.startswith(f"{TRAINING} 3 x 5")


@pytest.mark.nightly
@pytest.mark.parametrize(("chance", "verdict"), [(0.0, "proved"), (0.1, "unknown")])
def test_layers_that_are_dropped_at_random_leave_training_undecided(llama, chance, verdict):
    draw = f"self.training and torch.rand([]) < {chance}"
    report = checked(llama, IN_FORWARD.format(draw))
    assert report.verdict == verdict
    assert ("layerdrop=0.1" in report.claim("messages").reason) == bool(chance)
