from dataclasses import replace

import numpy as np
import pytest

from schedproof.core.fusion import MemoryType, ParallelType
from schedproof.core.fusion import ring as emitter
from schedproof.core.fusion.ring import with_rings
from schedproof.proofs.fusion.ring import check_rings
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import discharge
from schedproof.proofs.theorems import ring as theorems
from schedproof.specs.fusion.expr import ONE, TRUE, ZERO, const, var
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import run
from schedproof.specs.fusion.loops import (
    Arrive,
    AsyncCopy,
    Barrier,
    For,
    If,
    LaunchCheck,
    PhaseWait,
    Store,
)
from schedproof.specs.fusion.ring_sites import edited, substituted
from schedproof.specs.report import Verdict
from tests.support.ring_kernels import pipelined, sizes, specialized, two_levels

X = ParallelType.block_x


def mutated(kernel, kind, change):
    """`change` gives the statements that replace one of that kind, or None."""
    body = edited(kernel.body, lambda s: change(s) if isinstance(s, kind) else None)
    assert body != kernel.body
    return replace(kernel, body=body)


def first_arrivals(kernel, count):
    def change(loop):
        return (replace(loop, extent=const(count)),) if loop.var.endswith("_first") else None

    return mutated(kernel, For, change)


def releasing(kernel, slot):
    def change(arrive):
        (index,) = arrive.slot.variables
        return None if index.endswith("_first") else (replace(arrive, slot=slot(var(index))),)

    return mutated(kernel, Arrive, change)


def full_parity(kernel, parity):
    def change(wait):
        return (replace(wait, parity=parity(wait.parity)),) if "full" in wait.barriers else None

    return mutated(kernel, PhaseWait, change)


def released_before_use(kernel):
    def change(loop):
        if isinstance(loop.body[0], PhaseWait) and isinstance(loop.body[-1], Arrive):
            return (replace(loop, body=(loop.body[0], loop.body[-1], *loop.body[1:-1])),)
        return None

    return mutated(kernel, For, change)


def assert_refuted(plain, ringed, *codes):
    report = check_rings(plain, ringed, Settings())
    assert report.claim("ring").verdict is Verdict.REFUTED, report
    (finding,) = report.findings
    assert finding.code in codes
    launch = dict(finding.counterexample)
    seed = launch.pop("seed")
    try:
        (result,) = run(ringed, launch, seed=seed)
    except KernelFault:
        return
    assert not np.allclose(result, run(plain, launch)[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: pipelined(2, 0),
        lambda: pipelined(9, 8, memory=MemoryType.local),
        lambda: pipelined(3, 2, tma=True, cached=2, shape=(-1, -1)),
        lambda: pipelined(3, 1, unroll=2),
        lambda: pipelined(3, 2, shape=(64,)),
        two_levels,
        lambda: specialized(2, 0),
        lambda: specialized(4, 1),
        lambda: specialized(4, 3, cached=2, shape=(-1, -1)),
        lambda: specialized(on=X, tile=256, registers=(64, 192)),
    ],
)
def test_emitted_rings_are_proved(make):
    plain = make()
    report = check_rings(plain, with_rings(plain), Settings())
    assert report, report
    assert "obligations on" in report.claim("ring").covered


