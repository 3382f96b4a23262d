"""Small scheduled kernels, and ways to break them."""

from dataclasses import replace

from schedproof.core.fusion import FusionDefinition, MemoryType, ParallelType
from schedproof.core.fusion.lowering import lower
from schedproof.specs.fusion.expr import all_of, conjuncts
from schedproof.specs.fusion.loops import AllReduce, Barrier, For, If, Store, walk

P = ParallelType


def _bind(tv, *types):
    for position, type in enumerate(types):
        tv.axis(position).parallelize(type)


def twice_split_sum():
    """The inner part of a split is split again, by a factor that does not divide it."""
    with FusionDefinition() as fd:
        total = fd.ops.sum(fd.define_tensor(shape=[-1]), [0])
        fd.add_output(total)
        total.split(0, 6)
        total.split(1, 4)
    return lower(fd.fusion)


def block_sum():
    """Each thread sums its lane, and then the threads combine."""
    with FusionDefinition() as fd:
        total = fd.ops.sum(fd.define_tensor(shape=[-1, -1]), [1])
        fd.add_output(total)
        total.split(1, 3)
        lanes = total.rfactor([1])
        _bind(lanes, P.grid_x, P.serial, P.block_x)
        _bind(total, P.grid_x, P.block_x)
    return lower(fd.fusion)


def twice_rfactored_sum():
    with FusionDefinition() as fd:
        total = fd.ops.sum(fd.define_tensor(shape=[-1]), [0])
        fd.add_output(total)
        total.split(0, 5)
        total.split(1, 2)
        total.rfactor([0])
        total.rfactor([0])
    return lower(fd.fusion)


def batched_sum():
    """An outer split, as a persistent kernel's batches are."""
    with FusionDefinition() as fd:
        x = fd.ops.neg(fd.define_tensor(shape=[-1]))
        total = fd.ops.sum(x, [0])
        fd.add_output(total)
        for tv in (x, total):
            tv.split(0, 3, inner_split=False)
            _bind(tv, P.serial, P.block_x)
    return lower(fd.fusion)


def shared_tile():
    """Threads fill a tile by columns and read it by rows, again and again."""
    with FusionDefinition() as fd:
        tile = fd.ops.set(fd.define_tensor(shape=[-1]))
        out = fd.ops.neg(tile)
        fd.add_output(out)
        tile.set_memory_type(MemoryType.shared)
        for tv in (tile, out):
            tv.split(0, 4)
            tv.split(1, 2)
        _bind(tile, P.serial, P.serial, P.block_x)
        _bind(out, P.serial, P.block_x, P.serial)
        fd.sched.inline_at(out, 1)
    return lower(fd.fusion)


def across_blocks():
    with FusionDefinition() as fd:
        middle = fd.ops.neg(fd.define_tensor(shape=[-1]))
        out = fd.ops.neg(middle)
        fd.add_output(out)
        middle.set_memory_type(MemoryType.global_)
        for tv in (middle, out):
            tv.split(0, 2)
        _bind(middle, P.grid_x, P.block_x)
        _bind(out, P.serial, P.block_x)
    return lower(fd.fusion)


def unswitched_sum():
    """The unswitched loop is cut from a merge, whose inner axis is the padded part of a split."""
    with FusionDefinition() as fd:
        total = fd.ops.sum(fd.define_tensor(shape=[-1]), [0])
        fd.add_output(total)
        total.split(0, 5)
        total.split(1, 3)
        total.merge(1, 2)
        total.merge(0, 1)
        total.split(0, 4)
        total.split(0, 1)
        _bind(total, P.serial, P.unswitch)
    return lower(fd.fusion)


def broadcast_add():
    """The bias is inlined into loops that merge an axis which it lacks."""
    with FusionDefinition() as fd:
        x, bias = fd.define_tensor(shape=[-1, -1]), fd.define_tensor(shape=[-1])
        out = fd.ops.add(x, fd.ops.broadcast(bias, [True, False]))
        fd.add_output(out)
        out.merge(0, 1)
        out.split(0, 4)
        fd.sched.transform_like(out)
        fd.sched.inline_at(out, 1)
    return lower(fd.fusion)


def vector_copy():
    with FusionDefinition() as fd:
        out = fd.ops.set(fd.define_tensor(shape=[-1], contiguity=[True]))
        fd.add_output(out)
        out.split(0, 4)
        out.split(0, 2)
        _bind(out, P.grid_x, P.block_x, P.vectorize)
    return lower(fd.fusion)


KERNELS = [
    twice_split_sum,
    block_sum,
    twice_rfactored_sum,
    batched_sum,
    shared_tile,
    across_blocks,
    unswitched_sum,
    broadcast_add,
    vector_copy,
]


def statements(kernel, kind):
    return [each for each, _ in walk(kernel.body) if isinstance(each, kind)]


def edited(kernel, old, *new):
    """`kernel` with the statements `new` wherever the object `old` stands."""

    def body(before):
        return tuple(part for each in before for part in (new if each is old else [inside(each)]))

    def inside(each):
        if isinstance(each, If):
            return replace(each, then=body(each.then), otherwise=body(each.otherwise))
        return replace(each, body=body(each.body)) if isinstance(each, For) else each

    return replace(kernel, body=body(kernel.body))


def _changed(condition):
    """Each part dropped, loosened or tightened."""
    parts = conjuncts(condition)
    for part in parts:
        rest = [each for each in parts if each is not part]
        yield all_of(rest)
        if part.op == "<":
            index, extent = part.args
            yield from (all_of([*rest, index < limit]) for limit in (extent + 1, extent - 1))


def mutants(kernel):
    """The kernel with one guard changed, or one meeting of threads removed or narrowed."""
    for store in statements(kernel, Store):
        for guard in _changed(store.guard):
            yield f"guard {guard}", edited(kernel, store, replace(store, guard=guard))
    for branch in statements(kernel, If):
        for test in _changed(branch.condition):
            yield f"condition {test}", edited(kernel, branch, replace(branch, condition=test))
    for number, meeting in enumerate(statements(kernel, Barrier | AllReduce)):
        yield f"no meeting {number}", edited(kernel, meeting)
        if meeting == Barrier(grid=True):
            yield f"block barrier {number}", edited(kernel, meeting, Barrier())
