import pytest

from schedproof import InputError
from schedproof.specs.pipeline.schedule import PipelineSchedule


def test_a_schedule_is_rebuilt_by_its_repr_and_written_as_csv(tmp_path):
    schedule = PipelineSchedule({1: [None, "1f0", "1B0"], 0: ["0F0", "0B0"]}, microbatches=1)
    assert eval(repr(schedule)) == schedule
    assert schedule.actions()[1] == [(), ((1, "F", 0),), ((1, "B", 0),)]
    schedule.write_csv(tmp_path / "s.csv")
    assert (tmp_path / "s.csv").read_text() == "0F0,0B0\n,1F0,1B0\n"


def test_a_copy_does_not_follow_edits():
    schedule = PipelineSchedule([["0F0", "0B0"]])
    before = schedule.copy()
    schedule.rows[0].reverse()
    assert before.rows == [["0F0", "0B0"]] != schedule.rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0F0,0B0", "one row for each rank"),
        (["0F0", "0B0"], "rank 0 must be a list"),
        ({1: ["0F0"]}, "count from 0"),
        ([["0F0", 7]], "rank 0, column 2: '7' is not an action"),
    ],
)
def test_bad_rows_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        PipelineSchedule(rows)
