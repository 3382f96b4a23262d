from unittest import mock

import pytest
from msgspec.structs import replace

from schedproof.proofs.inline.check import check_steps
from schedproof.proofs.settings import Settings
from schedproof.specs.inline import steps as s
from tests.support.inline import render_tiny

SUM, DIVIDE = s.SumGradients(), s.DivideGradients()


@pytest.fixture(scope="module")
def both():
    return render_tiny("qwen3_moe", ep=2, tp=2).steps


def faults(steps):
    # No edit touches the regions' index functions, whose obligations take most of the time.
    with mock.patch("schedproof.proofs.inline.check.index_goals", return_value=[]):
        report = check_steps(steps, Settings())
    assert report.verdict == ("refuted" if report.findings else "proved")
    return [(finding.claim, finding.message) for finding in report.findings]


def test_ep_with_tp_and_replicas_is_proved(both):
    assert both.replicas == (SUM, DIVIDE)
    assert check_steps(both, Settings()).verdict == "proved"


@pytest.mark.parametrize("replicas", [(DIVIDE, SUM), (SUM, DIVIDE, SUM, DIVIDE)])
def test_any_steps_that_give_the_mean_are_proved(replicas):
    assert faults(s.Steps(1, 1, 1, (), replicas)) == []


@pytest.mark.parametrize(
    ("replicas", "words"),
    [
        ((), "the same weight"),
        ((DIVIDE,), "the same weight"),
        ((SUM,), "add up to one"),
        ((SUM, SUM, DIVIDE), "add up to one"),
        ((SUM, DIVIDE, DIVIDE), "add up to one"),
    ],
)
def test_steps_that_do_not_give_the_mean_are_refuted(replicas, words):
    claim, message = faults(s.Steps(1, 1, 1, (), replicas))[0]
    assert claim == "backward"
    assert words in message


@pytest.mark.parametrize(
    ("kind", "step"),
    [(s.ModelRegion, SUM), (s.TensorRegion, SUM), (s.ExpertRegion, s.Combine())],
)
def test_ep_with_tp_needs_the_steps_of_both_axes(both, kind, step):
    region = next(region for region in both.regions if isinstance(region, kind))
    wrong = replace(region, steps=tuple(each for each in region.steps if each != step))
    regions = tuple(wrong if each is region else each for each in both.regions)
    ((_, message),) = faults(replace(both, regions=regions))
    assert message.startswith(f"in {region.class_name}")


@pytest.mark.parametrize(
    "wrong", [lambda outer, rank, tp: outer + rank, lambda outer, rank, tp: outer * tp + rank + 1]
)
def test_a_wrong_grid_is_refuted(both, wrong):
    with mock.patch.object(s, "grid_rank", wrong):
        ((claim, message),) = faults(both)
    assert claim == "shards"
    assert "(tokens, TP shard)" in message
