import pytest

from schedproof.core.megakernel.mhc_events import backward_tile, forward_wiring
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import discharge, satisfy
from schedproof.proofs.theorems import mhc
from schedproof.specs.numbers.integers import where


@pytest.mark.parametrize(("most", "status"), [(16_224, "unsat"), (16_225, "sat")])
def test_with_a_reserve_of_one_slot_the_backward_pass_first_overflows_at_16225_tokens(most, status):
    _, backward = mhc.events_fit(reserve=1)
    assert satisfy([*backward.failure(), mhc.tokens <= most], Budget(60)).status == status


def test_a_counterexample_overflows_on_plain_integers():
    forward, backward = (discharge(each, Budget(30)) for each in mhc.events_fit(reserve=1))
    assert (forward.verdict, backward.verdict) == ("refuted", "refuted")
    tokens = backward.values["tokens"]
    tile = backward_tile(tokens, backward.values["requested"], 1)
    assert 1 + -(-tokens // tile) + 2 * -(-tokens // max(tile, 64)) + 8 > 1024


def rewired(stage, change):
    def wiring(index, tiles, slots):
        events = forward_wiring(index, tiles, slots)
        return {**events, stage: change(*events[stage], index, tiles, slots)}

    return wiring


@pytest.mark.parametrize(
    ("function", "mutant", "broken"),
    [
        ("ring_slots", lambda tiles, tile, cores: 128 * cores // tile + 1, "in-workspace"),
        ("ring_start", lambda index, slots, tile: index % slots * (tile - 1), "apart"),
        ("ring_start", lambda index, slots, tile: index // 2 % slots * tile, "turns"),
        ("ring_start", lambda index, slots, tile: index % (slots + 1) * tile, "same-slot"),
        ("forward_wiring", rewired("mhc_projection", lambda w, t, c, *_: (0, t, c)), "filled"),
        ("forward_wiring", rewired("mhc_projection", lambda w, t, c, *_: (w, t, 0)), "drained"),
        ("forward_wiring", rewired("mhc_norm_cast", lambda w, t, c, *_: (0, t, c)), "drained"),
        (
            "forward_wiring",
            rewired("mhc_norm_cast", lambda w, t, c, i, n, z: (where(i > z, w, 0), t, c)),
            "drained",
        ),
        (
            "forward_wiring",
            rewired("mhc_input_mix", lambda w, t, c, i, n, z: (w, t + n, c)),
            "drained",
        ),
    ],
)
def test_a_faulty_ring_is_refuted(monkeypatch, function, mutant, broken):
    monkeypatch.setattr(mhc, function, mutant)
    (obligation,) = (each for each in mhc.ring_is_safe() if each.name == broken)
    assert discharge(obligation, Budget(30)).verdict == "refuted"
