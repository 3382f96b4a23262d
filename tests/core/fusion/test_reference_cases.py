"""Every expectation of the model-made readings of nvFuser's tests."""

from functools import partial

import pytest

from schedproof.core.fusion import FusionError, ParallelType
from schedproof.core.fusion.correspondence import produce_position
from schedproof.core.fusion.launch import parameters_of
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.propagation import spanning_tree
from schedproof.core.fusion.ring import with_rings
from schedproof.core.fusion.ring_options import ring_place
from schedproof.specs.fusion.expr import conjuncts, evaluate, product
from schedproof.specs.fusion.loops import Alloc, AsyncCopy, Barrier, For, If, Store, walk
from schedproof.specs.fusion.operators import ITEMSIZE
from schedproof.specs.fusion.tensors import BLOCK
from tests.support.fusion_cases import build, cases, unmappable_axes

CASES = cases()
#: Our words for each refusal.
REFUSALS = {
    "block_too_large": "at most 1024 threads",
    "vector_indivisible": "vector width 4 divides the split input",
    "vector_misaligned": "is aligned to the vector",
    "cross_thread_local": "T1 is thread-local but another thread reads it",
    "self_mapping": "two axes of T4 map to the same axis",
    "transpose_no_reference": "the transpose scheduler does not accept",
    "pipelined_s9_p8": "stages",
    "dynamic_block_dim": "block_z",
}


def kernel_of(built):
    return with_rings(lower(built.fd.fusion))


def statements(built, kind):
    return [(s, around) for s, around in walk(kernel_of(built).body) if isinstance(s, kind)]


def computing(built, name):
    """The last store to a tensor's buffer that reads a producer."""
    sources = {each.name for each in built[name].producers}
    return [
        (store, around)
        for store, around in statements(built, Store)
        if store.target.buffer.name.split("_")[0] == name
        and any(getattr(x, "buffer", None) and x.buffer.name in sources for x in store.sources)
    ][-1]


def untyped(domain, built, name):
    """The cases give parallel types for loops only."""
    return [axis.split(":")[0] for axis in built.spell(getattr(built[name], domain))]


def buffer_index(built, name):
    store, around = computing(built, name)
    loops = [each.var for each in around if isinstance(each, For)]
    return f"loop{loops.index(str(store.target.address))}"


def allocation(built, name):
    (size,) = {a.buffer.size for a, _ in statements(built, Alloc) if a.buffer.name == name}
    return evaluate(size, built.sizes)


def extra_predicates(built, name):
    store, _ = computing(built, name)
    return sum(guard.args[0] not in store.domain.point for guard in conjuncts(store.guard))


def persistent(built):
    fusion = built.fd.fusion
    return {t: axes for t in fusion.tensors() if (axes := unmappable_axes(fusion, t))}


def persistent_bits(built):
    return sum(
        8 * ITEMSIZE[tensor.dtype] * evaluate(product(a.extent for a in axes), built.sizes)
        for tensor, axes in persistent(built).items()
    )


def tree(built):
    hops = spanning_tree(built.fd.fusion, built[built.case["steps"][-1]["tv"]])
    return [[source.name, target.name] for source, target in hops]


def compatible(built):
    found = built.fd.sched.find_compatible_schedulers(built.fd.fusion, built.inputs("meta"))
    return [kind.name for kind in found]


def verdict(built, name):
    sched = built.fd.sched
    return sched.can_schedule(built.fd.fusion, sched.SchedulerType[name], built.inputs("meta"))


def heuristic(built, field):
    return getattr(built.heuristics.lparams if field == "bdimx" else built.heuristics, field)


def rings(built):
    return [tensor for tensor in built.fd.fusion.tensors() if tensor.ring]


def only(values):
    (value,) = set(values)
    return value


def lowered_ring_axis(built):
    """The place in the tensor, once the kernel is seen to step through the same loop."""
    place = only(
        ring_place(
            dict(enumerate(x.parallel_type for x in tensor.loop[: tensor.compute_at])), tensor.ring
        )
        for tensor in rings(built)
    )
    kernel, (tensor, *_) = lower(built.fd.fusion), rings(built)
    _, name = kernel.rings[tensor.name]
    extents = {s.extent for s, _ in walk(kernel.body) if isinstance(s, For) and s.var == name}
    assert extents == {tensor.loop[place].extent}
    return place


