from dataclasses import replace
from itertools import product

import pytest

from schedproof.core.fusion import FusionDefinition, MemoryType
from schedproof.core.fusion.lowering import lower
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.fusion.replay import misbehaviour, parameters_of
from schedproof.proofs.fusion.sites import KernelSites
from schedproof.proofs.settings import Settings
from schedproof.specs.fusion.expr import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    conjuncts,
    evaluate,
    substitute,
    var,
)
from schedproof.specs.fusion.loops import (
    Alloc,
    AllReduce,
    Arrive,
    Barrier,
    For,
    If,
    LaunchCheck,
    Store,
)
from tests.support import kernels
from tests.support.kernels import KERNELS, edited, mutants, statements


def check(kernel):
    return check_kernel(kernel, Settings())


def refutation(kernel, code):
    report = check(kernel)
    assert report.verdict == "refuted", str(report)
    (finding,) = (each for each in report.findings if each.code == code)
    assert report.claim(finding.claim).verdict == "refuted"
    return finding


def harms(finding):
    return finding.witness[-1].startswith("replayed") and "no harm" not in finding.witness[-1]


def adder(kernel, which=-1):
    return [each for each in statements(kernel, Store) if each.accumulate][which]


def without_guard(kernel, store, part):
    kept = [each for k, each in enumerate(conjuncts(store.guard)) if k != part]
    return edited(kernel, store, replace(store, guard=all_of(kept)))


@pytest.mark.parametrize("make", KERNELS)
def test_a_lowered_kernel_is_proved(make):
    report = check(make())
    assert report.verdict == "proved", str(report)


def goes_wrong(kernel):
    program = KernelSites(kernel)
    names = parameters_of(program)
    choices = [(1, 4, 7, 12) if "size" in n else (1,) if "stride" in n else (0,) for n in names]
    launches = (dict(zip(names, values, strict=True)) for values in product(*choices))
    passing = (x for x in launches if all(evaluate(c.condition, x) for c in kernel.checks))
    return any(misbehaviour(program, launch) for launch in passing)


QUICK = (kernels.block_sum, kernels.shared_tile, kernels.unswitched_sum, kernels.vector_copy)


@pytest.mark.parametrize(
    "make", [x if x in QUICK else pytest.param(x, marks=pytest.mark.nightly) for x in KERNELS]
)
def test_a_mutant_that_can_go_wrong_is_refuted(make):
    kernel = make()
    assert not goes_wrong(kernel)
    harmful = [(name, mutant) for name, mutant in mutants(kernel) if goes_wrong(mutant)]
    assert len(harmful) >= 3
    assert [name for name, mutant in harmful if check(mutant).verdict != "refuted"] == []


def test_a_missed_guard_on_an_inner_split_adds_an_element_twice():
    kernel = kernels.twice_split_sum()
    finding = refutation(without_guard(kernel, adder(kernel), 0), "repeated-point")
    assert finding.counterexample["T0_size0"] >= 7
    assert harms(finding)


def test_an_indivisible_batch_split_needs_its_guard():
    kernel = kernels.batched_sum()
    finding = refutation(without_guard(kernel, statements(kernel, Store)[0], 0), "out-of-range")
    assert finding.counterexample["T0_size0"] % 3
    assert harms(finding)


def test_a_second_rfactor_may_not_keep_the_guard_of_the_first():
    kernel = kernels.twice_rfactored_sum()
    store = adder(kernel, 1)
    stale = store.sources[0].element[0] * 5 < var("T0_size0")
    broken = edited(kernel, store, replace(store, guard=all_of([store.guard, stale])))
    assert harms(refutation(broken, "missed-point"))


def test_hoisting_the_guard_of_the_last_iteration_is_unsound_after_a_merge():
    kernel = kernels.unswitched_sum()
    (branch,) = statements(kernel, If)
    (loop,) = (each for each in branch.otherwise if isinstance(each, For))
    last = substitute(adder(kernel).guard, {loop.var: loop.extent - 1})
    assert harms(refutation(edited(kernel, branch, replace(branch, condition=last)), "weak-hoist"))


