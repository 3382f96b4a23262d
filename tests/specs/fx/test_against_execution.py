"""Derived effects against what really changes when the call runs."""

import contextlib
import itertools
import random
import warnings

import pytest
import torch

from examples.models import RECIPES, ROUTES
from schedproof.specs.fx.declared import declare_effects
from tests.support.audit import Audit


def op_infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return [info for info in op_db if info.supported_dtypes("cpu") and "jiterator" not in info.name]


def audited(infos, samples):
    audit = Audit()
    for info in infos:
        dtypes = info.supported_dtypes("cpu")
        dtype = torch.float32 if torch.float32 in dtypes else min(dtypes, key=str)
        with warnings.catch_warnings(action="ignore"):
            drawn = list(itertools.islice(info.sample_inputs("cpu", dtype), 60))
            for sample in random.Random(0).sample(drawn, min(samples, len(drawn))):
                audit_sample(audit, info, sample)
    return audit


def audit_sample(audit, info, sample):
    variants = [(variant, {}) for variant in (info.op, info.method_variant) if variant]
    if info.supports_out:
        variants.append((info.op, {"out": torch.empty(0)}))
    if info.inplace_variant and not sample.broadcasts_input:
        variants.append((info.inplace_variant, {}))
    levels = [(audit.functions, False), (audit.operators, True), (audit.operators, False)]
    for (variant, extra), (level, composites) in itertools.product(variants, levels):
        # A variant may refuse a sample. The counts below show that most do not.
        refusals = contextlib.suppress(RuntimeError, TypeError, ValueError, IndexError)
        given = sample.input
        if variant is info.inplace_variant and isinstance(given, torch.Tensor):
            given = given.clone()
        with refusals, torch.inference_mode(composites), level():
            variant(given, *sample.args, **(sample.kwargs | extra))


def test_a_sample_of_pytorchs_operator_database():
    audit = audited(random.Random(0).sample(op_infos(), 80), samples=2)
    assert sorted(audit.differences) == []
    assert len(audit.known) > 250


@pytest.mark.nightly
def test_all_of_pytorchs_operator_database():
    audit = audited(op_infos(), samples=4)
    assert sorted(audit.differences) == []
    assert len(audit.known) > 1500


class AuditedRun(torch.fx.Interpreter):
    def __init__(self, module, audit):
        super().__init__(module)
        self.audit = audit

    def call_function(self, target, args, kwargs):
        # The fake process group moves no data. The collectives are audited on gloo.
        if "c10d" in str(target):
            return target(*args, **kwargs)
        return self.audit.call("call_function", target, args, kwargs)


@pytest.mark.parametrize(
    "recipe",
    [r if r == "fsdp-gpt2" else pytest.param(r, marks=pytest.mark.nightly) for r in RECIPES],
)
def test_every_operator_of_a_real_training_step(recipe):
    traced, audit = RECIPES[recipe](layers=1, rank=0, via=ROUTES[0]), Audit()
    with torch.no_grad():
        AuditedRun(traced.gm, audit).run(*traced.args)
    assert (sorted(audit.differences), sorted(audit.unknown)) == ([], [])
    assert len(audit.known) > 20


def test_the_audit_sees_each_kind_of_lie():
    def liar(x):
        return x.add_(torch.rand(2, 3)).t_(), x

    declare_effects(liar)
    audit = Audit()
    audit.call("call_function", liar, (torch.ones(2, 3),), {})
    assert {difference.split()[3] for difference in audit.differences} == {
        *("draws", "writes", "reshapes", "bumps", "aliases", "returns")
    }