def block(built):
    dimensions = kernel_of(built).dimensions
    return [evaluate(dimensions[t], built.sizes) if t in dimensions else 1 for t in BLOCK]


def loader_threads(built):
    """The first row of threads that starts a copy."""
    _, around = statements(built, AsyncCopy)[0]
    role = next(each for each in around if isinstance(each, If))
    then = any(isinstance(statement, AsyncCopy) for statement, _ in walk(role.then))
    rows = range(evaluate(kernel_of(built).dimensions[ParallelType.block_y], built.sizes))
    threads = ({"block_x": 0, "block_y": y, "block_z": 0} for y in rows)
    loaders = [t["block_y"] for t in threads if evaluate(role.condition, t) == then]
    return f"threadIdx.y >= {min(loaders)}"


def matches_torch(built):
    built.fd.manual_validate(built.inputs())
    return True


#: Read before any step.
UNSCHEDULED = {
    "compatible": compatible,
    "first_compatible": lambda built: compatible(built)[0],
    "persistent": lambda built: [tensor.name for tensor in persistent(built)],
    "persistent_bits": persistent_bits,
}
OF_THE_FUSION = {
    "tree": tree,
    "lowers": lambda built: bool(statements(built, Store)),
    "matches_torch": matches_torch,
    "needs_grid_sync": lambda built: any(each.grid for each, _ in statements(built, Barrier)),
    "ring_axis": lowered_ring_axis,
    "prefetch": lambda built: only(tensor.ring.prefetch for tensor in rings(built)),
    "block": block,
    "loader_threads": loader_threads,
}
OF_EACH_NAME = {
    "loop": lambda built, name: built.spell(built[name].loop),
    "root": partial(untyped, "root"),
    "logical": partial(untyped, "logical"),
    "ndims": lambda built, name: len(built[name].loop),
    "compute_at": lambda built, name: built[name].compute_at,
    "produce_pos": lambda built, name: produce_position(built[name]),
    "buffer_index": buffer_index,
    "allocation": allocation,
    "extra_predicates": extra_predicates,
    "heuristics": heuristic,
}


def check_refusal(built, when):
    action = built.apply
    if when != "schedule":
        action = partial(kernel_of, built.apply())
    if when == "launch":
        action = partial(parameters_of, action(), built.inputs())
    with pytest.raises(FusionError, match=REFUSALS[built.case["id"]]):
        action()


def check_naive_guard(built, point):
    """The guard fails at `point` but holds at the last inner one, so it cannot be hoisted so."""
    store, around = computing(built.apply(), "T1")
    names = [each.var for each in around if isinstance(each, For)]
    point = point if len(names) == 4 else [point[0], *point[2:]]
    last = [*point[:-2], 3, 3]
    at_point, at_last = (built.sizes | dict(zip(names, p, strict=True)) for p in (point, last))
    (hoisted,) = (each for each in around if isinstance(each, If) and each.hoisted)
    assert not evaluate(store.guard, at_point)
    assert evaluate(store.guard, at_last)
    assert not evaluate(hoisted.condition, at_point)


@pytest.mark.parametrize(
    ("name", "key", "expected"),
    [
        pytest.param(name, key, value, id=f"{name}-{key}")
        for name, case in CASES.items()
        for part in ("expect", "derived")
        for key, value in case[part].items()
    ],
)
def test_the_expectation_holds(name, key, expected):
    built = build(CASES[name])
    if key == "error":
        check_refusal(built, expected["when"])
    elif key == "naive_guard_counterexample":
        check_naive_guard(built, expected)
    elif key == "accepts":
        assert [verdict(built, each) for each in expected] == [(True, "")] * len(expected)
    elif key == "rejects":
        for scheduler, code in expected.items():
            accepted, reason = verdict(built, scheduler)
            assert not accepted
            assert code in reason
    elif key in UNSCHEDULED:
        assert UNSCHEDULED[key](built) == expected
    elif key in OF_THE_FUSION:
        assert OF_THE_FUSION[key](built.apply()) == expected
    else:
        built.apply()
        assert {each: OF_EACH_NAME[key](built, each) for each in expected} == expected
