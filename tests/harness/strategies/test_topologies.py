import pytest
from hypothesis import Phase, find, given, settings

from schedproof import verify
from schedproof.core.megakernel import plan_moe
from schedproof.strategies.topologies import moe_topologies
from tests.support.limits import sampled_examples


@sampled_examples(every=3)
@given(moe_topologies(ragged_tiles=True))
def test_every_topology_is_proved_and_so_is_its_reorder(layer):
    before = plan_moe(layer, reorder=False)
    assert verify(before, engine="graph").verdict == "proved"
    assert verify(plan_moe(layer), against=before, engine="graph").verdict == "proved"


@settings(max_examples=8)
@given(moe_topologies(max_ep=3, max_local_experts=2, max_cube_cores=2))
def test_z3_proves_them_too(layer):
    report = verify(plan_moe(layer), against=plan_moe(layer, reorder=False), engine="z3")
    assert report.verdict == "proved"


@pytest.mark.parametrize(
    ("wanted", "smallest"),
    [
        (lambda layer: True, (1, 1, 1, 1)),
        (lambda layer: layer.backward and layer.mode == "pull" and layer.ep > 2, (3, 3, 1, 1)),
        (lambda layer: layer.dispatch_tile != layer.combine_tile, (1, 1, 2, 1)),
    ],
)
def test_topologies_vary_and_shrink(wanted, smallest):
    layer = find(moe_topologies(), wanted)
    assert (layer.ep, layer.experts, layer.seq_size, layer.cube_cores) == smallest


def is_ragged(layer):
    return any(layer.seq_size // layer.tp % t for t in (layer.dispatch_tile, layer.combine_tile))


def test_options_and_ragged_tiles_are_drawn_together():
    def wanted(layer):
        return is_ragged(layer) and layer.clamp_after_silu and layer.weight_layout == "EOI"

    first = settings(max_examples=1000, phases=[Phase.generate])
    assert wanted(find(moe_topologies(ragged_tiles=True), wanted, settings=first))


@given(moe_topologies())
def test_tiles_divide_the_tokens_unless_ragged_ones_are_asked_for(layer):
    assert not is_ragged(layer)
