import math
from dataclasses import replace
from itertools import product

import pytest
import torch
from hypothesis import assume, given

from schedproof.core.fusion import FusionDefinition, FusionError, ParallelType
from schedproof.core.fusion.c_source import CSource
from schedproof.core.fusion.launch import execute, parameters_of, run_kernel
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.reference import reference
from schedproof.core.fusion.ring import with_rings
from schedproof.specs.fusion import interpreter
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.loops import Alloc, Barrier, LaunchCheck
from schedproof.specs.fusion.operators import ARITY, ITEMSIZE
from schedproof.strategies.fusions import scheduled_fusions
from tests.support import loop_kernels as k
from tests.support.limits import sampled_examples

both = pytest.mark.parametrize("backend", ["interpreter", "c"])


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def fusion_of(function, *inputs):
    with FusionDefinition() as fd:
        for output in function(fd.ops, *map(fd.from_pytorch, inputs)):
            fd.add_output(output)
    return fd.fusion


def listed(kernel, size, **options):
    return run_kernel(kernel, [torch.arange(float(size))], **options)[0].tolist()


@both
@pytest.mark.parametrize("seed", [0, 1])
def test_barriers_reductions_and_rings_are_honoured(backend, seed):
    x, grid, options = ParallelType.block_x, ParallelType.grid_x, {"backend": backend, "seed": seed}
    assert listed(k.reversed_tiles(), 8, **options) == [3, 2, 1, 0, 7, 6, 5, 4]
    assert listed(k.totals(x), 8, **options) == [6] * 4 + [22] * 4
    assert listed(k.totals(grid), 8, **options) == [4, 6, 8, 10] * 2
    assert listed(k.totals(x, grid), 8, **options) == [28] * 8
    assert listed(k.ring(), 13, **options) == list(range(13))


@both
@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        (k.guarded_copy(k.N + 1), "out_of_range"),
        (k.guarded_copy(k.N - 1), "unwritten"),
        (k.ring(released=0), "deadlock"),
        (k.kernel(*k.ring().body[3:], *k.ring().body[:3], threads=1), "uninitialised"),
    ],
)
def test_a_broken_kernel_faults(backend, kernel, kind):
    with pytest.raises(KernelFault) as caught:
        listed(replace(kernel, body=(Alloc(k.TILE), *kernel.body)), 7, backend=backend)
    assert caught.value.kind == kind


@both
def test_only_the_first_thread_sets_up_a_rings_barriers(backend):
    ring = k.ring()
    hasty = replace(ring, body=tuple(each for each in ring.body if each != Barrier()))
    with pytest.raises(KernelFault, match="used before it is initialised"):
        [listed(hasty, 7, backend=backend, seed=seed) for seed in range(8)]


@both
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_every_operator_equals_torch(backend, dtype):
    numbers = [0, 1, -1, 2, -3, 2**53 + 1]
    if dtype.is_floating_point:
        numbers = [0, -0.0, 1, -1, 0.3, -2.5, 1e3, -1e3, math.inf, -math.inf, math.nan]
    inputs = list(torch.tensor(list(product(numbers, repeat=2)), dtype=dtype).unbind(1))

    def everything(ops, a, b):
        results = [getattr(ops, name)(*(a, b, a)[: ARITY[name]]) for name in ARITY]
        return [*results, ops.add(a, 2), ops.maximum(a, -math.inf)]

    fusion = fusion_of(everything, *inputs)
    results = execute(fusion, inputs, backend=backend)
    torch.testing.assert_close(results, reference(fusion, inputs), equal_nan=True)


@both
def test_casts_round_as_torch_does(backend):
    x = torch.tensor([0, 0.1, -1.7, 257, 259, 2049, 2051, 65519, 65520, 3e-8, 1e-6, 1e-40, -7e4])
    fusion = fusion_of(lambda ops, tv: [ops.cast(tv, dtype) for dtype in ITEMSIZE], x)
    wanted = [(x.long() if "int" in name else x).to(getattr(torch, name)) for name in ITEMSIZE]
    torch.testing.assert_close(execute(fusion, [x], backend=backend), wanted, rtol=0, atol=0)


