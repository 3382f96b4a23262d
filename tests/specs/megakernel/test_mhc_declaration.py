from itertools import pairwise

import numpy as np
import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel.mhc import MhcLayer, plan_mhc
from schedproof.specs.megakernel.config import NONE, TaskType
from schedproof.specs.megakernel.lowering import lower
from tests.support.shared import megakernel_figures


def planned(tokens=200, cube_cores=2, **sizes):
    return plan_mhc(MhcLayer(tokens=tokens, cube_cores=cube_cores, **sizes))[0]


def rows(config, kind):
    return np.flatnonzero(config.tasks["task_type"] == kind)


def stages(finding):
    return {task.split("/")[1] for task in finding.tasks}


def unordered_reuses(config, slots=8):
    """How many casts may start before their slot's last reader has finished."""
    plan = lower([config]).plan
    lanes = np.split(plan.slots.values, np.flatnonzero(np.diff(plan.slots.owners())) + 1)
    sources = {task: {before} for lane in lanes for before, task in pairwise(lane)}
    waits, triggers = (config.tasks[f"{k}_event"][: len(plan)] for k in ("dependent", "trigger"))
    for task, event in enumerate(waits):
        sources.setdefault(task, set()).update(np.flatnonzero(triggers == event))

    def precedes(first, second):
        seen, new = set(), {second}
        while new := set().union(*(sources[task] for task in new)) - seen:
            seen |= new
        return first in seen

    readers, casts = rows(config, TaskType.MHC_PROJECTION), rows(config, TaskType.MHC_NORM_CAST)
    return sum(not precedes(*pair) for pair in zip(readers, casts[slots:], strict=False))


def without_the_ring_wait():
    config = planned(tokens=1000)
    config.tasks["dependent_event"][rows(config, TaskType.MHC_NORM_CAST)] = 0
    return config


def test_the_ring_races_without_its_wait():
    report = verify([without_the_ring_wait()], engine="graph")
    races = [finding for finding in report.findings if finding.code == "race"]
    assert {"mhc_norm_cast", "mhc_projection"} in map(stages, races)
    assert all("ring" in finding.message for finding in races)
    assert unordered_reuses(without_the_ring_wait()) == 24


def test_the_unordered_reuses_of_the_ring_are_those_of_the_reference():
    cases = megakernel_figures("negative_cases")["cases"]
    assert cases["mhc_fwd_T1000_C2_ring_races"] == {
        "with_guard": unordered_reuses(planned(tokens=1000)),
        "without_guard": unordered_reuses(without_the_ring_wait()),
    }


@pytest.mark.parametrize("backward", [False, True])
def test_both_engines_prove_a_small_layer(backward):
    config = planned(tokens=160, tile=32 if backward else 64, cube_cores=1, backward=backward)
    assert [verify([config], engine=e).verdict for e in ("graph", "z3")] == ["proved"] * 2


@pytest.mark.parametrize(("backward", "memory"), [(False, "ring holds"), (True, "atomic")])
def test_the_report_assumes_what_a_config_does_not_hold(backward, memory):
    assumed = verify([planned(backward=backward)], engine="graph").assumptions[1:-1]
    words = ("at most 224 tokens", "two per cube core", memory)
    assert all(word in line for word, line in zip(words, assumed, strict=True))


def test_the_serial_order_goes_round_the_ring_tile_by_tile():
    assert lower([planned(tokens=64)]).serial().tolist() == [*range(0, 12, 2), *range(1, 12, 2)]


def test_tiles_that_take_a_slot_out_of_turn_break_the_serial_order():
    config = planned(tokens=256, tile=128, cube_cores=1)  # two tiles, one slot
    config.tasks["dependent_event"][2:4] = config.tasks["trigger_event"][5], 0
    config.cube_task_indices[:] = 5, 4
    report = verify([config], engine="graph")
    assert report.claim("race-free").verdict == "proved"
    assert {finding.code for finding in report.findings} == {"broken-dependency"}


@pytest.mark.parametrize(
    ("backward", "kind"),
    [(False, TaskType(number)) for number in range(108, 113)]
    + [(True, TaskType(number)) for number in (113, 116, 117, 119)],
)
def test_each_stage_needs_its_wait(backward, kind):
    config = planned(tokens=96, backward=backward)
    config.tasks["dependent_event"][rows(config, kind)] = NONE
    assert verify([config], engine="graph").claim("race-free").verdict == "refuted"


def test_an_addition_races_with_a_zeroing_that_the_barrier_does_not_count():
    config = planned(backward=True)
    config.thresholds[0] -= 1
    report = verify([config], engine="graph")
    assert {"grad_output_init", "rms_norm_grad"} in map(stages, report.findings)


def test_a_cube_tile_needs_both_of_its_tiles():
    config = planned(backward=True)
    config.thresholds[config.tasks["dependent_event"][config.cube_task_indices[0]]] = 1
    report = verify([config], engine="graph")
    assert {"mhc_grad_prev_a_and_mapping", "mhc_grad_phi_rms"} in map(stages, report.findings)


@pytest.mark.parametrize("backward", [False, True])
def test_a_reversed_vector_queue_hangs(backward):
    config = planned(backward=backward)
    config.vector_task_indices[:] = config.vector_task_indices[::-1].copy()
    assert verify([config], engine="graph").claim("deadlock-free").verdict == "refuted"


@pytest.mark.parametrize(("tasks", "tile"), [(9, 64), (slice(0, 42), 48)])
def test_an_odd_tile_leaves_races_unknown(tasks, tile):
    config = planned()
    config.tasks["task_split_value"][tasks] = tile
    assert verify([config], engine="graph").claim("race-free").verdict == "unknown"


@pytest.mark.parametrize(
    ("field", "tasks", "value", "message"),
    [
        ("task_type", slice(0, 7), 0, "no mhc_post task"),
        ("task_type", 41, 0, "it has 41 tasks, but mHC forward needs 42"),
        ("task_split_num", slice(0, 7), NONE, "it has 42 tasks"),
        ("task_split_value", slice(0, 7), 0, "7 tiles of 0 tokens"),
        ("task_split_value", slice(0, 42), 288, "does not fit the forward ring"),
    ],
)
def test_a_table_that_is_not_the_kernels_is_refused(field, tasks, value, message):
    config = planned()
    config.tasks[field][tasks] = value
    with pytest.raises(InputError, match=message):
        verify([config])


def test_a_header_with_a_billion_cores_is_refused():
    config = planned(cube_cores=1024)
    config.num_workers = 2 * 10**9
    with pytest.raises(InputError, match="the limit is 1,024"):
        verify([config])
