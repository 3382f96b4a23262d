"""Which axes an `IdModel` maps."""

import pytest

from schedproof.core.fusion import FusionDefinition, FusionError, IdMappingMode, idm


def graph_of(fd, mode=IdMappingMode.exact):
    graph = idm.IdModel(fd.fusion).maybe_build_graph(mode)
    return graph, graph.disjoint_val_sets().strict_are_mapped


def test_only_the_broadcast_mode_maps_an_axis_to_its_expansion():
    fd = FusionDefinition()
    a, b = fd.define_tensor([-1, 1]), fd.define_tensor([-1, -1])
    fd.add_output(fd.ops.add(a, b))
    for mode, expected in ((IdMappingMode.exact, False), (IdMappingMode.broadcast, True)):
        _, mapped = graph_of(fd, mode)
        assert mapped(a.axis(0), b.axis(0))
        assert mapped(a.axis(1), b.axis(1)) is expected
        assert not mapped(b.axis(0), b.axis(1))


def test_a_mapping_by_hand_spreads_through_equal_transforms_only():
    fd = FusionDefinition()
    a, same, other_factor, other_order = (fd.define_tensor([6, 6]) for _ in range(4))
    a.merge(0, 1).split(0, 4)
    same.merge(0, 1).split(0, 4)
    other_factor.merge(0, 1).split(0, 9)
    other_order.merge(1, 0).split(0, 4)
    graph, mapped = graph_of(fd)
    for place in (0, 1):
        assert not mapped(a.axis(1), same.axis(1))
        for each in (same, other_factor, other_order):
            graph.map_vals(a.root[place], each.root[place])
    found = [mapped(a.axis(1), each.axis(1)) for each in (same, other_factor, other_order)]
    assert found == [True, False, False]
    assert "{T0 i36, T1 i36, T2 i36}" in str(graph).splitlines()


def test_a_mode_that_is_left_out_and_a_later_axis_are_refused():
    fd = FusionDefinition()
    x = fd.define_tensor([4])
    with pytest.raises(FusionError, match=r"IdMappingMode\.loop is not supported"):
        graph_of(fd, IdMappingMode.loop)
    _, mapped = graph_of(fd)
    with pytest.raises(FusionError, match="not an axis of the fusion when"):
        mapped(x.axis(0), x.split(0, 2).axis(0))
