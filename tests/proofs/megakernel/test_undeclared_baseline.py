"""A subject or a baseline whose accesses are not declared."""

import pytest

from schedproof import InputError, verify
from schedproof.specs.megakernel.image_folder import replacing_images
from tests.support.megakernel import unordered
from tests.support.undeclared import UPSTREAM, batched_backward, situ


def test_an_undeclared_kernel_is_held_to_its_baseline():
    changed = situ()
    changed[1].tasks["task_split_value"][8] = 64
    report = verify(changed, situ(), engine="graph")
    assert [finding.code for finding in report.findings] == ["changed-task"]


def test_a_folder_must_hold_every_rank_on_either_side(tmp_path):
    with replacing_images(tmp_path, situ()[:1]):
        pass
    with pytest.raises(InputError, match="rank 1 is missing"):
        verify(tmp_path, engine="graph")
    with pytest.raises(InputError, match="the baseline: rank 1 is missing"):
        verify(situ(), tmp_path, engine="graph")


def test_one_launch_is_assumed_if_anything_is_checked():
    first, *_, last = verify(situ(), engine="graph").assumptions
    assert (first, last.endswith("launches do not overlap")) == ("every queue keeps running", True)
    assert verify(UPSTREAM / "gate_route", engine="graph").assumptions == []


def test_a_fault_of_its_own_stands_though_the_baseline_cannot_be_compared():
    configs = unordered(backward=True)
    configs[0].cube_task_indices[[1, 2]] = configs[0].cube_task_indices[[2, 1]]
    report = verify(configs, batched_backward(), engine="graph")
    assert [finding.code for finding in report.findings] == ["shared-core"]
    why = "in the baseline, rank 0: what batched experts touch is not declared"
    for claim in map(report.claim, ("permutation", "dependencies")):
        assert (claim.verdict, claim.reason) == ("unknown", why)
