import pytest

from schedproof.core.fusion.correspondence import produce_position
from schedproof.core.fusion.schedulers import (
    SchedulerType,
    can_schedule,
    compute_heuristics,
    find_compatible_schedulers,
)
from schedproof.core.fusion.schedulers.dimensions import Dimensions, SampleSizes
from schedproof.core.fusion.schedulers.reduction import persistent_buffers, persistent_bytes
from tests.support import fusion_cases

CASES = fusion_cases.cases()


def claims(*keys):
    return [
        pytest.param(case, key, case[part][key], id=f"{name}-{key}")
        for name, case in CASES.items()
        for part in ("expect", "derived")
        for key in keys
        if key in case[part]
    ]


@pytest.mark.parametrize(
    ("case", "key", "value"), claims("compatible", "first_compatible", "accepts", "rejects")
)
def test_the_verdicts_are_the_reference_ones(case, key, value):
    built = fusion_cases.build(case)
    fusion, inputs = built.fd.fusion, built.inputs("meta")
    found = [each.name for each in find_compatible_schedulers(fusion, inputs)]
    if key == "rejects":
        for name, code in value.items():
            assert f": {code}: " in can_schedule(fusion, SchedulerType[name], inputs)[1]
    elif key == "accepts":
        assert set(value) <= set(found)
    else:
        assert (found if key == "compatible" else found[0]) == value


@pytest.mark.parametrize(("case", "key", "value"), claims("heuristics"))
def test_the_heuristics_are_the_reference_ones(case, key, value):
    built = fusion_cases.build(case)
    params = compute_heuristics(built.fd.fusion, SchedulerType.pointwise, built.inputs("meta"))
    assert {n: getattr(params.lparams if n == "bdimx" else params, n) for n in value} == value


def test_the_pointwise_recipe_gives_the_reference_loops():
    built = fusion_cases.load("edited_heuristics")
    expected = built.case["expect"]
    for key, read in {
        "loop": lambda tensor: built.spell(tensor.loop),
        "compute_at": lambda tensor: tensor.compute_at,
        "produce_pos": produce_position,
    }.items():
        assert {name: read(built[name]) for name in expected[key]} == expected[key]


def test_the_persistent_buffer_has_the_reference_size():
    shared_case = fusion_cases.load("persistent_buffer").case
    built = fusion_cases.build(shared_case)
    dimensions, expected = Dimensions(built.fd.fusion), shared_case["expect"]
    assert list(persistent_buffers(dimensions)) == [built[name] for name in expected["persistent"]]
    size = persistent_bytes(dimensions, SampleSizes(dimensions, built.inputs("meta")))
    assert 8 * size == expected["persistent_bits"]