@both
@pytest.mark.parametrize(
    "x",
    [
        torch.arange(6.0).view(2, 3).t(),
        torch.arange(40.0).view(4, 10)[1:, 1::3],
        torch.arange(3.0).expand(2, 3),
        torch.arange(6, dtype=torch.bfloat16).view(3, 2),
        torch.ones(2, 3, requires_grad=True),
        torch.ones(0, 3),
        torch.ones(3, 0),
    ],
)
def test_any_layout_is_read(backend, x):
    fusion = fusion_of(lambda ops, tv: [ops.sum(tv, [1]), ops.permute(tv, [1, 0])], x)
    wanted = [x.float().sum(1), x.t()]
    torch.testing.assert_close(execute(fusion, [x], backend=backend), wanted)
    torch.testing.assert_close(reference(fusion, [x]), wanted)


@both
def test_a_scalar_is_a_python_number(backend):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.mul(fd.define_scalar(), fd.define_scalar(torch.int8)))
    assert execute(fd.fusion, [0.1, 3], backend=backend)[0].item() == 0.1 * 3
    with pytest.raises(FusionError, match="int8, which cannot hold 300"):
        execute(fd.fusion, [0.1, 300], backend=backend)
    with pytest.raises(FusionError, match="T0 is an integer that does not fit"):
        execute(fd.fusion, [10**400, 3], backend=backend)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (torch.ones(2, 3), "must be a list"),
        ([], "takes 1 inputs, not 0"),
        ([1.0], "must be a tensor, not float"),
        ([torch.ones(3)], "rank 2, not 1"),
        ([torch.ones(2, 3).double()], "dtype torch.float32, not torch.float64"),
        ([torch.ones(2, 3, device="meta")], "on the CPU"),
        ([torch.ones(2, 4)], "has size 4, and must be 3"),
        ([torch.ones(3, 2).t()], "stride must be 3, not 1"),
    ],
)
def test_a_wrong_input_is_refused(inputs, message):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.neg(fd.define_tensor([-1, 3])))
    with pytest.raises(FusionError, match=message):
        execute(fd.fusion, inputs)


def test_a_launch_is_refused_with_its_checks_sentence():
    kernel = replace(k.guarded_copy(), checks=(LaunchCheck(k.N < 5, "T0 is short"),))
    with pytest.raises(FusionError, match="T0 is short; here T0_size0 = 5"):
        listed(kernel, 5)
    with pytest.raises(FusionError, match="not 'cuda'"):
        listed(kernel, 4, backend="cuda")


def test_an_empty_input_does_not_skip_what_its_loops_hold():
    """The bias is an output, and is computed inside the loop over the rows."""
    fd = FusionDefinition()
    x, bias = fd.define_tensor([-1, -1]), fd.ops.neg(fd.define_tensor([-1]))
    fd.add_output(y := fd.ops.add(x, bias))
    fd.add_output(bias)
    fd.sched.inline_most()
    assert y.compute_at and bias.compute_at
    rows, negated = fd.manual_execute([torch.ones(0, 3), torch.ones(3)])
    assert (rows.shape, negated.tolist()) == ((0, 3), [-1, -1, -1])
    with pytest.raises(FusionError, match="are equal"):
        fd.manual_execute([torch.ones(0, 3), torch.ones(1)])


def test_a_reduction_of_nothing_is_its_identity_though_no_thread_has_a_term():
    empty = torch.ones(2, 0, dtype=torch.int32)
    fusion = fusion_of(lambda ops, tv: [ops.sum(tv, [1]), ops.max(tv, [1])], empty)
    fusion.outputs[0].axis(1).parallelize(ParallelType.block_x)
    assert [each.tolist() for each in execute(fusion, [empty])] == [[0, 0], [-(2**31)] * 2]


