"""How many readings two lists of records have, and what each reading holds."""

from schedproof.specs.fx.readings import first_difference, readings, with_bodies_of, with_sharing
from schedproof.specs.fx.records import NodeRecord, TensorMeta, graph_digest


def tensor(storage, size=4):
    return TensorMeta("int8", 1, (size,), (1,), 0, storage)


def record(name, meta=None, kind="placeholder", **fields):
    return NodeRecord(name, kind, name, meta=meta, **fields)


def test_the_numbers_of_storages_and_the_source_lines_describe_nothing():
    def numbered(start):
        held = record("w", tensor(start + 2), "get_attr")
        return [
            record("x", tensor(start), stack_trace=f"line {start}"),
            record("y", (tensor(start), tensor(start + 1))),
            record("m", kind="call_module", state=(held,)),
        ]

    new, old = numbered(0), numbered(10)
    assert readings(new, old) == [(new, old)]


def test_graphs_that_disagree_are_read_both_ways_with_the_subjects_first():
    same = record("a", tensor(0))
    new, old = ([same, record("x", tensor(1, size))] for size in (4, 8))
    assert readings(new, old) == [(new, new), (old, old)]
    assert first_difference(new, old) == "x"


def test_families_count_unless_one_side_only_lacks_values():
    def records(first, family):
        return [record("x", first), record("z", tensor(1), family=family)]

    for first in (tensor(0), None):
        assert len(readings(records(first, 1), records(first, 0))) == 2
    sparse, full = records(None, 1), records(tensor(0), 0)
    assert readings(sparse, full) == readings(full, sparse) == [(full, full)]


def test_a_changed_node_takes_its_twins_value_and_a_lost_one_has_none():
    new = [record("x", tensor(0), detail="now")]
    old = [record("x", tensor(5, 8), detail="then"), record("lost", tensor(6))]
    (_, retold), *_ = readings(new, old)
    assert retold == [record("x", tensor(0), detail="then"), record("lost")]


def test_only_attributes_that_share_a_storage_on_both_sides_say_so():
    kept = [
        record("p", tensor(0), "get_attr", detail="a value"),
        record("q", (tensor(1), tensor(0)), "get_attr"),
        record("r", tensor(2), "get_attr", detail="another"),
        record("x", tensor(0)),
    ]
    lost = record("s", tensor(2), "get_attr")
    assert [each.detail for each in with_sharing([*kept, lost], kept)] == [
        "a value, p at 0 in the storage of p",
        ", q[1] at 0 in the storage of p",
        "another",
        "",
        "",
    ]


def test_a_body_is_spelt_as_its_namesake_only_if_that_is_a_body():
    def holder(name, inner):
        body = (record(inner),)
        return record(name, kind="get_attr", body=body, detail=graph_digest(body))

    new, old = [holder(name, "x") for name in "fgh"], [holder("f", "y"), record("g")]
    details = [each.detail for each in with_bodies_of(new, old)]
    assert details == [old[0].detail, new[1].detail, new[2].detail]


def test_what_a_called_module_returns_is_no_attribute():
    nodes = [record("m", tensor(0), "call_module", state=(record("w", tensor(0), "get_attr"),))]
    assert with_sharing(nodes, nodes) == nodes
