"""Discovery knows no kind: a made-up folder format gets all that images and bundles get."""

import json
import os
import re
import socket
from contextlib import nullcontext
from pathlib import Path

import pytest

from schedproof import InputError, Plan, Task, verify
from schedproof.discovery import Source, find, load, refuse_overwriting, refuse_running
from schedproof.kinds.formats import FolderFormat
from schedproof.kinds.table import FORMATS
from tests.support.cli import run
from tests.support.plans import document, racing, saved
from tests.support.wrappers import DATA


class Queues(FolderFormat):
    """Each `q<N>.txt` lists the tasks of a queue, which all write one buffer."""

    contents = "queues"
    note_for_file = "with its folder"

    def marks(self, file):
        return bool(re.fullmatch(r"q\d\.(txt|json)", file.name))

    def absorbs(self, file):
        return file.suffix == ".txt"

    def read(self, folder, max_bytes):
        queues = {file.stem: file.read_text().split() for file in sorted(folder.glob("q*.txt"))}
        tasks = [Task(id, writes=["x"]) for queue in queues.values() for id in queue]
        return Plan.from_tasks(tasks, queues)


@pytest.fixture(autouse=True)
def queues(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FORMATS.append(format := Queues())
    yield format
    FORMATS.remove(format)


def write(*names, text="a b"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def found(path, against=None, **more):
    return find(Path(path), against and Path(against), max_bytes=10**6, **more)


def sources(*arguments, **more):
    each = found(*arguments, **more).sources
    return [(str(source.path), source.against and str(source.against)) for source in each]


def test_a_folder_format_is_verified_and_drawn():
    write("d/one/q0.txt", "d/two/q0.txt")
    write("d/two/q1.txt", text="c")
    report = json.loads(run("verify", "d", "--engine=graph", "--format=json").stdout)
    verdicts = [(each["source"], each["verdict"]) for each in report["results"]]
    assert verdicts == [("d/one", "proved"), ("d/two", "refuted")]
    assert run("show", "d/one", "-o", "trace.json").stdout.startswith("d/one: proved")


def test_all_that_a_folder_holds_is_verified_and_only_its_own_schedule_is_drawn():
    write("d/q0.txt")
    saved(Path("d/race.json"), racing())
    assert verify("d", engine="graph").verdict == "refuted"
    assert run("show", "d", "-o", "trace.json").stdout.startswith("d: proved")


def test_a_file_that_is_not_absorbed_keeps_its_own_result():
    write("d/q0.txt", "d/about.txt", "d/other.md", "d/._q1.json")
    saved(Path("d/q1.json"), document())
    assert sources("d") == [("d", None), ("d/q1.json", None)]
    assert found("d").notes == ["d: passed over 1 file that is no schedule"]
    assert sources("d/q1.json") == [("d/q1.json", None)]


def test_a_file_that_marks_and_is_absorbed_stands_for_its_folder_once():
    write("new/q0.txt", "new/about.txt", "old/q0.txt", text="a")
    write("new/q1.txt", text="")
    expected = Source(Path("new"), Path("old"), "with its folder")
    assert found("new/q0.txt", "old/q0.txt").sources == [expected]
    assert sources("new/about.txt") == [("new/about.txt", None)]
    assert sources("new/q7.txt") == [("new/q7.txt", None)]
    done = run("verify", "new/q0.txt", "new/q1.txt", "--engine=graph", "--format=json")
    assert [each["notes"] for each in json.loads(done.stdout)["results"]] == [["with its folder"]]
    assert len(load(Path("new/q1.txt"), max_bytes=99)) == 1


def test_folders_are_paired_only_with_their_own_format():
    write("new/both/q0.txt", "old/both/q0.txt", "new/added/q0.txt", "old/gone/q0.txt")
    write("new/other/q0.txt", "old/other/schedproof_bundle.json", "old/notes.md")
    assert sources("new", "old") == [
        ("new/added", None),
        ("new/both", "old/both"),
        ("new/other", None),
    ]
    assert found("new", "old").sources[0].note.endswith("there is no baseline in old/added")
    assert found("new", "old").notes == ["only in the baseline: old/gone and old/other"]
    assert found("new/both", "old/both").notes == []


def test_a_format_that_takes_no_baseline_is_checked_alone(queues):
    queues.takes_baseline = False
    write("new/q0.txt", "old/q0.txt")
    alone = Source(Path("new"), note="checked alone, since queues takes no baseline")
    assert found("new", "old").sources == found("new/q0.txt", "old").sources == [alone]
    assert found("new/q0.txt").sources[0].note == "with its folder"


def test_a_file_is_paired_with_its_namesake_in_a_folder_or_with_the_file_given():
    for name in ("a.json", "b.json", "old/a.json"):
        saved(Path(name), document())
    assert sources("a.json", "old") == [("a.json", "old/a.json")]
    assert sources("b.json", "old") == [("b.json", None)]
    assert sources("b.json", "old/a.json") == [("b.json", "old/a.json")]
    assert sources("a.json", "/dev/null") == [("a.json", "/dev/null")]
    write("cut.json", text="{}")
    assert sources("cut.json", "a.json", only_schedules=True) == [("cut.json", "a.json")]
    with pytest.raises(InputError, match="must be a folder too"):
        found("old", "a.json")
    with pytest.raises(InputError, match="nowhere: the baseline does not exist"):
        found("old", "nowhere")


def test_a_dead_link_with_a_schedules_suffix_is_not_passed_over():
    write("d/notes.md")
    Path("d/a.json").symlink_to("gone")
    Path("d/b.md").symlink_to("gone")
    assert sources("d") == [("d/a.json", None)]


def test_a_linked_folder_is_searched_once():
    saved(Path("elsewhere/a.json"), document())
    Path("d").mkdir()
    for name in ("d/first", "d/second"):
        Path(name).symlink_to("../elsewhere")
    assert sources("d") == [("d/first/a.json", None)]


def test_two_formats_cannot_share_a_folder():
    write("d/q0.txt", "d/schedproof_bundle.json")
    with pytest.raises(InputError, match=r"^d: this folder holds both a bundle and queues"):
        verify("d")
    with pytest.raises(InputError, match="would overwrite"):
        refuse_overwriting(Path("d/q0.txt"), [Path("d")])


def test_no_file_of_a_folders_schedule_is_overwritten():
    write("d/q0.txt", "d/about.txt", "d/q1.json", "d/report.md")
    refuse_overwriting(Path("d/report.md"), [Path("d")])
    for name in ("q0.txt", "about.txt", "q1.json"):
        with pytest.raises(InputError, match="would overwrite"):
            refuse_overwriting(Path("d", name), [Path("d/q0.txt")])


def test_the_report_on_one_schedule_is_its_own_and_that_on_several_is_named_after_the_folder():
    write("d/one/q0.txt", "d/two/q0.txt")
    assert verify("d/one/q0.txt", engine="graph").notes == ["with its folder"]
    assert "(in " not in verify("d/one", engine="graph").claim("permutation").covered
    report = verify("d", engine="graph")
    assert (report.source, "(in d/one" in report.claim("permutation").covered) == ("d", True)


def test_a_folder_that_cannot_be_listed_is_not_passed_over(monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name == "barred":
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    write("d/q0.txt", "d/barred/q0.txt")
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(InputError, match="d/barred: cannot read it: Permission denied"):
        found("d")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "a file is needed here, or a folder that holds a bundle or .* or queues"),
        ("rank0.bin", "an image is known by its name"),
        ("a.xml", "<algo>"),
    ],
)
def test_what_no_format_claims_is_refused_by_the_one_that_its_name_suggests(name, cause):
    write("rank0.bin", "a.xml", text="<project/>")
    with pytest.raises(InputError, match=cause):
        load(Path(name), max_bytes=99)


