"""Images whose events are sound, but on which the device traps, hangs or leaves work out."""

import numpy as np
import pytest

import schedproof
from schedproof.core.megakernel import plan_moe
from tests.support.megakernel import UDMA, on_worker_queues, tiny, unordered
from tests.support.undeclared import batched_backward, config_of, deal, reference, situ, task


def verify(configs):
    return schedproof.verify(configs, engine="graph")


def doubt(configs, claim="deadlock-free"):
    found = verify(configs).claim(claim)
    assert found.verdict == "unknown"
    return found.reason


def flag_udma(configs):
    for config in configs:
        config.tasks["extra_1"][config.tasks["task_type"] == 105] |= 16
    return configs


@pytest.mark.parametrize("make", [unordered, situ])
@pytest.mark.parametrize(
    ("row", "field", "value"),
    [(0, "num_inputs", 3), (4, "num_outputs", 2), (1, "task_split_value", 0)],
)
def test_a_descriptor_that_traps_is_not_deadlock_free(make, row, field, value):
    configs = make()
    configs[1].tasks[field][row] = value
    reason = doubt(configs)
    assert field in reason
    assert reason.endswith("the device may trap")


@pytest.mark.parametrize(("row", "bits"), [(0, 1), (0, 12), (0, 32), (4, 4)])
def test_unknown_options_of_an_undeclared_layer_trap(row, bits):
    configs = situ()
    configs[0].tasks["extra_1"][row] = bits
    assert f"task {row} has an unknown extra_1" in doubt(configs)


def test_a_clamp_after_silu_traps_without_its_limit():
    configs = unordered(swiglu_limit=7.0, clamp_after_silu=True)
    configs[0].tasks["extra_0"][8] = 0
    assert "a clamp after SiLU but no limit" in doubt(configs)


def test_probabilities_need_their_workspace():
    configs = situ()
    put = configs[0].tasks[0]
    put["extra_1"], put["num_outputs"] = 4, 2
    assert "no workspace for its probabilities" in doubt(configs)
    workspace = put["outputs"][1]
    workspace["slot"], workspace["size"], workspace["dim"] = 16, 4, (4, 512, 0, 0)
    assert verify(configs).claim("deadlock-free").verdict == "proved"


def test_a_put_on_a_cube_core_may_never_signal():
    configs = unordered()
    first = configs[0]
    first.cube_task_indices = np.insert(first.cube_task_indices, 0, [0, 1])
    first.vector_task_indices = first.vector_task_indices[2:]
    assert [finding.code for finding in verify(configs).findings] == ["misplaced-task"]
    assert doubt(configs).endswith("runs on rank0/cube0, and may never signal")


def test_compact_transfers_over_udma_are_not_proved():
    configs = plan_moe(tiny(ep=1, lowering="compact"))
    assert verify(configs).verdict == "proved"
    assert "keeps to fixed tiles" in doubt(flag_udma(configs), "dependencies")


def test_batched_experts_over_udma_have_no_spare_descriptors():
    assert "computes only one expert" in doubt(flag_udma(batched_backward()), "permutation")


def test_batched_experts_over_udma_may_queue_every_descriptor():
    configs = flag_udma(unordered())
    for config in configs:
        config.tasks["extra_1"][[4, 5]] = 3
    assert "computes only one expert" in doubt(configs, "permutation")
    assert not verify(configs).findings


@pytest.mark.parametrize("row", [4, 5, 7])
def test_one_batched_descriptor_does_not_hide_a_refutation(row):
    configs = unordered()
    configs[0].tasks["extra_1"][row] = 2
    configs[1].tasks["trigger_event"][0] = 1020
    assert verify(configs).claim("event-table").verdict == "refuted"


def test_an_unknown_type_does_not_hide_a_meeting_that_nobody_comes_to():
    config = deal(config_of([task(156, trigger=1), task(200, 1)]), [[0], [1], []])
    assert "task 0 has the type 156, which in KDA meets" in doubt(config)


def test_every_kernel_traps_on_an_unknown_protocol():
    config = config_of([task(151, trigger=1), task(152, 1)])
    config.protocol_version = 4
    assert "protocol_version is 4" in doubt(config)


@pytest.mark.parametrize("make", [unordered, situ])
def test_the_device_refuses_a_short_table_of_events(make):
    configs = make()
    for config in configs:
        config.thresholds = config.thresholds[:1008]
    assert "the device traps on fewer than 1024" in doubt(configs)


def test_a_report_assumes_the_lanes_of_its_own_queue_layout():
    def lanes(configs):
        lines = verify(configs).assumptions
        return [line for line in lines if "vector lane" in line or "worker queue" in line]

    in_turn = "the kernel is the BF16 one, with a vector lane per cube core"
    by_records = "the kernel is the BF16 one, and each core follows its worker queue"
    udma = plan_moe(tiny(**UDMA))
    assert lanes(unordered()) == [in_turn]
    assert lanes(udma) == lanes(plan_moe(tiny(lowering="compact"))) == [by_records]
    assert lanes([unordered()[0], udma[1]]) == [in_turn, by_records]
    assert lanes(on_worker_queues(reference("mhc_fwd"))) == ["each core follows its worker queue"]
