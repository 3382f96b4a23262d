import codecs
import gzip
import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedproof import InputError, Plan, Task, read_plan, write_plan
from schedproof.specs.io import json_text
from schedproof.specs.plan.file import declarations, decode_plan, schema
from schedproof.strategies import plans
from tests.support.plans import document, plan, plan_of, saved
from tests.support.shared import ROOT

NAMED = document([{"id": "größe 🚀", "op": 'a "quoted": \\ {thing}'}])
TEXT = json.dumps(NAMED, indent=2, ensure_ascii=False)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r\n").encode(),
        f"\n\n{TEXT}\n\n".encode(),
        json.dumps(NAMED, sort_keys=True).encode(),
    ],
    ids=range(10),
)
def test_any_way_of_saving_gives_the_same_plan(tmp_path, content, zipped):
    path = tmp_path / "my plan.txt"
    path.write_bytes(gzip.compress(content) if zipped else content)
    assert read_plan(path) == plan_of(NAMED)


@given(plans(), st.sampled_from(["p.json", "p.json.gz"]))
def test_a_written_plan_reads_back_and_fits_the_schema(tmp_path_factory, built, name):
    path = tmp_path_factory.mktemp("plan") / name
    write_plan(built, path)
    assert read_plan(path) == built
    if name == "p.json":
        jsonschema.Draft202012Validator(schema()).validate(json.loads(path.read_text()))


def test_every_field_survives_a_round_trip(tmp_path):
    task = Task(
        "a",
        op="",
        waits={"e": 0},
        signals=["e", "e"],
        reads=["x"],
        writes=[("y", 2**63 - 2, 2**63 - 1)],
        accumulates=[("z", 3, 3)],
        needs=["a"],
        posts={"c": "tag"},
        stage="s",
        cost=0.5,
        where="f.py:3",
    )
    built = Plan.from_tasks([task], {"q": ["a", "stray"], "idle": []}, channels={"c": ["q"]})
    write_plan(built, tmp_path / "p.json")
    assert read_plan(tmp_path / "p.json") == built
    assert read_plan(tmp_path / "p.json").task("a") == task


def test_the_published_schema_is_the_generated_one():
    assert json.loads((ROOT / "docs/plan.schema.json").read_text()) == json.loads(
        json.dumps(schema())
    )


def test_the_schema_rejects_a_misspelt_field():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document([{"id": "a", "wait": {}}]), schema())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (document([{"id": "a", "wait": {}}]), r"tasks\[0\] \(task 'a'\).*did you mean `waits`"),
        (document(queus={}), "no field `queus`; did you mean `queues`"),
        (document([{"id": 7}, {"id": "7"}]), r"tasks\[0\] and tasks\[1\] have the same id, '7'"),
        (document([{"id": "a", "needs": ["b"]}]), "task 'a': `needs` names 'b'"),
        (document([{"id": "a", "waits": {"e": -1}}]), r"tasks\[0\].waits.*whole number"),
        (document([{"id": "a", "waits": {"e": True}}]), "whole number"),
        (document([{"id": "a", "waits": {"e": 2**64}}]), "whole number"),
        (document([{"id": "a", "reads": [["x", 4, 2]]}]), "task 'a'.*runs backwards"),
        (document([{"id": "a", "reads": [["x", 0, 2**63]]}]), r"reads\[0\]\[2\]"),
        (document([{"id": "a", "reads": ["x", 0, 8]}]), r"\[name, start, stop\]"),
        (document([{"id": "a", "posts": {"c": "t"}}]), "`channels` does not list"),
        (document(channels={"c": ["dma", "nowhere"]}), "'nowhere', which is no queue"),
        (document(channels={"c": ["dma", "dma"]}), "lists a queue twice"),
        (document([{"op": "x"}], {}), "missing required field `id`"),
        (document([]), "at least one task"),
        ({"new": 1, **document(version=3)}, "version 3, and this schedproof reads up to 2"),
        (document(version="1"), "version: this must be the number 1"),
        (document(format="other"), "not a plan file"),
        ([1, 2], "not a plan file"),
    ],
)
def test_a_faulty_plan_is_refused_with_its_place(tmp_path, data, message):
    with pytest.raises(InputError, match=f"bad.json: .*{message}"):
        read_plan(saved(tmp_path / "bad.json", data))


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ('"version": 1', '"version": 1, "version": 1', "version"),
        ('"x_ready": 1', '"x_ready": 2, "x_ready": 1', "x_ready"),
        ('"x_ready": 1', '"x_ready": 2, "x_re\\u0061dy": 1', "x_ready"),
        ('"writes": ["y"]', '"writes": ["z"], "writes": []', "writes"),
        ('"writes": ["y"]', '"op": "a\\\\", "op": null', "op"),
        ('"tasks": [', '"tasks": [{"id": "z"}], "tasks": [', "tasks"),
        ('"writes": ["y"]', '"op": "", "op": "\\u003a"', "op"),
        ('"dma": ["fetch"]', '"dma": [], "dma": ["fetch"]', "dma"),
    ],
)
def test_a_repeated_key_is_refused(old, new, key):
    with pytest.raises(InputError, match=f"line 1, column .*: the key '{key}' is repeated"):
        decode_plan(json.dumps(document()).replace(old, new).encode())


