"""The executor judges the verdicts on randomly edited schedules. It takes its queues, events and
thresholds from the configs, and so shares none of them with the lowering."""

import random
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from schedproof import verify
from schedproof.core.megakernel import MhcLayer, plan_mhc, plan_moe
from schedproof.core.megakernel.executor import HangError, execute
from tests.support.executor import SMALL_MOE, differing, even_moe_case, mhc_case
from tests.support.megakernel import copies, edit


def layers():
    """Each one's configs, inputs and results, and whether it reuses buffers."""
    for backward, mode, cores in product([False, True], ["push", "pull"], [1, 2]):
        layer = replace(SMALL_MOE, backward=backward, mode=mode, cube_cores=cores, top_k=4)
        yield plan_moe(layer), *even_moe_case(layer), backward and mode == "push"
    inputs, outputs, gradients = mhc_case(150, 2)
    layer = MhcLayer(tokens=150, cube_cores=1)
    yield plan_mhc(layer), inputs, outputs, False
    saved = execute(plan_mhc(layer), inputs)
    yield plan_mhc(replace(layer, backward=True)), inputs | saved, gradients, False


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize("edits", [8, pytest.param(120, marks=pytest.mark.nightly)])
def test_a_proved_edit_gives_the_right_numbers_and_only_a_deadlock_hangs(edits):
    chance, seen = random.Random(0), Counter()
    for planned, inputs, expected, reuse in layers():
        for seed in range(edits):
            configs = copies(planned)
            for _ in range(chance.randint(1, 2)):
                edit(chance.choice(configs), chance)
            report = verify(configs, engine="graph", reuse_buffers=reuse)
            try:
                found = execute(configs, inputs, seed=seed, reuse_buffers=reuse)
                outcome = "wrong" if differing(found, expected) else "right"
            except HangError:
                outcome = "hangs"
            assert (outcome == "hangs") == (report.claim("deadlock-free").verdict == "refuted")
            assert outcome == "right" or report.verdict == "refuted"
            seen[str(report.verdict), outcome] += 1
    assert {("proved", "right"), ("refuted", "wrong"), ("refuted", "hangs")} <= set(seen)
