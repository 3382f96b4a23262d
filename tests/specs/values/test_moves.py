"""A call that is read as moves gives what PyTorch does. Any other is left a function."""

import pytest
import torch
import torch._inductor.inductor_prims
import torch.distributed.fsdp
from torch._inductor.fx_passes.bucketing import _ALL_DTYPES
from torch.utils._pytree import tree_leaves

from schedproof.specs.fx.live import read_graph
from schedproof.specs.values.program import Apply, Fill, Move, NotFollowedError, Observe, views_in
from schedproof.specs.values.reader import read_values
from tests.support.values import aten
from tests.support.written import call, numbered, written

prims, fsdp = torch.ops.prims, torch.ops.fsdp
copy_each, pad = aten._foreach_copy_.default, aten.constant_pad_nd.default
restrided = prims.inductor_force_stride_order.default
copy_in, chunk_cat = fsdp.all_gather_copy_in.default, fsdp.chunk_cat.default
LAST = torch.channels_last
GPU = {"device": "meta"}


def bucket(tensors, types, rank=1, dtype=torch.float32, size=2, more=()):
    numbers = [_ALL_DTYPES.index(each) for each in types]
    pack = torch.ops.bucketing._pre_bucket_all_gather.default
    return pack(tensors, size, dtype, numbers, rank, *more)


def zeros(*shape, **options):
    return call(aten.zeros.default, list(shape), **options)


def after(_, result):
    return result


def huge(x):
    return x[0, :1].expand(2**17, 1)


def partly_known(x):
    return aten.view_as_real.default(aten.view_as_complex.default(x.view(8, 2)))


