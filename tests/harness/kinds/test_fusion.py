import re

import numpy as np
import pytest
import torch
from hypothesis import assume, given, reject
from hypothesis import strategies as st

from examples.fusions import EXAMPLES
from schedproof import InputError, verify
from schedproof.core.fusion import FusionDefinition, FusionError, ParallelType
from schedproof.core.fusion.launch import parameters_of
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ring import with_rings
from schedproof.core.fusion.schedulers import SchedulerType, compute_heuristics, schedule
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.settings import Settings
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import run
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict
from schedproof.strategies import scheduled_fusions
from tests.support.kernels import mutants
from tests.support.limits import sampled_examples
from tests.support.ring_kernels import scheduled


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_automatic_schedule_is_proved_for_all_sizes(name):
    report = verify(EXAMPLES[name].scheduled())
    assert report.verdict == "proved", str(report)


def test_vectors_that_are_cut_from_two_merged_axes_are_proved_aligned():
    fd, inputs = FusionDefinition(), [torch.empty(64, 128, 256), torch.empty(128)]
    x, bias = map(fd.from_pytorch, inputs)
    fd.add_output(fd.ops.add(x, fd.ops.broadcast(bias, [True, False, True])))
    params = compute_heuristics(fd.fusion, SchedulerType.pointwise, inputs)
    params.break_point, params.vectorization_factor = 1, 2
    schedule(fd.fusion, SchedulerType.pointwise, params)
    assert verify(fd).claim("vectors").verdict == "proved"


def test_a_kernel_that_is_never_launched_is_neither_proved_nor_refuted():
    empty, wide = FusionDefinition(), FusionDefinition()
    empty.add_output(empty.ops.sum(empty.define_tensor([-1, 0]), [1]))
    wide.add_output(y := wide.ops.neg(wide.define_tensor([2048])))
    y.axis(0).parallelize(ParallelType.block_x)
    for fd, cause in ((empty, "T0 is always empty"), (wide, "at most 1024 threads (it has 2048)")):
        report = verify(fd)
        assert report.verdict == "unknown"
        assert cause in report.claim("reads").reason


def test_the_report_joins_those_of_the_kernel_and_of_its_rings(monkeypatch):
    def part(name):
        return Report(
            claims=[Claim(claim=name, verdict=Verdict.REFUTED)],
            findings=[Finding(code=name, claim=name, message="")],
            assumptions=[name],
            notes=[name],
            warnings=[ReportWarning(code=name, message="")],
        )

    def kernel(launched, settings, fusion):
        assert launched.checks == with_rings(lower(fusion)).checks != lower(fusion).checks
        return part("reads")

    monkeypatch.setattr("schedproof.proofs.fusion.check.check_kernel", kernel)
    monkeypatch.setattr("schedproof.proofs.fusion.ring.check_rings", lambda *_: part("ring"))
    fd, (cache,), _ = scheduled()
    cache.circular_buffer(9)
    for report in (verify(fd), verify(fd.fusion)):
        both = ["reads", "ring"]
        assert [claim.claim for claim in report.claims] == both == report.notes
        assert [each.code for each in (*report.findings, *report.warnings)] == both * 2
        assert report.assumptions[1:] == both
    with pytest.raises(InputError, match="takes no baseline"):
        verify(fd, against=fd.fusion)


def test_some_launch_must_pass_the_checks_of_the_rings_too():
    fd, (cache,), _ = scheduled()
    cache.circular_buffer(9)
    report = verify(fd)
    assert report.verdict == "proved"
    assert int(re.search(r"T0_size0 = (\d+)", report.notes[0])[1]) > 8 * 4

    # One thread for each element of the input, so at most 512, and a ring that needs more.
    fd, (cache,), _ = scheduled(tile=512)
    cache.circular_buffer(3)
    fd.add_output(copy := fd.ops.set(fd.fusion.inputs[1]))
    copy.axis(0).parallelize(ParallelType.block_x)
    report = verify(fd)
    assert report.verdict == "unknown"
    assert "no launch passes" in report.claim("reads").reason


def accepted(case):
    """Its kernel without rings, and the parameters of its launch."""
    try:
        kernel = lower(case.fd.fusion)
        return kernel, parameters_of(with_rings(kernel), case.inputs)
    except FusionError:
        reject()


@sampled_examples(40, every=2)
@given(scheduled_fusions())
def test_whatever_is_accepted_is_proved(case):
    accepted(case)
    report = verify(case.fd)
    assert report.verdict == "proved", str(report)


@sampled_examples(40, every=2)
@given(scheduled_fusions(), st.data())
def test_a_mutant_that_the_interpreter_can_break_is_refuted(case, data):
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
