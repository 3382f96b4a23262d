import pytest
from hypothesis import find, given, settings

from schedproof import verify
from schedproof.core.megakernel import plan_moe
from schedproof.strategies.topologies import moe_topologies


@given(moe_topologies())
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