def test_a_folder_to_draw_is_told_only_of_what_has_a_timeline():
    with pytest.raises(InputError, match=r"a folder that holds rank images or .* or queues"):
        load(Path(), max_bytes=99, to_draw=True)


def a_socket(path):
    with socket.socket(socket.AF_UNIX) as end:
        end.bind(path)


def a_link_to_a_pipe(path):
    os.mkfifo("elsewhere")
    Path(path).symlink_to(Path("elsewhere").absolute())


@pytest.mark.parametrize(
    "make", [os.mkfifo, a_socket, a_link_to_a_pipe, lambda path: Path(path).symlink_to(os.devnull)]
)
@pytest.mark.parametrize("name", ["d/log.json", "d/log.pt2", "d/q/q1.txt", "base/b.json"])
def test_what_may_never_answer_is_an_error_of_its_own_unless_it_is_named(make, name):
    for good in ("d/a.json", "d/b.json", "base/a.json"):
        saved(Path(good), document())
    write("d/q/q0.txt")
    make(name)
    done = run("verify", "d", "--against", "base", "--engine", "graph")
    assert (done.returncode, "d/a.json: proved" in done.stdout) == (2, True)
    assert done.stderr.count("error: ") == 1
    assert f"error: {name}: this is not a regular file" in done.stderr


def test_a_pipe_with_no_schedules_name_is_passed_over():
    saved(Path("d/a.json"), document())
    os.mkfifo("d/control")
    assert verify("d", engine="graph").notes == ["d: passed over 1 file that is no schedule"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("train.py", "# Trains.\nimport torch\n", r"train.py: this is a script, .*schedproof run"),
        ("notes", "words", "this is no schedule"),
        ("plan", " {oops", "this is not valid JSON"),
        ("plan", "\n", "the file is empty"),
        ("plan.json", "# A plan.\n{}", "JSON has no comments"),
    ],
)
def test_only_what_seems_meant_as_json_is_told_that_it_is_none(name, text, cause):
    write(name, text=text)
    with pytest.raises(InputError, match=cause):
        verify(name)


def test_a_pipe_is_read_only_once():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "w") as stream:
            json.dump(document(), stream)
        assert len(load(Path(f"/dev/fd/{reader}"), max_bytes=10**6)) == 2


def test_a_baseline_that_is_named_may_be_a_pipe():
    saved(Path("a.json"), document())
    os.mkfifo("pipe")
    assert [source.unnamed for source in found("a.json", "pipe").sources] == [()]


def test_bytes_that_are_no_text_are_no_schedule():
    Path("blob").write_bytes(b"\x80\x81\x82")
    with pytest.raises(InputError, match="this is no schedule"):
        verify("blob")


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("d", "it is queues, .* verify d`"),
        ("d/q0.txt", "it is queues, .* verify d`"),
        ("plan.json", "it is a schedule"),
        ("wrapper.py", "it is a wrapper"),
        ("last.pt", "looks like a checkpoint"),
        ("train.py", None),
        ("launch.sh", None),
        ("no-suffix", None),
        ("missing.pt", None),
        (".", None),
    ],
)
def test_only_what_belongs_to_another_command_is_refused_as_a_script(name, refusal):
    write("d/q0.txt", "last.pt", "train.py", "launch.sh")
    saved(Path("plan.json"), document())
    saved(Path("no-suffix"), document())
    Path("wrapper.py").write_bytes(min(DATA.rglob("*.py")).read_bytes())
    with pytest.raises(InputError, match=refusal) if refusal else nullcontext():
        refuse_running(Path(name), max_bytes=10**6)