FOLLOWED = {
    "views": lambda x, y: [
        x[1:, None, ..., 2],
        x[1],
        x.t()[1:].diagonal(),
        x[3, 1:].unfold(0, 2, 1),
    ],
    "pieces": lambda x, y: [x.split(3), x.split([1, 3], 1), x.chunk(2, 1), x[1:].unbind(1)],
    "unbind": lambda x, y: [x.unbind(), x.unbind(dim=-2), x.unbind(-1), x[:0].split(0)],
    "few pieces of much": lambda x, y: [huge(x).chunk(2)[1][:1], huge(x).split(2**16)[1][:1]],
    "a short axis of much": lambda x, y: huge(x).unbind(dim=1)[0][:1],
    "an item from the end": lambda x, y: [x.chunk(2)[-2], x.chunk(2)[-1]],
    "other types": lambda x, y: [x.view(-1)[6:].view(torch.int64), y[3:].view(torch.int16)],
    "bytes": lambda x, y: x.view(torch.uint8)[1:, 4:12].view(torch.int32),
    "restrided": lambda x, y: [x[3].as_strided((2, 2), (1, 2)), x[2:].as_strided((3,), (2,), 11)],
    "restrided far in": lambda x, y: torch.cat([x, y])[5:].as_strided((3,), (1,), 1),
    "copies": lambda x, y: [x.t().reshape(2, 8), x.t().clone(), x[:, 1:].contiguous()],
    "converted": lambda x, y: prims.convert_element_type.default(x.t()[1:], torch.int16),
    "to the host": lambda x, y: aten._to_copy.default(x, device=torch.device("cpu")),
    "copy_": lambda x, y: [x.copy_(y[1]), x[:2].copy_(x[2:], True), y.copy_(y), x[3].copy_(x[2])],
    "copy": lambda x, y: aten.copy.default(x[1:].t(), y[0, :3]),
    "cat": lambda x, y: [torch.cat([x, y[:, :1]], -1), torch.cat([x.t(), y.t()[1:]], -2)],
    "cat of types": lambda x, y: torch.cat([x, zeros(0, dtype=torch.float64), y.view(torch.int32)]),
    "cat of nothing": lambda x, y: torch.cat([x[0, :0], y[0, :0]]),
    "cat of cubes": lambda x, y: torch.cat([x.view(2, 4, 2)[:, 1:], y.view(2, 4, 2)], 1),
    "cat of images": lambda x, y: torch.cat([x.view(2, 2, 2, 2).permute(0, 3, 1, 2)] * 2, 1),
    "cat of films": lambda x, y: torch.cat([x.view(1, 2, 2, 2, 2).permute(0, 4, 1, 2, 3)] * 2),
    "stack": lambda x, y: [torch.stack([x, y], -1), torch.stack([x[0]])],
    "scatters": lambda x, y: [
        aten.slice_scatter.default(x[1:].t(), y[:2, :3], 0, 1, 3),
        aten.select_scatter.default(x, y[0], 1, 2),
        aten.diagonal_scatter.default(x, y[0, 1:], offset=1),
    ],
    "each": lambda x, y: copy_each([x[2], x[0], x[1], x[0, 1:1]], [y[0], y[1], y[1], y[0, :0]]),
    "each, not blocking": lambda x, y: copy_each([x], [y], True),
    "each, of two types": lambda x, y: copy_each(
        [x[2].view(torch.int64), x[1].view(torch.uint8), x[3]],
        [zeros(2, dtype=torch.int64), y[0].view(torch.uint8), y[1]],
    ),
    "fills": lambda x, y: [x[1].fill_(2.5), x[:, 1].zero_(), y.fill_(True)],
    "pad": lambda x, y: [
        pad(x, [1, 2, 3, 0], 7),
        pad(x[0], [0, 1]),
        pad(x[None], [0, 0, 2, 1, 1, 4]),
    ],
    "factories": lambda x, y: [
        zeros(2, 3),
        aten.ones_like.default(x.t(), dtype=torch.int8),
        aten.new_full.default(x, [3], 5),
        call(aten.full.default, [2], 1.5),
        call(aten.empty_strided.default, [2, 2], [1, 3]).fill_(1),
    ],
    "forced strides": lambda x, y: [restrided(x, [1, 4]), restrided(y, [4, 1])],
    "copy in": lambda x, y: copy_in([x[0], x[2, 1:]], y.view(-1), [4, 3], 7, 1),
    "copy in, first": lambda x, y: copy_in([x.view(-1)], y.view(-1), [16], 16, 0),
    "copy out": lambda x, y: fsdp.split_with_sizes_copy.default(x, [1, 3], out=[y[3:], y[:3]]),
    "chunk_cat": lambda x, y: after(
        chunk_cat([x[:, :3], y.view(4, 2, 2)[:1], y[0, :3]], 0, 3, out=(out := zeros(3, 11))), out
    ),
    "for a scatter": lambda x, y: torch.ops.bucketing._pre_bucket_reduce_scatter.default([x, y], 2),
    "for a gather": lambda x, y: bucket([x.t(), y[0]], [torch.half, torch.float], 2, size=3)[24:],
    "for a gather, first": lambda x, y: bucket([x], [torch.half], 0, torch.uint8, 1),
    "strides that it has": lambda x, y: restrided(y, [4, 1]).fill_(1),
}
DECLINED = {
    "a list of indices": lambda x, y: x[[0, 1]],
    "a flag for an index": lambda x, y: x[0, True],
    "an index past the end": lambda x, y: x.chunk(2)[2],
    "an index before the start": lambda x, y: x.chunk(2)[-3],
    "a tensor for a size": lambda x, y: x.narrow(0, y[0, 0].long(), 0),
    "a named tensor for a size": lambda x, y: x.narrow(0, start=y[0, 0].long(), length=0),
    "a view of too much": lambda x, y: x.view(5, 5),
    "an axis that it lacks": lambda x, y: x.t().select(2, 0),
    "a named size of pieces": lambda x, y: x.split(split_size=2),
    "to another device": lambda x, y: aten._to_copy.default(x, device=torch.device("meta")),
    "from another device": lambda x, y: aten._to_copy.default(
        zeros(2, **GPU), device=torch.device("cpu")
    ),
    "converted to its own type": lambda x, y: prims.convert_element_type.default(x, torch.float32),
    "copy_ of a number": lambda x, y: x.copy_(2.0),
    "copy_ to repeats": lambda x, y: x[:1].expand(4, 4).copy_(y),
    "copy_ onto itself": lambda x, y: x[1:].copy_(x[:3]),
    "copy_ of too much": lambda x, y: x[0].copy_(y),
    "copy_ that does not block": lambda x, y: zeros(4, 4, **GPU).copy_(x, True),
    "copy that does not block": lambda x, y: aten.copy.default(zeros(4, 4, **GPU), x, True),
    "cat past the axes": lambda x, y: torch.cat([x, y], 2),
    "cat before the axes": lambda x, y: torch.cat([x, y], -3),
    "cat of other rows": lambda x, y: torch.cat([x, y[:, 1:]]),
    "cat of other columns": lambda x, y: torch.cat([x, y[1:]], 1),
    "cat across devices": lambda x, y: torch.cat([x, zeros(4, 4, **GPU)]),
    "cat into a tensor": lambda x, y: torch.cat([x[:2], x[2:]], out=y),
    "stack of cubes": lambda x, y: torch.stack([x[None], y[None]]),
    "scatter of another shape": lambda x, y: aten.select_scatter.default(x, y[0, 1:], 0, 0),
    "scatter into repeats": lambda x, y: aten.select_scatter.default(x[0].expand(4, 4), y[0], 0, 0),
    "each to repeats": lambda x, y: copy_each([x[0], x[1].expand(2, 4)], [y[0], y[:2]]),
    "each from a target": lambda x, y: copy_each([x[0], x[1]], [y[0], x[0]]),
    "each to one place": lambda x, y: copy_each([x[0], x[2], x[0]], [y[0], y[1], y[2]]),
    "each around nothing": lambda x, y: copy_each(
        [x[0], x[0, 1:1], x[0, 2:]], [y[0], y[0, :0], y[0, 2:]]
    ),
    "each of another shape": lambda x, y: copy_each([x[0], x[1:]], [y[0], y[1]]),
    "each, with one left over": lambda x, y: copy_each([x[0], x[1]], [y[0]]),
    "each to a device": lambda x, y: copy_each([zeros(4, **GPU)], [y[0]], True),
    "fill_ with a tensor": lambda x, y: x.fill_(y[0, 0]),
    "fill_ of repeats": lambda x, y: x[0].expand(4, 4).fill_(1),
    "pad of images": lambda x, y: pad(x[None, None], [1, 1]),
    "pad of one end": lambda x, y: pad(x, [1, 1, 1]),
    "pad of axes that it lacks": lambda x, y: pad(x[0], [1, 1, 0, 0]),
    "pad of nothing": lambda x, y: pad(x.t(), [0, 0]),
    "pad that cuts": lambda x, y: pad(x, [1, -1]),
    "pinned": lambda x, y: zeros(2, pin_memory=True),
    "a factory of Python's": lambda x, y: call(torch.zeros, 2, 3),
    "a factory of repeats": lambda x, y: call(aten.empty_strided.default, [2, 2], [1, 1]),
    "a factory with a history": lambda x, y: zeros(2, requires_grad=True),
    "forced to repeat": lambda x, y: restrided(x, [1, 1]),
    "forced to fewer strides": lambda x, y: restrided(x, [1]),
    "copy in past the end": lambda x, y: copy_in([x[0]], y.view(-1), [4], 4, 4),
    "copy in before the start": lambda x, y: copy_in([x[0]], y.view(-1), [4], 4, -1),
    "copy in to a matrix": lambda x, y: copy_in([x[:1]], y, [1], 1, 0),
    "a bucket of another rank": lambda x, y: bucket([x], [torch.float], 2),
    "a bucket of no rank": lambda x, y: bucket([x], [torch.float], -1),
    "a bucket with half a word": lambda x, y: bucket([x, y[0, :1]], [torch.float, torch.half], 0),
    "a bucket out of line": lambda x, y: bucket(
        [x[0, :1], y], [torch.half, torch.float], 0, torch.half
    ),
    "a bucket with a type too few": lambda x, y: bucket([x, y], [torch.float]),
    "a list of all indices": lambda x, y: x[[1, 0, 2, 3]],
    "a list beside a slice": lambda x, y: x[:, [1, 0, 2, 3]],
    "cat of types that do not mix": lambda x, y: torch.cat(
        [x, zeros(4, 4, dtype=torch.float8_e5m2)]
    ),
    "each, of three sizes": lambda x, y: copy_each(
        [x[0, :2], x[2, :3], x.view(-1)[1:5]], [y[0, :2], y[0, :3], y[0]]
    ),
    "each, of two widths": lambda x, y: copy_each(
        [x[1], (raw := x.view(-1).view(torch.uint8))[8:12], raw[20:24]], [y[0]] * 3
    ),
    "fill_ of windows": lambda x, y: x[0].unfold(0, 2, 1).fill_(1),
    "a factory into a tensor": lambda x, y: call(aten.zeros.out, [4, 4], out=y),
}
REFUSED = {
    "cannot view a tensor of shape": lambda x, y: x.t().view(16),
    "reaches past the known end": lambda x, y: x.as_strided((16,), (1,), 1),
    "points a tensor at another storage": lambda x, y: aten.set_.source_Tensor(x, y),
    "looks outside a view whose place": lambda x, y: partly_known(x).as_strided((2,), (1,)),
    "may change the size": lambda x, y: torch.cat([x, x], out=y),
    "chunk_cat.* may change": lambda x, y: chunk_cat([x], 1, 4, out=y),
    "chunk_cat.* the size": lambda x, y: chunk_cat(
        [x, zeros(4, dtype=torch.half)], 0, 4, out=zeros(4, 5)
    ),
    "chunk_cat.* in place": lambda x, y: chunk_cat([x[0]], 0, 1, out=y),
    "size, strides or history": lambda x, y: x.requires_grad_(),
    "looks outside a view": lambda x, y: aten.slice_scatter.default(
        x[1:], y[1:], 0, 0, y.size(0)
    ).as_strided((2,), (1,), 0),
    "a view whose place is not known": lambda x, y: aten.as_strided_scatter.default(
        x[1], y[0], [4], [1]
    ).as_strided((2,), (1,), 0),
    "past the known end of its storage": lambda x, y: torch.cat([x[1:]]).as_strided((13,), (1,)),
}


