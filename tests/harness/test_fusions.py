import numpy as np
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

from examples.fusions import EXAMPLES
from schedproof import verify
from schedproof.core.fusion import FusionError
from schedproof.core.fusion.launch import parameters_of
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ring import with_rings
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.settings import Settings
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import run
from schedproof.strategies import scheduled_fusions
from tests.support.kernels import mutants


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_automatic_schedule_is_proved_for_all_sizes(name):
    report = verify(EXAMPLES[name].scheduled())
    assert report.verdict == "proved", str(report)


def accepted(case):
    """Its kernel without rings, and the parameters of its launch."""
    try:
        kernel = lower(case.fd.fusion)
        return kernel, parameters_of(with_rings(kernel), case.inputs)
    except FusionError:
        reject()


@settings(max_examples=40)
@given(scheduled_fusions())
def test_whatever_is_accepted_is_proved(case):
    assume(all(tensor.numel() for tensor in case.inputs))
    accepted(case)
    report = verify(case.fd)
    assert report.verdict == "proved", str(report)


@settings(max_examples=40)
@given(scheduled_fusions(), st.data())
def test_a_mutant_that_the_interpreter_can_break_is_refuted(case, data):
    assume(all(tensor.numel() for tensor in case.inputs))
    kernel, parameters = accepted(case)
    options = list(mutants(kernel))
    assume(options)
    _, mutant = options[data.draw(st.integers(0, len(options) - 1))]
    try:
        right = run(kernel, parameters)
        runs = (run(mutant, parameters, seed=seed) for seed in range(3))
        broken = not all(
            np.allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True)
            for found in runs
            for a, b in zip(found, right, strict=True)
        )
    except KernelFault:
        broken = True
    assert not broken or check_kernel(mutant, Settings()).verdict == "refuted"
