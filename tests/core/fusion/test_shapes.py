"""`reshape` and `broadcast_in_dim`: run against torch, proved, and refuted when lowered wrongly."""

from dataclasses import replace

import pytest
import torch

from schedproof import verify
from schedproof.core.fusion import FusionDefinition, FusionError, ParallelType
from schedproof.core.fusion.launch import execute
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.reference import reference
from schedproof.core.fusion.schedulers import SchedulerType
from schedproof.core.fusion.spans import Spans
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.settings import Settings
from schedproof.specs.fusion.tensors import Merge, Split


def defined(function, *shapes):
    fd = FusionDefinition()
    out = function(fd.ops, *(fd.define_tensor(shape) for shape in shapes))
    fd.add_output(out)
    return fd, out


def numbers(*shape):
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape)


def holds(fd, inputs, expected, backend="interpreter"):
    for found in (execute(fd.fusion, inputs, backend=backend), reference(fd.fusion, inputs)):
        torch.testing.assert_close(found, [expected])
    report = verify(fd)
    assert report.verdict == "proved", str(report)


def tiled(fd, tensor):
    while len(tensor.loop) > 1:
        tensor.merge(0, 1)
    tensor.split(0, 4)
    fd.sched.transform_like(tensor)
    tensor.axis(0).parallelize(ParallelType.grid_x)
    tensor.axis(1).parallelize(ParallelType.block_x)
    fd.sched.parallelize_like(tensor)
    fd.sched.inline_most()


@pytest.mark.parametrize(
    ("declared", "given", "shape"),
    [
        ([1, 2, 3], [1, 2, 3], [3, 2, 1]),
        ([-1, -1], [3, 5], [-1]),
        ([-1, 6], [3, 6], [-1, 2, 3]),
        ([-1], [12], [2, -1, 3]),
        ([-1, -1], [6, 2], [-1, 3]),
        ([-1, -1], [2, 3], [3, 2]),
        ([1, 1], [1, 1], [-1]),
    ],
)
def test_loops_are_shared_across_a_reshape(declared, given, shape):
    fd, out = defined(lambda o, x: o.neg(o.reshape(o.neg(x), shape)), declared)
    tiled(fd, out)
    holds(fd, [numbers(*given)], numbers(*given).reshape(shape))
    if max(given) > 1:
        assert [each.compute_at for each in fd.fusion.tensors()[1:]] == [2] * (
            len(fd.fusion.made) - 1
        )


