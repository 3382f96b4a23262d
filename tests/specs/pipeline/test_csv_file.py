import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from schedproof import InputError
from schedproof.proofs.pipeline.check import check_pipeline, pipeline_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.pipeline.csv_file import looks_like_pipeline, read_pipeline

pytestmark = pytest.mark.usefixtures("no_copies")

CLEAN = "0F0,0F1,(0F2;0B0)OVERLAP_F_B,0B1,0B2\n,1F0,1B0,1F1,1B1,1F2,1B2\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "quoted": "\n".join(";".join(f'"{cell}"' for cell in row) for row in ROWS),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , ").replace(";", "; "),
    "lower case": CLEAN.lower(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "padded": CLEAN.replace("\n", ",,,\n") + ",,,\n\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n"),
    "title": "1F1B schedule, v2\nstep 0,step 1\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "s.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_pipeline(path, 2**30)

    return read


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_the_way_of_saving_makes_no_difference(read, text):
    assert looks_like_pipeline(Path("s.csv"), text.encode())
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
        assert read(text.encode(encoding)).rows == ROWS


def test_gzip_and_a_title_in_a_code_page_are_read(read):
    assert read(gzip.compress(("Größe\n" + CLEAN).encode("cp1252"))).rows == ROWS


def test_tasks_keep_their_line_and_column_until_the_row_is_edited(read, tmp_path):
    schedule = read("title\n\n" + CLEAN)
    assert pipeline_plan(schedule.copy()).task("1B0").where == f"{tmp_path / 's.csv'}:4:3"
    schedule.rows[1].reverse()
    assert pipeline_plan(schedule).task("1B0").where is None


def test_the_older_dialect_is_translated_and_named(read):
    schedule = read("0F0,0BW0\n1F0,1B0,1W0\n")
    assert schedule.rows == [["0F0", "0B0"], ["1F0", "1I0", "1W0"]]
    assert "older dialect" in str(check_pipeline(schedule, None, Settings()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0F0,0B0\n1F0,1B0junk\n", "line 2, column 2: '1B0junk' is not an action"),
        ("0Foo3,0B0\n", "line 1, column 1: .* the types are"),
        ("0F0,0B\n", "line 1, column 2: .* B needs a microbatch"),
        ("0F0,0B0,0RESHARD1\n", "column 3: .* takes no microbatch"),
        ("0F0,0B0\ntotal,2\n", "line 2, column 1"),
        ("0F0,(0B0;0SEND_F0)OVERLAP_F_B\n", "may overlap only"),
        ("0F0,0BW0\n1F0,1I0,1W0\n", "line 1, column 2: BW belongs to the older dialect"),
        ("0F0,1F0\n0B0,1B0\n", "line 2, column 1: 0B0 puts stage 0 on rank 1"),
        ("0F0,0B0\n999999999F0\n", "line 2, column 1: .* no stage 1"),
        ("0X0,0Y0\n1F0,1B0\n", "line 1, column 1"),
        ("garbled\n1F0,1B0\n", "no stage 0"),
        ("0F" + "9" * 5000, "is not an action"),
        ("0F0," + "x" * 200_000, "line 1: this is no CSV"),
        ("0F0" + "," * 1_000_001, "at most 1,000,000 cells"),
        ("0F0,0B0," * 9000 + f"({'0F0;' * 99}0B0)OVERLAP_F_B," * 10_000, "at most 1,000,000"),
        (",,\n", "no action"),
    ],
    ids=range(16),
)
def test_bad_input_names_its_place_and_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_huge_microbatch_is_one_stray_action(read):
    report = check_pipeline(read("0F0,0B0,0B999999999\n"), None, Settings())
    assert [(f.code, f.tasks) for f in report.findings] == [("extra-task", ["0B999999999"])]


def test_a_short_file_cannot_call_for_a_large_plan(read):
    cells = [f"0F{n}" for n in range(400)] + [f"{n}B0" for n in range(1, 400)]
    with pytest.raises(InputError, match=r"need 160,000 forwards, but .* only 799 different"):
        read(",".join(cells))


def test_inflating_stops_at_the_size_limit(read, tmp_path):
    # The damage lies past the limit, so only a reader that went on would meet it.
    with pytest.raises(InputError, match="at most 64 MiB"):
        read(gzip.compress(b" " * 2**20) * 65 + b"damage")
    read(CLEAN)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        read_pipeline(tmp_path / "s.csv", 10)


def test_no_cut_of_a_file_is_proved(read):
    text = (
        "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD,0RESHARD\n"
        "1UNSHARD,1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1RESHARD"
    )

    def proved(text):
        try:
            return bool(check_pipeline(read(text), None, Settings(engine="graph")))
        except InputError:
            return False

    assert [size for size in range(len(text) + 1) if proved(text[:size])] == [len(text)]
    assert all(looks_like_pipeline(Path("s.csv"), text[:n].encode()) for n in range(8, len(text)))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("s.csv", "0F0,oops,0B0\n1F0,1B0\n", True),
        ("s.csv", "A very long title with more words than there are cells\n0F0,0B0\n", True),
        ("s.csv", "0F0", True),
        ("s.csv", "0F0,oops\n1F0,oops\n", True),
        ("schedule.txt", CLEAN, True),
        ("s.csv", "name,loss\na,0.5\nb,0.25\n", False),
        ("s.csv", "1,2,3\n4,5,6\n", False),
        ("s.csv", "commit,seat\n3f2,x\n9b1,y\n", False),
        ("notes.md", "A schedule has one row for each rank, as in this one:\n0F0,0B0\n", False),
        ("s.csv", "old,new\n" + "a1c,77e\n" * 9 + "3f2,9b1\n", False),
        ("s.csv", "", False),
    ],
)
def test_schedules_are_told_from_other_files(name, text, expected):
    assert looks_like_pipeline(Path(name), text.encode()) is expected


def test_checking_a_file_imports_no_torch(read, tmp_path):
    read(CLEAN)
    code = (
        "import sys, schedproof; assert schedproof.verify('s.csv'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"False"