def program_of(module):
    records = read_graph(module)
    program = read_values(records, records)[0]
    assert len({storage.name for storage in program.storages}) == len(program.storages)
    for view in views_in([[s.operands, s.results] for s in program.steps if isinstance(s, Apply)]):
        size = program.storages[view.storage].nbytes
        assert view.end <= size if view.dtype else view.end == size == 1
    return program


def functions(program):
    return [s.node for s in program.steps if isinstance(s, Apply) and s.node != "output"]


def inputs():
    return [numbered(4, 4), numbered(4, 4, start=101)]


def shown(tensor):
    strides = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.dtype, tensor.shape, tensor.numel() and strides, tensor.tolist()


def run(program):
    """The outputs, and then the inputs, after the program's moves and fills."""
    memory = [torch.full((-(-s.nbytes // 8) * 8,), 85, dtype=torch.uint8) for s in program.storages]

    def tensor(view):
        assert view.end <= program.storages[view.storage].nbytes and view.device == "cpu"
        words = memory[view.storage].view(getattr(torch, view.dtype))
        assert words.itemsize == view.itemsize
        return words.as_strided(view.shape, view.strides, view.offset)

    for view, given in zip(program.inputs.values(), inputs(), strict=True):
        tensor(view).copy_(given)
    for step in program.steps:
        if isinstance(step, Move):
            assert step.source.shape == step.target.shape
            tensor(step.target).copy_(tensor(step.source).clone())
        elif isinstance(step, Fill):
            tensor(step.target).fill_(step.value)
        elif isinstance(step, Observe) and step.kind in ("output", "input"):
            yield shown(tensor(step.view))


@pytest.mark.parametrize("case", FOLLOWED)
def test_the_moves_of_a_call_give_what_pytorch_gives(case):
    module, given = written(FOLLOWED[case]), inputs()
    program = program_of(module)
    assert functions(program) == []
    real = [each for each in tree_leaves([module(*given), given]) if each is not None]
    assert list(run(program)) == list(map(shown, real))


@pytest.mark.parametrize("case", DECLINED)
@pytest.mark.nightly
def test_any_other_call_is_a_function_of_its_arguments(case):
    module = written(DECLINED[case])
    *_, last, _ = module.graph.nodes
    program = program_of(module)
    assert last.name in functions(program)
    assert all(view.is_nested() for step in program.steps for view in getattr(step, "results", ()))


@pytest.mark.parametrize("reason", REFUSED)
def test_a_call_that_leaves_no_layout_known_is_not_followed(reason):
    with pytest.raises(NotFollowedError, match=reason):
        program_of(written(REFUSED[reason]))


def test_a_bucket_holds_only_the_tensors_that_it_is_told_to_copy():
    steps = program_of(written(lambda x, y: bucket([x, y], [torch.float] * 2, more=[[1]]))).steps
    assert [(s.source.storage, s.target.offset) for s in steps if isinstance(s, Move)] == [(1, 48)]


@pytest.mark.parametrize("copy", [torch.Tensor.copy_, aten.copy.default, None])
def test_a_copy_that_blocks_is_followed_across_devices(copy):
    def function(x):
        target = zeros(4, 4, **GPU)
        return call(copy, target, x) if copy else copy_each([target], [x])

    assert functions(program_of(written(function))) == []


@pytest.mark.parametrize(("name", "argument"), [("split", 1), ("chunk", 2**17), ("unbind", 0)])
def test_a_call_with_too_many_pieces_is_not_cut(name, argument):
    module = written(lambda x: getattr(call(aten.neg.default), name)(argument))
    x, neg, *_ = module.graph.nodes
    neg.target, neg.args = aten.new_zeros.default, (x, [2**17])
    assert name in functions(program_of(module))
