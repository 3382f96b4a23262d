"""Each kind's findings show the lines that they name, and no file is quoted for being named."""

import gzip
import json
import os
import pickle
import re
import time
from itertools import pairwise
from pathlib import Path

import pytest

from schedproof import verify
from schedproof.specs.recording.events import CallSite, Frame
from tests.support import dumps
from tests.support.plans import document, racing
from tests.support.shared import ROOT
from tests.support.traces import all_reduce, recording_of
from tests.support.wrappers import DATA


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def underlined(subject):
    """What stands above each run of carets in the short form."""
    rows = verify(subject, engine="graph").summary().splitlines()
    return [
        above[run.start() : run.end()]
        for above, row in pairwise(rows)
        for run in re.finditer(r"\^+", row)
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"0F0,0B0\n,,1B0,1F0\n",
        b'"0F0";"0B0"\r\n"";"";"1B0"; "1F0"\r\n',
        b"0F0\t0B0\r\t\t1B0\t1F0\r",
        b"0F0 0B0\n   1B0   1F0\n",
        b"0F0|0B0\n | 1B0 | 1F0 |\n",
        "A title\n\n0F0,0B0\n,1B0,1F0\n".encode("utf-16"),
        b"\xef\xbb\xbf0F0,0B0\n" + b"," * 50_000 + b"1B0,1F0\n",
        gzip.compress(b"0F0,0B0\n1B0,1F0\n"),
    ],
    ids=["idle", "quoted", "tabs", "spaces", "bars", "title", "long", "gzip"],
)
def test_a_pipelines_cells_are_underlined_as_the_file_spells_them(content):
    Path("p.csv").write_bytes(content)
    assert sorted(underlined("p.csv")) == ["1B0", "1F0"]


@pytest.mark.parametrize(("idle", "rows"), [(0, 1), (60, 1), (150, 2), (500, 2)])
def test_cells_of_one_row_are_shown_together_if_they_fit(idle, rows):
    Path("p.csv").write_text(f"0F0,0B0\n1B0,{',' * idle}1F0\n")
    text = verify("p.csv", engine="graph").summary()
    assert text.count("    2 | ") == rows and sorted(underlined("p.csv")) == ["1B0", "1F0"]
    assert (f"--> p.csv:2:1, p.csv:2:{idle + 2}\n" in text) == (rows == 1)


def test_a_cell_is_found_behind_a_compound_that_holds_the_separator():
    Path("p.csv").write_text("0F0;(0F1; 0B0)OVERLAP_F_B;0B2;0F2;0B1\n")
    assert sorted(underlined("p.csv")) == ["0B2", "0F2"]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_plans_tasks_are_underlined_where_they_are_declared(indent):
    tasks = [{"id": "fetch", "writes": ["x"]}, {"id": "matmul", "reads": ["x"]}]
    Path("plan.json").write_text(json.dumps(document(tasks), indent=indent))
    assert sorted(underlined("plan.json")) == ['"fetch"', '"matmul"']


def test_a_plan_cannot_have_another_file_quoted():
    Path("private.py").write_text("key = 1\n")
    tasks = [{"id": name, "writes": ["x"], "where": "private.py:1"} for name in "ab"]
    Path("plan.json").write_text(json.dumps(document(tasks)))
    text = str(verify("plan.json", engine="graph"))
    assert "are at private.py:1" in text and "key = 1" not in text


def test_an_algorithms_step_is_shown_unless_its_line_holds_others():
    text = (ROOT / "examples/schedules/ring_allreduce.xml").read_text()
    text = text.replace('type="rrs"', 'type="rcs"', 1)
    Path("a.xml").write_text(text)
    report = verify("a.xml", engine="graph")
    steps = [text.splitlines()[int(at[6:]) - 1].strip() for at in report.findings[0].where.values()]
    assert steps and underlined("a.xml")[: len(steps)] == steps
    Path("a.xml").write_text(text.replace("\n", " "))
    assert underlined("a.xml") == [] and "at a.xml:1" in verify("a.xml", engine="graph").summary()


def test_a_wrappers_statements_are_shown():
    assert "extern_kernels.mm(buf3, arg1_1, out=buf4)" in underlined(DATA / "wait_on_view.race")


SCRIPT = "def main():\n    work = all_reduce(x)\n    x.fill_(0)\n"


def edited_later(file):
    os.utime(file, (time.time() + 60,) * 2)


def test_a_recordings_lines_are_shown_until_the_script_is_edited():
    def program(rank):
        x = rank.tensor()
        work = rank.start(all_reduce(x), at=2)
        rank.write(x, at=3)
        rank.wait(work)
        rank.events[:] = [
            CallSite(each.site, (Frame("train.py", min(each.frames[0].line, 3), "main"),))
            if isinstance(each, CallSite)
            else each
            for each in rank.events
        ]

    Path("train.py").write_text(SCRIPT)
    recording = recording_of(program, made_at=time.time() + 1)
    assert underlined(recording) == ["work = all_reduce(x)", "x.fill_(0)"]
    edited_later("train.py")
    assert underlined(recording) == []


def test_a_dumps_lines_are_shown_unless_the_script_is_newer_than_its_first_call():
    Path("train.py").write_text(SCRIPT)
    Path("run").mkdir()
    for rank, (name, line) in enumerate([("all_reduce", 2), ("broadcast", 3)]):
        frames = [{"filename": "train.py", "line": line, "name": "main"}]
        call = dumps.call(name, frames=frames, time_created_ns=time.time_ns() + 10**9)
        Path(f"run/rank_{rank}").write_bytes(dumps.pickled(dumps.dump(call)))
    assert underlined("run") == ["work = all_reduce(x)", "x.fill_(0)"]
    edited_later("train.py")
    assert underlined("run") == []


def test_a_graph_shows_what_its_stack_traces_quote():
    from tests.support import fx

    def ranks(line):
        modules = [fx.graph(a=fx.reduce("%x")), fx.graph(a=fx.gather("%x"))]
        for module in modules:
            trace = f'  File "model.py", line {line}, in forward\n    y = collective(x)\n'
            fx.node(module, "a").meta["stack_trace"] = trace
        return modules

    assert underlined(ranks(9)) == ["y = collective(x)"]
    assert underlined(ranks("9" * 5000)) == []


def test_the_lines_travel_with_a_report_from_a_worker():
    Path("plan.json").write_text(json.dumps(racing()))
    report = verify("plan.json", engine="graph")
    assert "^^^" in str(pickle.loads(pickle.dumps(report)))