def test_an_inlined_broadcast_must_be_read_where_it_was_put():
    kernel = kernels.broadcast_add()
    store = statements(kernel, Store)[-1]
    x, bias = store.sources
    shrunk = replace(store, sources=(x, replace(bias, address=bias.element[1] % 4)))
    assert harms(refutation(edited(kernel, store, shrunk), "wrong-element"))


def test_a_buffer_shrunk_too_far_is_overwritten():
    kernel = kernels.broadcast_add()
    first, second = statements(kernel, Store)
    x, bias = second.sources
    kernel = edited(kernel, first, replace(first, target=replace(first.target, address=ZERO)))
    kernel = edited(kernel, second, replace(second, sources=(x, replace(bias, address=ZERO))))
    finding = refutation(kernel, "wrong-element")
    assert "overwritten" in finding.message
    assert harms(finding)


@pytest.mark.parametrize(("which", "words"), [(0, "other threads"), (1, "another iteration")])
def test_shared_memory_needs_a_barrier_before_its_use_and_its_reuse(which, words):
    kernel = kernels.shared_tile()
    finding = refutation(edited(kernel, statements(kernel, Barrier)[which]), "race")
    assert words in finding.message
    assert harms(finding)


def test_a_block_barrier_does_not_order_blocks():
    kernel = kernels.across_blocks()
    finding = refutation(edited(kernel, statements(kernel, Barrier)[0], Barrier()), "race")
    assert "other blocks" in finding.message


def test_a_thread_does_not_see_the_partial_sums_of_others():
    kernel = kernels.block_sum()
    assert harms(refutation(edited(kernel, statements(kernel, AllReduce)[0]), "wrong-element"))


def test_every_lane_starts_from_the_identity():
    kernel = kernels.block_sum()
    fill = next(each for each in statements(kernel, Store) if each.domain is None)
    skipped = replace(fill, guard=var("block_x") < var("T0_size1"))
    assert harms(refutation(edited(kernel, fill, skipped), "wrong-element"))


def test_an_accumulation_is_not_repeated_along_a_loop_that_it_ignores():
    kernel = kernels.twice_split_sum()
    again = For("again", ONE + 1, (adder(kernel),))
    assert harms(refutation(edited(kernel, adder(kernel), again), "repeated-point"))


@pytest.mark.parametrize(("dropped", "words"), [("T0_offset", "aligned"), ("T0_size0", "wholly")])
def test_a_vector_needs_its_launch_checks(dropped, words):
    kernel = kernels.vector_copy()
    kept = tuple(each for each in kernel.checks if dropped not in each.condition.variables)
    finding = refutation(replace(kernel, checks=kept), "broken-vector")
    assert words in finding.message
    assert harms(finding)