@both
def test_an_integer_is_rounded_to_be_compared_with_a_float_and_not_to_be_chosen_by_one(backend):
    inputs = [torch.full((2,), 2.0**53), torch.full((2,), 2**53 + 1)]
    fusion = fusion_of(lambda ops, x, n: [ops.eq(x, n), ops.where(x, n, 0)], *inputs)
    for results in (execute(fusion, inputs, backend=backend), reference(fusion, inputs)):
        assert [each[0].item() for each in results] == [True, 2**53 + 1]


def test_an_axis_of_size_1_takes_the_stride_that_the_outer_axes_need():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.neg(fd.define_tensor([-1, 1, -1], [True, True, False])))
    x = torch.arange(20.0).view(4, 1, 5)[:, :, :1]
    assert execute(fd.fusion, [x])[0].flatten().tolist() == [0, -5, -10, -15]


def test_a_chain_may_be_longer_than_pythons_stack():
    fd = FusionDefinition()
    tensor = fd.define_tensor([-1])
    for _ in range(1100):
        tensor = fd.ops.add(tensor, 1.0)
    fd.add_output(tensor)
    assert fd.manual_execute([torch.zeros(1)])[0].item() == 1100


def test_only_a_large_launch_needs_a_compiler(monkeypatch):
    x = torch.randn(4097, 127, generator=torch.Generator().manual_seed(0))
    fusion = fusion_of(lambda ops, tv: [ops.softmax(tv, 1)], x)
    torch.testing.assert_close(execute(fusion, [x]), [x.softmax(1)])
    monkeypatch.setenv("CC", "no-such-compiler")
    torch.testing.assert_close(execute(fusion, [x[:3]]), [x[:3].softmax(1)])
    with pytest.raises(FusionError, match="no C compiler was found"):
        execute(fusion, [x])


def test_a_few_elements_that_lie_too_far_apart_for_the_interpreter_are_compiled(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_ELEMENTS", 50)
    column = torch.arange(300.0).view(3, 100)[:, 1]
    fusion = fusion_of(lambda ops, tv: [ops.neg(tv)], column)
    assert execute(fusion, [column])[0].tolist() == [-1, -101, -201]


def test_the_cache_is_used_only_when_private_and_intact(monkeypatch, tmp_path):
    def libraries_after_a_run(name, mode=0o700, files=()):
        folder = tmp_path / name / "schedproof" / "kernels"
        folder.mkdir(parents=True)
        folder.chmod(mode)
        for file, data in files:
            (folder / file).write_bytes(data)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        before = {path.stat().st_ino for path in folder.iterdir()}
        assert listed(k.guarded_copy(), 3, backend="c") == [0, 1, 2]
        return [path for path in folder.iterdir() if path.stat().st_ino not in before]

    (built,) = libraries_after_a_run("new")
    assert not libraries_after_a_run("kept", files=[(built.name, built.read_bytes())])
    assert libraries_after_a_run("cut", files=[(built.name, built.read_bytes()[:5000])])
    assert not libraries_after_a_run("public", mode=0o777)


@both
def test_names_stay_out_of_generated_source(backend):
    odd = replace(k.TILE, name='odd"name\n*/')
    cell, result = k.at(odd, k.THREAD), k.at(k.OUT, k.THREAD)
    kernel = k.kernel(Alloc(odd), k.copy(cell, k.at(k.IN, k.THREAD)), k.copy(result, cell))
    assert listed(kernel, 4, backend=backend) == [0, 1, 2, 3]
    assert 'odd"' not in CSource(kernel).text


@pytest.mark.parametrize(("backend", "examples"), [("interpreter", 150), ("c", 10)])
def test_whatever_is_accepted_equals_torch(backend, examples):
    @sampled_examples(examples, every=2)
    @given(scheduled_fusions())
    def check(case):
        try:
            parameters_of(with_rings(lower(case.fd.fusion)), case.inputs)
        except FusionError:
            assume(False)
        results = execute(case.fd.fusion, case.inputs, backend=backend)
        for found in (results, reference(case.fd.fusion, case.inputs)):
            torch.testing.assert_close(found, case.expected, rtol=1e-3, atol=1e-3)

    check()
