import pytest
import torch

from examples import fusions
from schedproof.core.fusion import DataType, FusionDefinition, FusionError
from schedproof.core.fusion.schedulers import (
    DeviceProfile,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
    can_schedule,
    compute_heuristics,
    find_compatible_schedulers,
    schedule,
)
from tests.support.schedulers import build, meta

ROW, COLUMN = [True, False], [False, True]


def centred(o, x, axis=1):
    return o.sub(x, o.broadcast(o.sum(x, [axis]), [axis == 0, axis == 1]))


def outer_sum(o, x, y):
    return o.add(o.broadcast(x, COLUMN), o.broadcast(y, ROW))


def expanded(o, x, y, z):
    return [o.add(o.broadcast(o.sum(x, [1]), COLUMN), y), o.add(x, z), o.add(z, y)]


def two_widths(o, x, y, z):
    column = o.broadcast(x, COLUMN)
    return [o.add(column, y), o.add(column, z)]


@pytest.mark.parametrize(
    ("body", "shapes", "names"),
    [
        (lambda o, x: o.exp(x), [(4, 4)], "pointwise"),
        (lambda o, x: o.permute(x, [1, 0]), [(512, 512)], "expr_eval transpose pointwise"),
        (lambda o, x: o.cast(x, DataType.Half), [(4, 4)], "pointwise"),
        (lambda o, x: o.exp(o.sum(x, [1])), [(4, 4)], "reduction"),
        (centred, [(4, 4)], "inner_persistent"),
        (lambda o, x, y: o.add(x, y), [(), ()], "no_op pointwise"),
        (lambda o, x: outer_sum(o, x, x), [(5,)], ""),
    ],
)
def test_the_compatible_schedulers_come_by_priority(body, shapes, names):
    found = find_compatible_schedulers(build(body, shapes).fusion, iter(meta(shapes)))
    assert [each.name for each in found] == names.split()


@pytest.mark.parametrize(
    ("name", "code", "body", "shapes"),
    [
        ("pointwise", "no_reference", lambda o, x: o.exp(o.sum(x, [1])), [(4, 4)]),
        ("pointwise", "has_reduction", centred, [(4, 4)]),
        ("pointwise", "disconnected", lambda o, x, y: [o.exp(x), o.exp(y)], [(4,), (4,)]),
        ("pointwise", "self_mapping", lambda o, x: outer_sum(o, x, x), [(4,)]),
        ("pointwise", "smaller_output", lambda o, x, y: [y, outer_sum(o, x, y)], [(4,), (5,)]),
        ("transpose", "ambiguous_broadcast", two_widths, [(4,), (4, 5), (4, 6)]),
        ("transpose", "no_two_groups", outer_sum, [(1024,), (1024,)]),
        ("transpose", "too_small", lambda o, x: o.permute(x, [1, 0]), [(127, 127)]),
        ("transpose", "too_small", lambda o, x: o.permute(x, [0, 2, 1]), [(10**6, 2, 2)]),
        ("reduction", "no_reduction", lambda o, x: o.exp(x), [(4,)]),
        ("reduction", "needs_persistence", expanded, [(4, 4)] * 3),
        ("reduction", "needs_persistence", centred, [(4, 4)]),
        (
            "reduction",
            "no_reference",
            lambda o, x, y: outer_sum(o, o.sum(x, [1]), y),
            [(4, 4), (5,)],
        ),
        ("reduction", "different_patterns", lambda o, x: [o.sum(x, [0]), o.sum(x, [1])], [(4, 4)]),
        ("inner_persistent", "no_persistent_buffer", lambda o, x: o.sum(x, [1]), [(4, 4)]),
        ("inner_persistent", "not_inner", lambda o, x: centred(o, x, 0), [(4, 4)]),
        ("inner_persistent", "too_large", centred, [(4, 32769)]),
        ("expr_eval", "not_a_view", lambda o, x: o.exp(x), [(4,)]),
        ("no_op", "has_axes", lambda o, x: o.exp(x), [(4,)]),
        ("no_op", "has_reduction", lambda o, x: o.sum(x, [0]), [(4,)]),
        *(
            (name, "not_implemented", centred, [(4, 4)])
            for name in ("matmul", "resize", "outer_persistent", "inner_outer_persistent")
        ),
    ],
)
def test_a_refusal_gives_its_reason_and_changes_nothing(name, code, body, shapes):
    fd = build(body, shapes)
    before = repr(fd)
    accepted, reason = can_schedule(fd.fusion, SchedulerType[name], meta(shapes))
    assert not accepted
    assert reason.startswith(f"the {name} scheduler does not accept: {code}: ")
    with pytest.raises(FusionError, match=code):
        schedule(fd.fusion, SchedulerType[name], meta(shapes))
    assert repr(fd) == before


def test_buffers_that_are_not_live_together_are_not_added_up():
    fusion, kind = fusions.softmax().fusion, SchedulerType.inner_persistent
    assert can_schedule(fusion, kind, meta([(4, 32768)])) == (True, "")
    small = DeviceProfile(persistent_bytes=1024)
    assert "needs 1028 bytes" in can_schedule(fusion, kind, meta([(4, 257)]), device=small)[1]


def test_a_fusion_is_scheduled_once():
    fd = fusions.EXAMPLES["softmax"].scheduled()
    _, reason = can_schedule(fd.fusion, SchedulerType.inner_persistent, meta([(4, 4)]))
    assert "already_scheduled" in reason


@pytest.mark.parametrize(
    ("cut", "dtype", "width"),
    [
        (lambda x: x, torch.float32, 4),
        (lambda x: x, torch.float16, 8),
        (lambda x: x[:, :62], torch.float32, 2),
        (lambda x: x[:, 1:33], torch.float32, 1),
        (lambda x: x[:, ::2], torch.float32, 1),
        (lambda x: x.as_strided((2000, 16), (17, 1)), torch.float32, 1),
        (lambda x: x[:4], torch.float32, 1),
    ],
)
def test_a_vector_fits_the_size_the_strides_and_the_address(cut, dtype, width):
    sample = cut(torch.empty(2000, 64, dtype=dtype))
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.set(fd.from_pytorch(sample)))
    params = compute_heuristics(fd.fusion, SchedulerType.pointwise, [sample])
    assert params.vectorization_factor == width


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (PointwiseParams(unroll_factor_inner=0), "unroll_factor_inner must be"),
        (PointwiseParams(split_block=1), "split_block must be a bool"),
        (PointwiseParams(break_point=2), "leaves no axis"),
        (PointwiseParams(unroll_factor_outer=2), "need a break_point"),
        (PointwiseParams(unroll_factor_inner=2**31), "factor"),
        (PointwiseParams(vectorization_factor=3), "vector"),
        (ReductionParams(), "not the pointwise scheduler's"),
        (meta([(4, 4)]), "has 2 inputs"),
        (meta([(4, 4), (5,)]), "has size 5, not 4"),
        (meta([(4,), (4,)]), "rank 2"),
        (torch.empty(2, 4), "must be a list"),
        (None, "either inputs or"),
    ],
)
def test_bad_parameters_and_inputs_leave_the_fusion_as_it_was(given, cause):
    fd = fusions.bias_gelu()
    before = repr(fd), len(fd.fusion.made)
    with pytest.raises(FusionError, match=cause):
        schedule(fd.fusion, SchedulerType.pointwise, given)
    assert (repr(fd), len(fd.fusion.made)) == before


def test_none_is_not_a_scheduler():
    with pytest.raises(FusionError, match="not a scheduler"):
        can_schedule(fusions.softmax().fusion, SchedulerType.none, meta([(4, 4)]))