def test_an_address_must_be_that_of_the_element_claimed():
    kernel = kernels.vector_copy()
    (store,) = statements(kernel, Store)
    first = replace(store, sources=(replace(store.sources[0], address=store.target.address // 2),))
    assert harms(refutation(edited(kernel, store, first), "wrong-address"))
    assert "contiguous" in refutation(edited(kernel, store, first), "broken-vector").message


def test_a_domain_must_cover_the_output():
    kernel = kernels.vector_copy()
    (output,) = kernel.outputs
    size = output.shape[0] + 1
    longer = replace(output, shape=(size,))
    assert refutation(replace(kernel, outputs=(longer,)), "missed-point").claim == "reached"


def test_a_loop_that_may_be_empty_is_refuted():
    kernel = kernels.shared_tile()
    barrier = statements(kernel, Barrier)[0]
    loop = For("again", var("T0_size0") - 1, (barrier,))
    assert refutation(edited(kernel, barrier, loop), "empty-extent").counterexample["T0_size0"] == 1


@pytest.mark.parametrize("memory", [MemoryType.local, MemoryType.global_])
def test_buffers_of_six_axes_are_proved(memory):
    fd = FusionDefinition()
    middle = fd.ops.neg(fd.define_tensor([-1] * 6))
    middle.set_memory_type(memory)
    fd.add_output(fd.ops.permute(middle, [5, 4, 3, 2, 1, 0]))
    assert check(lower(fd.fusion)).verdict == "proved"


def test_the_digits_of_an_address_are_only_a_hint():
    kernel = kernels.batched_sum()
    store = statements(kernel, Store)[0]
    target, (alloc, *_) = store.target, statements(kernel, Alloc)
    ((index, extent),) = target.digits
    small = replace(target.buffer, size=extent - 1)
    for changes, allocs in (
        ({"address": index + 1}, [alloc]),
        ({"address": index + 1, "digits": ((index + 1, extent),)}, [alloc]),
        ({"buffer": small}, [Alloc(small)]),
    ):
        broken = edited(kernel, store, replace(store, target=replace(target, **changes)))
        assert check(edited(broken, alloc, *allocs)).claim("in-range").verdict == "refuted"


@pytest.mark.parametrize("strides", [(ONE, ONE), (var("T0_size0"), ONE)])
def test_elements_of_an_output_may_not_share_an_address(strides):
    kernel = kernels.broadcast_add()
    report = check(replace(kernel, outputs=(replace(kernel.outputs[0], strides=strides),)))
    assert any("share an address" in each.message for each in report.findings)


def test_elements_of_a_workspace_may_not_share_an_address():
    kernel = kernels.across_blocks()
    writer, reader = statements(kernel, Store)
    for old, new in (
        (writer, replace(writer, target=replace(writer.target, address=ZERO))),
        (reader, replace(reader, sources=(replace(reader.sources[0], address=ZERO),))),
    ):
        kernel = edited(kernel, old, new)
    assert "its element's address" in refutation(kernel, "wrong-address").message
    flat = replace(kernel, workspaces=(replace(kernel.workspaces[0], strides=(ZERO,)),))
    finding = refutation(flat, "wrong-address")
    assert "share an address" in finding.message
    assert harms(finding)


def test_a_wrong_witness_refutes_nothing():
    kernel = kernels.twice_split_sum()
    store = adder(kernel)
    domain = replace(store.domain, witness=dict.fromkeys(store.domain.witness, ZERO))
    report = check(edited(kernel, store, replace(store, domain=domain)))
    assert report.verdict == "unknown"
    assert "no witness" in report.claim("reached").reason


@pytest.mark.parametrize(
    ("kind", "change", "reason"),
    [
        (AllReduce, lambda x: [If(var("block_x") < 1, (x,))], "under a condition"),
        (AllReduce, lambda x: [x, x], "written again"),
        (AllReduce, lambda x: [replace(x, op="max")], "written again"),
        (AllReduce, lambda x: [Arrive("full", ZERO), x], "Arrive"),
        (Store, lambda x: [replace(x, sources=(1.0,))], "identity"),
        (Store, lambda x: [replace(x, guard=var("nowhere") < 1)], "no value"),
        (Store, lambda x: [If(TRUE, (x,), (x, x), hoisted=True)], "differ"),
    ],
)
def test_what_is_not_modelled_is_unknown(kind, change, reason):
    kernel = kernels.block_sum()
    old = statements(kernel, kind)[0]
    report = check(edited(kernel, old, *change(old)))
    assert report.verdict == "unknown"
    assert any(reason in claim.reason for claim in report.claims), str(report)


def test_launch_checks_are_listed_and_must_be_satisfiable():
    kernel = kernels.vector_copy()
    assert all(any(c.sentence in x for x in check(kernel).assumptions) for c in kernel.checks)
    odd = LaunchCheck((var("T0_size0") % 2).equals(1), "the size is odd")
    report = check(replace(kernel, checks=(*kernel.checks, odd)))
    assert {claim.verdict for claim in report.claims} == {"unknown"}
    assert "no launch passes" in report.claim("in-range").reason


def test_an_output_must_fit_its_buffer():
    kernel = kernels.vector_copy()
    (output,) = kernel.outputs
    finding = refutation(
        replace(kernel, outputs=(replace(output, strides=(ONE + 1,)),)), "out-of-range"
    )
    assert finding.witness[-1].startswith("not replayed")
