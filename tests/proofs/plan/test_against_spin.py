"""The graph engine against SPIN, on plans too large for the oracle's search."""

import random
import shutil

import pytest

from schedproof import verify
from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel.lowering import lower
from tests.support.megakernel import tiny
from tests.support.plan_dicts import layered_plan, to_dict
from tests.support.plans import plan_of, verdicts
from tests.support.promela import spin_verdicts

pytestmark = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("gcc")),
    reason="needs SPIN and a C compiler: apt-get install spin gcc",
)

MUTATIONS = ("drop-wait", "lower-count", "raise-count", "swap", "move")


def generated(seed):
    rng = random.Random(seed)
    while True:
        plan = layered_plan(rng, rng.randint(15, 40))
        if len(plan["queues"]) in (3, 4):
            return plan


def moe(**changes):
    return to_dict(lower(plan_moe(tiny(cube_cores=1, **changes))).plan)


def mutated(plan, kind, seed):
    """Changes the plan in place. Each task stays queued once."""
    rng = random.Random(seed)
    waits = rng.choice([task["waits"] for task in plan["tasks"] if task.get("waits")])
    event = rng.choice(list(waits))
    queues = plan["queues"] = {name: list(row) for name, row in plan["queues"].items()}
    row = rng.choice([row for row in queues.values() if len(row) > 1])
    at = rng.randrange(len(row) - 1)
    match kind:
        case "drop-wait":
            del waits[event]
        case "lower-count":
            waits[event] -= 1
        case "raise-count":
            waits[event] += 1
        case "swap":
            row[at], row[at + 1] = row[at + 1], row[at]
        case "move":
            id, other = row.pop(at), rng.choice(list(queues.values()))
            other.insert(rng.randint(0, len(other)), id)
    return plan


def refuted_by_both(data, folder):
    """The refuted claims, once the two agree on all three."""
    plan = plan_of(data)
    theirs = spin_verdicts(plan, folder)
    assert None not in theirs.values(), "SPIN's search was incomplete, so it gave no verdict"
    ours = verdicts(verify(plan, engine="graph"))
    assert {claim: ours[claim] for claim in theirs} == theirs
    return {claim for claim, verdict in theirs.items() if verdict == "refuted"}


def test_both_prove_sound_plans(tmp_path):
    assert refuted_by_both(generated(0), tmp_path) == set()
    assert refuted_by_both(moe(), tmp_path) == set()


def test_both_find_a_deadlock(tmp_path):
    plan = generated(1)
    plan["tasks"][-1]["waits"] = {"e0": 1000}
    assert refuted_by_both(plan, tmp_path) == {"deadlock-free"}


def test_both_find_a_race_and_a_broken_dependency(tmp_path):
    plan = generated(2)
    plan["tasks"][0]["needs"] = [plan["tasks"][-1]["id"]]
    for task in plan["tasks"][-10:]:
        task["waits"] = {}
    assert refuted_by_both(plan, tmp_path) == {"race-free", "dependencies"}


def test_both_refute_a_layer_that_lost_a_wait(tmp_path):
    assert refuted_by_both(mutated(moe(), "drop-wait", 0), tmp_path)


def test_an_incomplete_search_is_no_verdict(tmp_path):
    assert spin_verdicts(plan_of(generated(0)), tmp_path, depth=5)["deadlock-free"] is None


@pytest.mark.nightly
@pytest.mark.parametrize("kind", [None, *MUTATIONS])
@pytest.mark.parametrize("seed", range(10))
def test_both_agree_on_generated_plans(seed, kind, tmp_path):
    refuted = refuted_by_both(mutated(generated(seed + 3), kind, seed), tmp_path)
    assert kind or not refuted


@pytest.mark.nightly
@pytest.mark.parametrize("kind", [None, *MUTATIONS])
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("mode", ["push", "pull"])
def test_both_agree_on_moe_layers(mode, backward, kind, tmp_path):
    refuted = refuted_by_both(mutated(moe(mode=mode, backward=backward), kind, 1), tmp_path)
    assert kind or not refuted
