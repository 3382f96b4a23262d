from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof.core.megakernel import (
    MoeCosts,
    costed_plan,
    estimate_moe,
    moe,
    moe_estimate,
    moe_layer,
)
from schedproof.core.megakernel.symmetry import one_rank
from schedproof.specs.plan.timing import simulate
from schedproof.strategies import moe_topologies
from tests.support.megakernel import tiny

SLOW_LINKS = MoeCosts(link_gb_per_s=1e-2, memory_gb_per_s=0.1, cube_tflops=1e-3)
any_layer = given(moe_topologies(), st.sampled_from(moe_layer.ORDERS), st.booleans())
any_model = given(moe_topologies(), st.sampled_from([None, 1e-3, 1e3]), st.booleans())


@settings(max_examples=12)
@any_layer
def test_one_rank_gives_the_times_and_bounds_of_all(layer, order, reorder):
    check_one_rank(layer, order, reorder)


@pytest.mark.nightly
@settings(max_examples=200)
@any_layer
def test_one_rank_stands_for_all_in_many_more_layers(layer, order, reorder):
    check_one_rank(layer, order, reorder)


def check_one_rank(layer, order, reorder):
    layer = replace(layer, order=order, lowering="dense")
    folded = estimate_moe(layer, reorder=reorder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moe_estimate, "one_rank", lambda *_: None)
        whole = estimate_moe(layer, reorder=reorder)
    # A bound sums each rank's costs in the order of its tasks, which moves the last digit.
    assert folded.own_links == pytest.approx(whole.own_links, rel=1e-12)
    assert folded.shared_link == pytest.approx(whole.shared_link)
    assert folded.own_links.simulated == simulate(costed_plan(layer, reorder=reorder)).makespan


def test_only_ranks_that_run_in_step_are_timed_as_one():
    def folded(plan):
        return one_rank(plan, 2, [plan.costs])

    plan = costed_plan(tiny())
    assert len(folded(plan)) == len(plan) // 2
    assert folded(costed_plan(tiny(), reorder=False)) is None
    assert folded(costed_plan(tiny(), popularity=[2, 1, 1, 1])) is None
    lower = plan.waits._replace(threshold=plan.waits.threshold - (plan.waits.task < len(plan) // 2))
    assert folded(replace(plan, waits=lower)) is None
    first = plan.signals.event.copy()
    first[0] = first[plan.ids.index("rank1/dispatch/expert2/to1/tile0")]
    assert folded(replace(plan, signals=plan.signals._replace(event=first))) is None


def shuffled(layer, rng):
    """Each rank's queues in a random order of their own that cannot deadlock."""
    for config in moe.plan_moe(layer, reorder=False):
        layout = moe.build_moe_graph(layer).layout
        stage = np.concatenate([np.full(s.count, k) for k, s in enumerate(layout.stages)])
        for queue in (config.cube_task_indices, config.vector_task_indices):
            queue[:] = queue[np.lexsort((rng.random(len(queue)), stage[queue]))]
        yield config


@settings(max_examples=8)
@any_model
def test_no_order_beats_a_lower_bound(layer, shared, skewed):
    check_bounds(layer, shared, skewed)


@pytest.mark.nightly
@settings(max_examples=100)
@any_model
def test_no_order_beats_a_bound_in_many_more_layers(layer, shared, skewed):
    check_bounds(layer, shared, skewed)


def check_bounds(layer, shared, skewed):
    rng, layer = np.random.default_rng(0), replace(layer, lowering="dense")
    spare = layer.experts / layer.top_k - 1
    model = {
        "costs": MoeCosts(shared_link_gb_per_s=shared),
        "popularity": 1 + spare * rng.random(layer.experts) if skewed else None,
    }
    estimates = [estimate_moe(replace(layer, order=order), **model) for order in moe_layer.ORDERS]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moe_estimate, "planned_ranks", lambda layer, reorder: shuffled(layer, rng))
        estimates += [estimate_moe(layer, **model) for _ in range(2)]
    for links in ("own_links", "shared_link"):
        times, bounds = zip(*(getattr(each, links) for each in estimates), strict=True)
        assert min(bounds) == pytest.approx(max(bounds))
        assert min(times) >= max(bounds) * (1 - 1e-9)


def test_both_bounds_are_met_where_there_is_no_choice():
    tiles = {"dispatch_tile": 4, "swiglu_tile": 4, "combine_tile": 4}
    estimate = estimate_moe(tiny(ep=1, experts=1, top_k=1, seq_size=4, **tiles))
    assert [*estimate.own_links, *estimate.shared_link] == pytest.approx(
        [estimate.own_links[0]] * 4
    )


def test_a_narrow_shared_link_sets_the_time_and_the_bound():
    layer = tiny()
    estimate = estimate_moe(layer, costs=MoeCosts(shared_link_gb_per_s=1e-9))
    # Half of a rank's rows leave it, and as many of its peer's go back.
    carried = layer.seq_size * layer.top_k * layer.hidden * 2 / 1e-6
    assert estimate.shared_link == pytest.approx((carried, carried), rel=1e-4)
    assert estimate.own_links == estimate_moe(layer).own_links


def test_a_lone_lane_has_the_shared_link_to_itself():
    estimate = estimate_moe(tiny(cube_cores=1), costs=SLOW_LINKS)
    assert estimate.shared_link.simulated == pytest.approx(estimate.own_links.simulated)