def long_plan():
    """Several batches of tasks, whose fields differ from one batch to the next."""
    tasks = [{"id": f"t{n}"} for n in range(1300)]
    tasks[1] |= {"signals": [7], "reads": ["x"], "needs": ["t1299"]}
    tasks[511] |= {"op": "a:b", "writes": [("y", 1, 2)]}
    tasks[512] |= {"waits": {"7": 1}, "reads": [("y", 0, 4), "x"], "cost": 2.0}
    tasks[1299] |= {"waits": {"e": 2, "7": 3}, "posts": {"c": "tag"}, "where": "f.py:3"}
    return document(tasks, {"q": [task["id"] for task in tasks]}, channels={"c": ["q"]})


def test_each_task_of_a_long_file_keeps_its_own_fields(monkeypatch):
    monkeypatch.delattr(json_text, "refuse_repeated_keys")  # a plain file needs no second parse
    expected = [Task(**task) for task in long_plan()["tasks"]]
    expected[1] = Task("t1", signals=["7"], reads=["x"], needs=["t1299"])
    assert list(decode_plan(json.dumps(long_plan()).encode()).tasks()) == expected


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ('"e": 9, "e": 2', "the key 'e' is repeated"),
        ('"e": -2', r"tasks\[1299\].waits \(task 't1299'\)"),
        ('"e": ' + "[" * 10**5, "nested more than 64"),
    ],
    ids=range(3),
)
def test_a_fault_at_the_end_of_a_long_file_is_found(new, message):
    with pytest.raises(InputError, match=message):
        decode_plan(json.dumps(long_plan()).replace('"e": 2', new).encode())


def test_a_whole_number_may_have_a_point():
    floating = document([{"id": "v1.0", "waits": {"e": 10.0}, "cost": 1.05}], version=1.0)
    expected = plan([{"id": "v1.0", "waits": {"e": 10}, "cost": 1.05}])
    assert decode_plan(json.dumps(floating).encode()) == expected
    with pytest.raises(InputError, match="whole number"):
        decode_plan(json.dumps(floating).replace("10.0", "10.05").encode())


def test_null_and_empty_fields_mean_absent():
    sparse = document([{"id": "a", "op": None, "waits": {}, "reads": [], "cost": None}])
    assert decode_plan(json.dumps(sparse).encode()) == plan([{"id": "a"}])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (codecs.BOM_UTF8 + b" \n", "empty"),
        (TEXT.encode()[:70], "ends early"),
        (b'{\n "format": "schedproof-plan",,', "line 2, column .*not valid JSON"),
        (TEXT.encode() + b"}", "not valid JSON"),
        (b"// my plan\n{}", "JSON has no comments"),
        (b"[" * 10**6, "nested more than 64"),
        (b'{"tasks": [{"id": "gr\xf6\xdfe"}]}', "line 1: byte 0xf6 is not valid UTF-8"),
        (gzip.compress(TEXT.encode())[:-9], "gzip data is cut short"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_refused(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.json: .*{message}"):
        read_plan(tmp_path / "bad.json")


@given(st.data())
def test_damage_gives_a_plan_or_an_input_error(data):
    text = bytearray(json.dumps(document()).encode())
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text) - 1))
        text[at : at + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=2))
    try:
        assert len(decode_plan(bytes(text))) >= 1
    except InputError as error:
        assert str(error)


@pytest.mark.parametrize("id", ["plain", 'a "b" \\', '\\"', "größe 🚀", -7])
def test_a_task_is_declared_at_its_id_and_not_at_a_key_that_ends_like_one(id):
    text = json.dumps({"channels": {'a "id': id}, "tasks": [{"id": "other"}, {"id": id}]}, indent=1)
    (excerpt,) = declarations(text, {str(id)}).values()
    assert (excerpt.line, excerpt.before, excerpt.marked) == (10, '"id": ', json.dumps(id))
