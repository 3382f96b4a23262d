import gzip
import json

import pytest

from schedproof import InputError, snapshot, verify
from tests.support.cli import run
from tests.support.mirage import NONE, chain, graph, task

TEXT = json.dumps(chain())
RACY = graph(task(["x"], ["y"]), task(["y"], ["z"]))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "task_graph.json"


def test_graphs_are_found_in_a_folder_gzipped_or_not(tmp_path, file):
    file.write_text(json.dumps(RACY))
    (tmp_path / "other.json.gz").write_bytes(gzip.compress(TEXT.encode()))
    done = run("verify", tmp_path, "--engine", "graph")
    assert done.returncode == 1
    assert "other.json.gz: proved" in done.stdout
    assert "task_graph.json: refuted" in done.stdout
    assert run("verify", tmp_path, "--engine", "graph", "--workers", 1).returncode == 0


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-16"),
        json.dumps(chain(), indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace('"offset": 0', '"offset": 0.0').encode(),
        TEXT.replace('"y"', '"layer:y"').encode(),
    ],
    ids=["utf-16", "windows", "zero fraction", "colon in a name"],
)
def test_a_file_is_read_however_it_was_saved(file, content):
    file.write_bytes(content)
    assert verify(file, engine="graph").verdict == "proved"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:300], "line 1, column 301: the JSON ends early"),
        (TEXT.replace('"all_tasks"', '"tasks"'), "missing required field `all_tasks`"),
        (TEXT.replace('"offset": 0', '"offset": -1'), "$.all_tasks[2].inputs[0].offset"),
        (TEXT.replace('"dims": [4]', '"dims": [4, 4]'), "`dims` and `strides` differ in length"),
        (TEXT.replace('"offset": 0', '"offset": 0, "offset": 8'), "the key 'offset' is repeated"),
        (
            TEXT.replace('dependent_event": 2', 'dependent_event": 4'),
            "[3]: `dependent_event` names",
        ),
        (TEXT.replace(str(NONE), str(NONE + 1)), "was it rounded?"),
        (TEXT.replace('"last_task_id": 4', '"last_task_id": 5'), "up to 5, and there are 4"),
        (TEXT[:-1] + ', "v2_worker_task_queues": [[1, 4]]}', "[0]: it lists task 4"),
        (TEXT[:-1] + ', "deep": ' + "[" * 99 + "]" * 99 + "}", "nested more than 64"),
    ],
    ids=range(10),
)
def test_a_damaged_file_is_refused_with_the_place_and_the_cause(file, text, cause):
    file.write_text(text)
    with pytest.raises(InputError, match=r"task_graph\.json: ") as error:
        verify(file)
    assert cause in str(error.value)


def test_a_snapshot_outlives_an_edit_of_the_dict():
    made = chain()
    before = snapshot(made)
    assert verify(made, before, "graph").verdict == "proved"
    made["all_tasks"][2]["variant_id"] = 1
    assert verify(made, before, "graph").findings[0].code == "changed-task"


def test_show_draws_the_workers(tmp_path, file):
    file.write_text(json.dumps(RACY))
    run("show", file, "--workers", 2, "-o", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")
    done = run("show", file, "--workers", 2, "-o", tmp_path / "trace.json")
    assert "refuted, with 1 finding" in done.stdout + done.stderr
    trace = (tmp_path / "trace.json").read_text()
    assert "identity#2(y)" in trace
    assert "worker 1" in trace
    assert "worker 2" not in trace
