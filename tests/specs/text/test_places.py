from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from schedproof.specs.text.places import Excerpt, Quote, without_folders
from schedproof.specs.text.style import Style

TORCH = "/env/lib/python3.12/site-packages/torch/fsdp"


def shown(text, start=0, stop=None, *, name="it", width=None):
    quote = Quote(name, "f.py:7", Excerpt.of(7, text, start, stop))
    return Style(width=width).places({}, [quote])


def test_a_line_stands_behind_a_gutter_with_its_name_under_it():
    assert shown("        work.wait()  ") == [
        "     --> f.py:7",
        "    7 | work.wait()",
        "      | ^^^^^^^^^^^ it",
    ]


def test_a_name_is_left_out_if_it_is_what_is_underlined_and_goes_below_if_it_does_not_fit():
    assert shown("a,it,b", 2, 4)[1:] == ["    7 | a,it,b", "      |   ^^"]
    assert shown("x" * 30, name="a name", width=40)[2:] == ["      | " + "^" * 30, "      | a name"]


def test_the_underline_counts_wide_characters_tabs_and_escapes():
    assert shown("名\t\x1b,値,b", 4, 5)[1:] == ["    7 | 名 \\x1b,値,b", "      |         ^^ it"]


def test_a_long_row_is_cut_around_its_cell():
    row = "0F0," * 100_000 + "9B9" + ",0F0" * 100_000
    assert shown(row, 400_000, 400_003, width=40)[1:] == [
        "    7 | ...,0F0,0F0,0F0,0F0,9B9,0F0,0...",
        "      |                     ^^^ it",
    ]


PARTS = st.text("ab, 名\t\x1b\n\u0301", max_size=60)


@settings(max_examples=60)
@given(PARTS, PARTS, st.integers(32, 100))
def test_a_cell_is_underlined_within_the_width_whatever_stands_around_it(before, after, width):
    _, line, under, *_ = shown(f"{before}CELL{after}", len(before), len(before) + 4, width=width)
    assert line.isprintable() and cell_len(line) <= width
    assert under.index("^^^^") == cell_len(line[: line.index("CELL")])


def test_the_users_places_come_first_and_each_once_with_short_paths():
    where = {
        "copy, in torch,": f"{TORCH}/common.py:177",
        "copy": f"{Path.cwd()}/train.py:4",
        "sum": f"{Path.cwd()}/train.py:4",
    }
    assert Style().places(where, []) == [
        "    copy and sum are at train.py:4",
        "    in torch/fsdp/common.py:177: copy",
    ]


def test_many_places_are_counted_unless_everything_is_asked_for():
    where = {f"t{line}": f"f.py:{line}" for line in range(6)}
    assert Style().places(where, [])[3:] == ["    t3 is at f.py:3", "    and 2 more places"]
    assert len(Style(verbose=True).places(where, [])) == 6 and "t5" in "".join(
        Style(verbose=True).places(where, [])
    )


def test_a_sentence_drops_only_the_folders_that_a_place_shows():
    sentence = "from a.py:1 via torch/fsdp/group.py:2, and a.py:3 via torch/ddp/group.py:4"
    assert without_folders(sentence, {"copy": f"{TORCH}/common.py:177"}) == (
        "from a.py:1 via group.py:2, and a.py:3 via torch/ddp/group.py:4"
    )


def test_wrapping_brings_no_command_to_the_start_of_a_row():
    for width in range(24, 60):
        style = Style(width=width)
        rows = style.rows(["  hint: " + "move ::stop-commands::x ##[error] " * 3])
        rows += style.places({"a b c d e f g h i j k ::error::l": "f.py:1"}, [])
        assert not [row for row in rows if row.lstrip().startswith("::") or "##[" in row]
        assert len(rows) > 3 and all(len(row) <= width + 3 for row in rows)