def test_the_c_back_end_reshapes_and_expands(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fd, out = defined(lambda o, x: o.reshape(o.broadcast_in_dim(x, [3, -1], [1]), [-1, 2]), [-1])
    tiled(fd, out)
    holds(fd, [numbers(6)], numbers(6).expand(3, 6).reshape(-1, 2), backend="c")


def test_a_reshape_merges_and_then_splits_only_the_axes_that_change():
    _, out = defined(lambda o, x: o.reshape(x, [x.size(0), 20, 10]), [-1, 10, 20])
    batch, outer, inner = out.get_logical_domain()
    split = outer.definition
    assert batch is out.root[0]
    assert isinstance(split, Split)
    assert (split.factor, split.inner_split, split.inner) == (20, False, inner)
    assert isinstance(merge := split.input.definition, Merge)
    assert [merge.outer, merge.inner] == out.root[1:]


def test_groups_are_normalised_and_put_back_beside_their_input():
    """The second reshape makes the very axis that the first one cuts."""

    def centred(ops, x):
        groups = ops.reshape(x, [x.size(0), 2, -1])
        return ops.add(x, ops.reshape(ops.sub(groups, ops.sum(groups, [2], True)), x.shape()))

    fd, _ = defined(centred, [-1, -1])
    fd.sched.transform_like(fd.fusion.made[1])
    fd.sched.inline_most()
    x = numbers(3, 6)
    groups = x.reshape(3, 2, 3)
    holds(fd, [x], x + (groups - groups.sum(2, True)).reshape(3, 6))


def test_two_different_reshapes_meet_in_one_axis():
    fd, out = defined(
        lambda o, x, y: o.add(o.reshape(x, [-1]), o.reshape(y, [-1])), [-1, -1], [-1, -1]
    )
    tiled(fd, out)
    holds(fd, [numbers(2, 3), numbers(3, 2)], numbers(6) * 2)
    with pytest.raises(FusionError, match=r"the sizes .* are equal"):
        fd.manual_execute([numbers(2, 3), numbers(3, 3)])


def test_a_size_that_does_not_divide_is_refused_at_launch():
    fd, _ = defined(lambda o, x: o.reshape(x, [-1, 4]), [-1])
    with pytest.raises(FusionError, match="4 divides T0_size0, which T1 reshapes"):
        fd.manual_execute([numbers(6)])


def test_an_expanded_axis_is_summed_as_often_as_it_is_long():
    fd, _ = defined(
        lambda o, x, y: o.sum(o.broadcast_in_dim(x, [y.size(0), -1, 2], [1, 2]), [0]), [-1, 1], [-1]
    )
    holds(fd, [numbers(3, 1), numbers(5)], numbers(3, 1).expand(3, 2) * 5)


def test_a_scheduler_takes_an_expansion_and_says_that_it_leaves_a_reshape():
    fd, _ = defined(lambda o, x: o.neg(o.broadcast_in_dim(x, [3, -1], [1])), [-1])
    fd.sched.schedule(fd.fusion, SchedulerType.pointwise, [numbers(5)])
    holds(fd, [numbers(5)], -numbers(5).expand(3, 5))
    fd, _ = defined(lambda o, x: o.reshape(x, [-1]), [-1, -1])
    inputs = [numbers(2, 3)]
    assert "has_reshape" in fd.sched.can_schedule(fd.fusion, SchedulerType.pointwise, inputs)[1]
    assert fd.sched.find_compatible_schedulers(fd.fusion, inputs) == [SchedulerType.expr_eval]


def complaint(kernel, fd):
    report = check_kernel(kernel, Settings(), fd.fusion)
    assert report.claim("definition").verdict == "refuted", str(report)
    return next(each.message for each in report.findings if each.claim == "definition")


def test_a_reshape_that_is_lowered_column_major_is_refuted():
    """Even the fusion's own merge is wrong here, and the kernel keeps all its other claims."""
    fd, out = defined(lambda o, x: o.reshape(x, [-1]), [-1, -1])
    merge = out.logical[0].definition
    merge.outer, merge.inner = merge.inner, merge.outer
    assert check_kernel(lower(fd.fusion), Settings()).verdict == "proved"
    assert "in row-major order" in complaint(lower(fd.fusion), fd)


@pytest.mark.parametrize(("shape", "words"), [([-1, 4], "row-major"), ([6], "was given")])
def test_a_reshape_without_its_launch_checks_is_refuted(shape, words, monkeypatch):
    fd, _ = defined(lambda o, x: o.reshape(x, shape), [-1])
    monkeypatch.setattr(Spans, "_check_reshape", lambda *_: None)
    assert words in complaint(lower(fd.fusion), fd)


def test_an_expansion_along_the_wrong_axis_or_of_an_unchecked_size_is_refuted():
    rows, _ = defined(lambda o, x: o.broadcast_in_dim(x, [4, 4], [1]), [-1])
    columns, _ = defined(lambda o, x: o.broadcast_in_dim(x, [4, 4], [0]), [-1])
    assert "element of T1" in complaint(lower(columns.fusion), rows)
    assert "over its own axes" in complaint(replace(lower(rows.fusion), checks=()), rows)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        (r"\[2, 3\] cannot become \[4, -1\]", lambda o, x, y: o.reshape(x, [4, -1])),
        (r"cannot become \[5\]", lambda o, x, y: o.reshape(x, [5])),
        ("only one size can be -1", lambda o, x, y: o.reshape(x, [-1, -1])),
        ("neither a positive size", lambda o, x, y: o.reshape(x, [0, 6])),
        ("must be a list", lambda o, x, y: o.reshape(x, 6)),
        ("must be an integer", lambda o, x, y: o.reshape(x, [6.0])),
        ("two symbolic sizes", lambda o, x, y: o.reshape(y, [y.size(1), y.size(0)])),
        ("declare the sizes of T1 as 1", lambda o, x, y: o.reshape(y, [1])),
        ("rising order", lambda o, x, y: o.broadcast_in_dim(x, [3, 2], [1, 0])),
        ("out of range", lambda o, x, y: o.broadcast_in_dim(x, [2, 3], [0, 2])),
        ("extent 3 cannot become 4", lambda o, x, y: o.broadcast_in_dim(x, [2, 4], [0, 1])),
        ("cannot become 1", lambda o, x, y: o.broadcast_in_dim(y, [1, -1], [0, 1])),
    ],
)
def test_a_refusal_names_its_cause_and_makes_no_tensor(words, call):
    fd = FusionDefinition()
    with pytest.raises(FusionError, match=words):
        call(fd.ops, fd.define_tensor([2, 3]), fd.define_tensor([-1, -1]))
    assert len(fd.fusion.made) == 2


@pytest.mark.parametrize("size", [lambda n: n - 5, lambda n: n // 4, lambda n: n % 3 * 2])
def test_a_computed_size_must_be_positive_at_launch(size):
    fd, _ = defined(lambda ops, x: ops.broadcast_in_dim(x, [size(x.size(0)), -1], [1]), [-1])
    assert torch.equal(fd.manual_execute([numbers(7)])[0], numbers(7).expand(size(7), 7))
    assert verify(fd).verdict == "proved"
    with pytest.raises(FusionError, match="is positive; here T0_size0 = 3"):
        fd.manual_execute([numbers(3)])


@pytest.mark.parametrize(
    "size", [lambda n: n // 0, lambda n: n * 0.5, lambda n: n < 2, lambda n: n // (n - 3)]
)
def test_a_size_that_may_be_no_integer_is_refused(size):
    with pytest.raises(FusionError, match="positive integers"):
        defined(lambda ops, x: ops.reshape(x, [size(x.size(0)), 2]), [-1])


def test_a_constant_of_define_scalar_is_a_size():
    fd = FusionDefinition()
    fd.add_output(fd.ops.reshape(fd.define_tensor([-1]), [fd.define_scalar(2), -1]))
    assert torch.equal(fd.manual_execute([numbers(6)])[0], numbers(2, 3))
