import gzip
from fractions import Fraction

import numpy as np
import pytest

from schedproof import InputError, PipelineCosts
from schedproof.discovery import find
from schedproof.specs.pipeline.costs_file import costs_of

COSTS = PipelineCosts([(1.5, 2, 3), (4, 0, 6)], transfer=0.25)
TEXTS = [
    '{"stages": [[1.5, 2, 3], [4, 0, 6.0]],\n "transfer": 0.25}',
    "1.5,2,3\n4,0,6\ntransfer,0.25",
    "transfer,0.25,,\n0,1.5,2,3\n,,,\n1,4,0,6\n",
    "stage,F,I,W,transfer\n0,1.5,2,3,0.25\n1,4,0,6,\n",
    'Times, measured\n\n"Stage","W (ms)","I (ms)","F (ms)"\n1,6,0,4\n0,3,2,15e-1\nTransfer,.25\n',
    "sep=;\nforward;backward_input;backward_weight\n1,5;2;3\n4;0;6\ntransfer;0,25\n",
    ",F,I,W,transfer\n0,1.5,2,3,0.25\n1,4,0,6,0.25\n",
    ",name,stage,F,I,W,transfer\n0,head,1,4,0,6,0.25\n1,embed,0,1.5,2,3,0.25\n",
    "F;I;W;Remarks\n1.500;2;3;the first, of 2\n4;0;6\ntransfer;0.25\n",
    "# in ms\n1.5\t2\t3\n4\t0\t6\ntransfer\t0,25\n",
    "F    I  W\n1.5  2  3\n 4   0  6 \ntransfer 0.25\n",
]
SAVINGS = {
    "plain": str.encode,
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_each_way_of_saving_gives_the_same_costs_and_is_no_schedule(tmp_path, saving):
    (schedule := tmp_path / "s.csv").write_text("0F0,0B0\n")
    for number, text in enumerate(TEXTS):
        path = tmp_path / f"{number}.{'csv' if number else 'json'}{'.gz' * (saving == 'gzip')}"
        path.write_bytes(SAVINGS[saving](text))
        assert costs_of(path) == COSTS, text
    assert [source.path for source in find(tmp_path, None, max_bytes=999).sources] == [schedule]


@pytest.mark.parametrize("text", ["1,2,3", '{"stages": [[1, 2, 3]]}'])
def test_whole_numbers_stay_whole_and_a_transfer_is_free_unless_given(tmp_path, text):
    (path := tmp_path / "costs").write_text(text)
    assert repr(costs_of(str(path))) == "PipelineCosts(stages=((1, 2, 3),), transfer=0)"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (" \n", "the file is empty"),
        ('{"stages": [[1, 2, 3], [1, NaN, 3]]}', "stage 1's I must be a number from 0 .* not nan"),
        ('{"stages": [[1, 2, -3]]}', "stage 0's W must be .* not -3"),
        ('{"stages": [[1, 2, true]]}', "stage 0's W must be .* not True"),
        ('{"stages": [["1", 2, 3]]}', "stage 0's F must be .* not '1'"),
        ('{"stages": [[1, 2, 3]], "transfer": 1e16}', r"transfer must be .* not 1e\+16"),
        ('{"stages": [[1, 2, ' + "9" * 5000 + "]]}", "stage 0's W must be .* not inf"),
        ('{"stages": [[1, 2]]}', "stage 0 needs three costs.* got 2"),
        ('{"stages": []}', "stages is empty"),
        (
            '{"stages": [[1, 2, 3]],\n"stages": []}',
            "line 2, column 1: the key .* is repeated",
        ),
        ('{"stages": [[1, 2, 3]], "tranfer": 1}', "the keys are .* not 'tranfer'"),
        ('{"stages":\n[[1, 2, 3]', "line 2, column 11: this is not valid JSON"),
        ('// ms\n{"stages": []}', "line 1, column 1: this is not valid JSON"),
        ("[[1, 2, 3]]", "a costs file is {"),
        ("[" * 5000, "the JSON is nested"),
        ("F,I,W\n", "the file has no costs"),
        ("1,2,3\n4,nan,6", "line 2, column 2: stage 1's I must be .* not nan"),
        ("1,2,3\n4,,6", "line 2, column 2: stage 1's I must be .* not ''"),
        ("1,2,3\n4,5", "line 2: the row has 2 cells, and needs F, I and W"),
        ("1,2,3\n4,5,6,7", "line 2: the row has 4 cells"),
        ("0,1,2,3\n0,4,5,6", "line 2, column 1: stage 0 is repeated"),
        ("1,1,2,3\n2,4,5,6", "line 2, column 1: stage 2 is out of range"),
        ("F,I,W,tranfer\n1,2,3,4", "line 1, column 4: the columns are .* not 'tranfer'"),
        ("F,B\n1,2", "line 1, column 2: .* give its time as I, and 0 as W"),
        ("F,B,W\n1,2,3", "line 1, column 2: .* name it I if it is the input gradient alone"),
        ("transfer: 5\nF,I,W\n1,2,3", "line 1: give the transfer as two cells"),
        ("Times\nTransfer (ms),0.5 ms\nF,I,W\n1,2,3", "line 2: give the transfer as two cells"),
        ("F,I\n1,2", "line 1: the header has no column W"),
        ("F,I,W,forward\n1,2,3,4", "line 1, column 4: the column F is repeated"),
        ("F (ms),I (us),W (us)\n1,2,3", "line 1: the columns have different units"),
        ("F,I,W,transfer\n1,2,3,4\n1,2,3,5", "line 3, column 4: line 2 gives another transfer"),
        ("1\t1,200\t3", "line 1, column 2: 1,200 may be thousands or a fraction"),
        ("1,5;1.200;3", "line 1, column 2: 1.200 may be thousands or a fraction"),
        ('1,2,"3', "line 1: this is no CSV"),
        ("1,2,3\n" * 10**6, "a costs file may have at most 4 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, error):
    (path := tmp_path / "costs").write_text(text)
    with pytest.raises(InputError, match=f"costs: {error}") as caught:
        costs_of(path)
    assert caught.value.file == str(path)


@pytest.mark.parametrize("value", [{"stages": []}, "", "a\0", 3])
def test_an_argument_that_is_neither_costs_nor_a_path_is_refused(value):
    with pytest.raises(InputError, match=r"^costs"):
        costs_of(value)


@pytest.mark.parametrize(("cost", "shown"), [(Fraction(10**400, 3), "inf"), (-(10**400), "-inf")])
def test_a_number_past_all_floats_is_refused(cost, shown):
    with pytest.raises(InputError, match=f"stage 0's F must be .* not {shown}$"):
        PipelineCosts([(cost, 1, 1)])


def test_an_array_gives_plain_numbers_that_cannot_change():
    costs = PipelineCosts(np.array([[1.5, 2, 3], [4, 0, 6]]), transfer=np.float32(0.25))
    assert {costs} == {COSTS}
    assert type(costs.transfer) is type(costs.stages[0][0]) is float


@pytest.mark.parametrize("stages", [np.array(1.0), [np.array(1.0)]])
def test_an_array_with_no_dimension_is_no_list_of_costs(stages):
    with pytest.raises(InputError, match="; got a single number"):
        PipelineCosts(stages)
