"""Kernels that keep their own domains, and are not their fusion's."""

from dataclasses import replace

import pytest

from schedproof.core.fusion import FusionDefinition
from schedproof.core.fusion.lowering import lower
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.settings import Settings
from schedproof.specs.fusion.expr import ONE, var
from schedproof.specs.fusion.loops import Store
from tests.support.kernels import edited, statements


def fusion_of(function, shape=(4, 4)):
    fd = FusionDefinition()
    fd.add_output(function(fd.ops, fd.define_tensor(shape), fd.define_tensor(shape)))
    return fd.fusion


def complaint(kernel, fusion):
    report = check_kernel(kernel, Settings(), fusion)
    assert report.claim("definition").verdict == "refuted", str(report)
    return next(each.message for each in report.findings if each.code == "not-the-fusion")


def reduction(name, axis):
    return lambda ops, x, y: getattr(ops, name)(x, [axis])


def row(flags):
    return lambda ops, x, y: ops.add(x, ops.broadcast(ops.sum(y, [0]), flags))


@pytest.mark.parametrize(
    ("defined", "lowered", "words"),
    [
        (lambda o, x, y: o.add(x, y), lambda o, x, y: o.mul(x, y), "float32 add(T0, T1)"),
        (lambda o, x, y: o.sub(x, y), lambda o, x, y: o.sub(y, x), "sub(T0, T1)"),
        (lambda o, x, y: o.mul(x, 0.0), lambda o, x, y: o.mul(x, -0.0), "mul(T0, 0.0)"),
        (lambda o, x, y: o.set(x), lambda o, x, y: o.cast(x, "int8"), "arguments"),
        (
            lambda o, x, y: o.neg(o.set(x)),
            lambda o, x, y: o.neg(o.cast(x, "float16")),
            "float32 set(T0)",
        ),
        (lambda o, x, y: o.set(x), lambda o, x, y: o.permute(x, [1, 0]), "element of T2"),
        (reduction("sum", 0), reduction("max", 0), "sum(T0)"),
        (reduction("sum", 0), reduction("sum", 1), "element of T2"),
        (row([True, False]), row([False, True]), "element of T3"),
    ],
)
def test_the_right_kernel_of_another_fusion_is_refuted(defined, lowered, words):
    other = fusion_of(lowered)
    assert check_kernel(lower(other), Settings(), other).verdict == "proved"
    assert words in complaint(lower(other), fusion_of(defined))


def test_sizes_that_an_operation_pairs_must_be_checked_at_launch():
    fusion = fusion_of(lambda ops, x, y: ops.add(x, y), [-1])
    assert "sizes of T1" in complaint(replace(lower(fusion), checks=()), fusion)


def test_an_output_has_the_fusions_shape():
    fusion = fusion_of(lambda ops, x, y: ops.neg(x))
    kernel = lower(fusion)
    shorter = replace(kernel.outputs[0], shape=(ONE, ONE))
    assert "T2 has the shape" in complaint(replace(kernel, outputs=(shorter,)), fusion)


def test_a_reduction_covers_its_axis_and_no_other():
    fusion = fusion_of(reduction("sum", 0), [-1])
    kernel = lower(fusion)
    (adder,) = (each for each in statements(kernel, Store) if each.accumulate)
    (size,), (index,) = adder.domain.extents, adder.domain.point
    first = replace(adder.domain, extents=(ONE,))
    twice = replace(
        adder.domain,
        extents=(size, ONE + 1),
        point=(index, index % 2),
        elements=((), (var("p0") + var("p1") // 2,)),
    )
    for domain in (first, twice):
        broken = edited(kernel, adder, replace(adder, domain=domain))
        assert "over its own axes" in complaint(broken, fusion)


def test_each_tensor_has_one_store_and_each_store_a_tensor():
    fusion = fusion_of(lambda ops, x, y: ops.neg(ops.neg(x)))
    kernel = lower(fusion)
    first, _ = statements(kernel, Store)
    assert "one store computes T2" in complaint(edited(kernel, first), fusion)
    assert "one store computes T2" in complaint(edited(kernel, first, first, first), fusion)
    stray = replace(first, target=first.sources[0])
    assert "the fusion computes T0" in complaint(edited(kernel, first, first, stray), fusion)


def test_lanes_that_were_cut_in_two_ways_are_not_one_axis():
    """The API refuses to add these, and the lowering would read one lane for all four."""
    fd = FusionDefinition()
    x = fd.define_tensor([-1])
    inner = fd.ops.sum(x, [0]).split(0, 4).rfactor([0])
    outer = fd.ops.sum(x, [0]).split(0, 4, inner_split=False).rfactor([1])
    inner.is_partial = outer.is_partial = False
    fd.add_output(fd.ops.add(inner, outer))
    assert "uses the element of" in complaint(lower(fd.fusion), fd.fusion)
