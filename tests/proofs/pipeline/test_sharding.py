import pytest

from schedproof import verify
from tests.support.pipelines import around, check, codes, saved


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (around("UNSHARD", "REDUCE_GRAD RESHARD"), ""),
        (around("UNSHARD", "RESHARD REDUCE_GRAD"), ""),
        (around("UNSHARD", "REDUCE_GRAD"), "missing-reshard"),
        (around("UNSHARD RESHARD UNSHARD", "REDUCE_GRAD RESHARD"), "unused-unshard"),
        (around("UNSHARD", "RESHARD UNSHARD REDUCE_GRAD RESHARD"), "unused-unshard"),
        (around("UNSHARD", "REDUCE_GRAD RESHARD UNSHARD"), "unused-unshard"),
        (around("UNSHARD RESHARD UNSHARD"), "missing-reshard unused-unshard"),
        ("0UNSHARD,0F0,0I0,0RESHARD,0UNSHARD,0W0,0RESHARD", ""),
        ("0UNSHARD,(0F0;1F0)OVERLAP_F_B,0RESHARD,1B0,0UNSHARD,0B0,0RESHARD", ""),
        ("0UNSHARD,0F0,0RESHARD,0UNSHARD,1F0,0RESHARD,1B0,0UNSHARD,0B0,0RESHARD", "unused-unshard"),
        ("0RESHARD,0UNSHARD,0F0,0B0", "lost-task"),
    ],
)
def test_each_gathering_is_used_and_released(text, expected):
    assert codes(text) == expected


def test_the_findings_place_the_gathering_and_count_its_like(tmp_path):
    path = saved(tmp_path, around("UNSHARD RESHARD UNSHARD"))
    report = verify(path, engine="graph")
    unused, left = report.findings
    assert (report.claim("sharding").covered, unused.count, left.count) == ("2 stages", 2, 2)
    assert (unused.tasks, unused.where) == (["0UNSHARD"], {"0UNSHARD": f"{path}:1:1"})
    assert unused.message.startswith("stage 0 computes nothing with the parameters that 0UNSHARD")
    assert unused.hint.startswith("torch ends an UNSHARD only at")
    assert (left.tasks, left.where) == (["0UNSHARD#2"], {"0UNSHARD#2": f"{path}:1:3"})
    assert "raises in the second step; at least 2 stages" in left.message
    assert left.hint.startswith("stage 0 has to release its parameters")


@pytest.mark.parametrize(
    ("text", "assumed"),
    [
        (around(), True),
        ("0UNSHARD,0F0,1F0,1B0,0B0,0RESHARD", True),
        (around("UNSHARD", "REDUCE_GRAD RESHARD"), False),
        ("0F0,0B0 / 1F0,1B0", False),
    ],
)
def test_a_table_cannot_show_that_a_stage_without_a_gathering_needs_none(text, assumed):
    expected = ["no stage that lacks an UNSHARD is wrapped in FSDP"] * assumed
    assert check(text).assumptions[2:] == expected