DEADLOCK, WRONG = "ring-deadlock", "ring-wrong-data"
MUTANTS = {
    "no first arrivals": (1, lambda k: first_arrivals(k, 0), [DEADLOCK]),
    "prefetch first arrivals": (1, lambda k: first_arrivals(k, 1), [DEADLOCK]),
    "stages first arrivals": (1, lambda k: first_arrivals(k, 4), [DEADLOCK, WRONG]),
    "release own slot": (1, lambda k: releasing(k, lambda i: i % 4), [DEADLOCK]),
    "prefetch = stages": (
        3,
        lambda k: releasing(first_arrivals(k, 5), lambda i: (i + 5) % 4),
        ["ring-out-of-range"],  # there is no fifth barrier to arrive on first
    ),
    "parity always 0": (1, lambda k: full_parity(k, lambda _: ZERO), [WRONG, DEADLOCK]),
    "parity inverted": (1, lambda k: full_parity(k, lambda p: ONE - p), [WRONG, DEADLOCK]),
    "released while in use": (3, released_before_use, [WRONG]),
    "a block barrier in one role": (
        1,
        lambda k: mutated(k, AsyncCopy, lambda copy: (copy, Barrier())),
        [DEADLOCK],
    ),
    "a wait for a load that is guarded away": (
        1,
        lambda k: mutated(k, AsyncCopy, lambda c: (If((var("T0_size0") % 128).equals(0), (c,)),)),
        [DEADLOCK],
    ),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_a_broken_handshake_is_refuted_by_a_run(name):
    prefetch, mutate, codes = MUTANTS[name]
    plain = specialized(4, prefetch)
    assert_refuted(plain, mutate(with_rings(plain)), *codes)


def test_the_usual_ring_is_proved_though_it_is_not_what_is_emitted():
    plain = specialized(4, 1)
    usual = releasing(first_arrivals(with_rings(plain), 4), lambda i: i % 4)
    assert check_rings(plain, usual, Settings())


def test_barriers_that_are_used_without_a_meeting_first_are_refuted():
    plain = specialized()
    assert_refuted(plain, mutated(with_rings(plain), Barrier, lambda _: ()), "race")


def test_a_parity_that_never_flips_passes_a_short_run():
    plain = specialized(4, 1)
    launch, broken = sizes(plain, 3 * 128), full_parity(with_rings(plain), lambda _: ZERO)
    np.testing.assert_array_equal(run(broken, launch)[0], run(plain, launch)[0])


def test_a_counter_that_restarts_is_refuted():
    plain = specialized(4, 1, shape=(-1, -1))
    restart = {plain.rings["T3"][1]: ZERO}
    assert_refuted(
        plain,
        mutated(with_rings(plain), PhaseWait, lambda w: substituted((w,), restart)),
        DEADLOCK,
        WRONG,
    )


def test_a_prefetch_without_its_guard_is_refuted():
    plain = pipelined(3, 2, shape=(64,))
    broken = mutated(with_rings(plain), If, lambda guard: (replace(guard, condition=TRUE),))
    assert_refuted(plain, broken, "ring-out-of-range")


def test_a_loop_shorter_than_the_prologue_is_refuted_without_the_launch_check():
    whole = LaunchCheck((var("T0_size0") % 4).equals(0), "the tiles are whole")
    plain = mutated(pipelined(5, 4), Store, lambda store: (replace(store, guard=TRUE),))
    plain = replace(plain, checks=(*plain.checks, whole))
    assert check_rings(plain, with_rings(plain), Settings())
    assert_refuted(plain, replace(with_rings(plain), checks=plain.checks), "ring-out-of-range")


def test_a_pipeline_without_its_closing_barrier_is_refuted():
    plain = pipelined(2, 1, tma=True)
    broken = mutated(with_rings(plain), Barrier, lambda _: ())
    assert_refuted(plain, broken, WRONG)


def test_a_prefetch_into_the_slot_in_use_is_refuted(monkeypatch):
    plain = pipelined(3, 2)
    monkeypatch.setattr(emitter, "slot", lambda item, stages: item % (stages - 1))
    assert_refuted(plain, with_rings(plain), WRONG)


def test_a_change_to_the_arithmetic_is_refuted():
    plain = pipelined()
    broken = mutated(
        with_rings(plain), Store, lambda s: (replace(s, op="add"),) if s.op == "mul" else None
    )
    assert_refuted(plain, broken, WRONG)


def test_a_harmless_kernel_of_another_shape_is_unknown():
    plain = pipelined()
    ringed = with_rings(plain)
    claim = check_rings(plain, replace(ringed, body=(*ringed.body, Barrier())), Settings()).claim(
        "ring"
    )
    assert claim.verdict is Verdict.UNKNOWN
    assert "is not the plain one" in claim.reason


@pytest.mark.parametrize("registers", [(64, 224), (64, 160), (176, 176)])
def test_a_hand_over_that_cannot_be_satisfied_is_refuted(registers):
    plain = specialized(on=X, tile=256, registers=(64, 192))
    rings = {n: (replace(ring, registers=registers), at) for n, (ring, at) in plain.rings.items()}
    report = check_rings(plain, replace(with_rings(plain), rings=rings), Settings())
    assert report.claim("registers").verdict is Verdict.REFUTED
    assert [finding.code for finding in report.findings] == ["register-budget"]


def verdicts():
    obligations = theorems.specialized() + theorems.pipelined()
    return {discharge(each, Budget(10)).verdict for each in obligations}


def test_the_protocol_holds_for_any_stages_and_prefetch():
    assert verdicts() == {Verdict.PROVED}


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("parity", lambda item, stages: item * 0),
        ("slot", lambda item, stages: item % (stages - 1)),
        ("released_slot", lambda item, stages, prefetch: item % stages),
        ("_OPTIONS", [theorems.stages >= 2, theorems.prefetch == theorems.stages]),
    ],
)
def test_the_theorems_fail_on_wrong_functions(monkeypatch, name, wrong):
    monkeypatch.setattr(theorems, name, wrong)
    assert Verdict.REFUTED in verdicts()
