"""What programs written for 0.2.0 do at sizes that were dense then, and are compact now."""

from dataclasses import asdict, replace

import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel import (
    build_moe_graph,
    build_runtime_config,
    costed_plan,
    plan_moe,
    revise_task_queue,
)
from schedproof.running.sweep.grid import DEFAULTS
from schedproof.running.sweep.journal import open_journal
from schedproof.specs.megakernel.image import encode_image
from tests.support.megakernel import tiny
from tests.support.undeclared import reference

LAYER = tiny(seq_size=1024)
DENSE = replace(LAYER, lowering="dense")


def images(configs):
    return [encode_image(config) for config in configs]


def check(subject, against=None):
    return verify(subject, against=against, engine="graph")


def test_a_plan_in_task_order_has_a_task_for_each_tile():
    assert images(plan_moe(LAYER)) == images(plan_moe(replace(LAYER, lowering="compact")))
    expected, graph = images(plan_moe(DENSE, reorder=False)), build_moe_graph(LAYER)
    assert images(plan_moe(LAYER, reorder=False)) == expected
    assert images(build_runtime_config(graph, LAYER.split_value(), r) for r in (0, 1)) == expected
    assert list(costed_plan(LAYER, reorder=False).ids) == list(costed_plan(DENSE).ids)


@pytest.mark.parametrize("backward", [False, True])
def test_the_default_plan_is_proved_against_the_task_order(backward):
    layer = replace(LAYER, backward=backward)
    report = check(plan_moe(layer), plan_moe(layer, reorder=False))
    assert report.verdict == "proved"
    assert "another lowering" in report.notes[-1]


def test_a_fault_on_either_side_of_two_lowerings_is_not_proved():
    compact, dense = plan_moe(LAYER), plan_moe(DENSE)
    assert check(compact, plan_moe(replace(DENSE, hidden=64))).verdict != "proved"
    assert check(compact, plan_moe(replace(DENSE, swiglu_limit=7))).verdict != "proved"
    dense[0].vector_task_indices[0] = dense[0].vector_task_indices[1]
    assert check(compact, dense).claim("dependencies").verdict == "unknown"
    assert check(dense, compact).claim("permutation").verdict == "refuted"


def test_ratr_leaves_a_reordered_compact_plan_as_it_is():
    layer = replace(LAYER, experts=8)
    configs = plan_moe(layer)
    for rank, config in enumerate(configs):
        revise_task_queue(config, layer.split_value(rank), 64, 64)
    assert images(configs) == images(plan_moe(layer))
    with pytest.raises(InputError, match="RATR needs"):
        revise_task_queue(configs[0], layer.split_value(1), 64, 64)


def test_a_stored_dense_result_does_not_stand_for_a_compact_point(tmp_path):
    report = check(plan_moe(tiny()))
    small, large = (DEFAULTS | asdict(layer) for layer in (tiny(), LAYER))
    with open_journal(tmp_path / "results") as journal:
        for point in (small, large):
            journal.append({key: point[key] for key in point if key != "lowering"}, report)
    with open_journal(tmp_path / "results") as journal:
        points = small, large, large | {"lowering": "dense"}
        assert [journal.decided(point) is not None for point in points] == [True, False, True]


def test_a_baseline_that_is_not_declared_gives_a_report():
    batched = reference("moe_fwd_batched")
    assert check(reference("moe_fwd_online"), batched).claim("permutation").verdict == "refuted"
    racy = verify(
        plan_moe(tiny(backward=True), reorder=False),
        against=batched,
        reuse_buffers=True,
        engine="graph",
    )
    assert racy.claim("race-free").verdict == "refuted"
