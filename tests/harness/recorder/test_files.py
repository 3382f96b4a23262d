"""A recording leaves the files as it found them. Every file here is in the test's own folder."""

import os
import py_compile
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from schedproof import record
from tests.support.launching import assert_finished, contents


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    Path("old/deep").mkdir(parents=True)
    for name in ("a.txt", "b.txt", "old/c.txt", "old/deep/d.txt"):
        Path(name).write_text(name)
    Path("link").symlink_to("a.txt")
    return work


def overwrite():
    Path("a.txt").write_text("new")


def append():
    with Path("a.txt").open("a") as file:
        file.write("+")


def update_in_place():
    with Path("a.txt").open("r+b") as file:
        file.write(b"A")


def truncate():
    os.truncate("a.txt", 1)


def touch():
    Path("a.txt").touch()


def write_through_a_link():
    Path("link").write_text("new")


def write_by_descriptor():
    folder = os.open("old", os.O_RDONLY)
    for name in ("c.txt", "fresh.txt"):
        os.write(os.open(name, os.O_WRONLY | os.O_CREAT, dir_fd=folder), b"X")


def save_atomically():
    Path("draft").write_text("new")
    Path("draft").replace("a.txt")


def rotate():
    Path("b.txt").rename("old/b.1")
    Path("old/c.txt").replace("a.txt")
    Path("b.txt").write_text("again")


def delete():
    Path("b.txt").unlink()
    with pytest.raises(FileNotFoundError):
        Path("b.txt").unlink()


def clear_a_folder():
    shutil.rmtree("old")
    assert not Path("old").exists()
    Path("old").mkdir()
    with Path("old/c.txt").open("x") as file:
        file.write("new")


def copy_over():
    shutil.copy2("b.txt", "a.txt")
    shutil.copytree("old", "new/tree")


def publish_a_folder():
    Path("partial/shards").mkdir(parents=True)
    Path("partial/shards/0").write_text("new")
    Path("partial").rename("step-1")
    Path("latest").symlink_to("step-1")


def write_from_another_interpreter():
    code = "import os; open('a.txt', 'a').write('+'); open('made', 'w'); os.remove('b.txt')"
    subprocess.run([sys.executable, "-c", code], check=True)


def write_from_a_fork():
    if (pid := os.fork()) == 0:
        overwrite()
        Path("made").touch()
        os._exit(0)
    os.waitpid(pid, 0)


def seen():
    return {str(p): p.read_text() if p.is_file() else None for p in Path().rglob("*")}


@pytest.mark.parametrize(
    "change",
    [
        *(overwrite, append, update_in_place, truncate, write_through_a_link, write_by_descriptor),
        *(save_atomically, rotate, delete, clear_a_folder, copy_over, publish_a_folder),
        *(write_from_another_interpreter, write_from_a_fork, touch),
    ],
)
def test_the_script_sees_what_a_real_run_would_and_nothing_changes(change, work, monkeypatch):
    before = contents(work)
    monkeypatch.chdir(shutil.copytree(work, work.with_name("real"), symlinks=True))
    change()
    expected = seen()
    monkeypatch.chdir(work)

    def program(rank):
        change()
        assert seen() == expected

    assert_finished(record(program, 1))
    assert contents(work) == before


def test_checkpoints_travel_between_ranks_and_none_is_left(work):
    from safetensors.torch import save_file

    torch.save(torch.zeros(2), "old.pt")
    np.save("old.npy", np.zeros(2))
    save_file({"w": torch.zeros(2)}, "old.safetensors")
    before = contents(work)

    def program(rank):
        from safetensors.torch import load_file, save_file

        for name in ("old", "new"):
            if rank == 0:
                torch.save(torch.ones(2), f"{name}.pt")
                np.save(f"{name}.npy", np.ones(2))
                save_file({"w": torch.ones(2)}, f"{name}.safetensors")
            dist.barrier()
            assert torch.load(f"{name}.pt").tolist() == [1, 1]
            assert torch.load(f"{name}.pt", mmap=True).tolist() == [1, 1]
            assert np.load(f"{name}.npy").tolist() == [1, 1]
            assert load_file(f"{name}.safetensors")["w"].tolist() == [1, 1]

    assert_finished(record(program, 2))
    assert contents(work) == before


def test_other_compiled_writers_are_diverted(work):
    sqlite3.connect("old.db", isolation_level=None).execute("create table runs (n)")
    before = contents(work)

    def program(rank):
        torch.from_file("b.txt", shared=True, size=4, dtype=torch.uint8).zero_()
        scripted = torch.jit.CompilationUnit("def f(x: int):\n  return x\n").f
        for name in ("a.txt", "new.pt"):
            scripted.save(name)
            assert torch.jit.load(name)(3) == 3
        sqlite3.connect("old.db", isolation_level=None).execute("insert into runs values (1)")
        assert sqlite3.connect("old.db").execute("select n from runs").fetchall() == [(1,)]
        sqlite3.connect("new.db", isolation_level=None).execute("create table runs (n)")

    assert_finished(record(program, 1))
    assert contents(work) == before


def test_what_cannot_be_diverted_is_refused(work):
    before = contents(work)

    def program(rank):
        import io
        import posix

        for change in (
            lambda: Path("old").rename("older"),
            lambda: Path("link").unlink(),
            lambda: io.FileIO("a.txt", "w"),
            lambda: posix.remove("a.txt"),
            lambda: posix.truncate("a.txt", 0),
            lambda: posix.rename("a.txt", "z.txt"),
        ):
            with pytest.raises(PermissionError, match="--allow-writes"):
                change()

    assert_finished(record(program, 1))
    assert contents(work) == before


def test_a_new_name_for_an_old_file_does_not_expose_it(work):
    before = contents(work)

    def program(rank):
        os.link("a.txt", "twin")
        Path("twin").write_text("new")
        Path("twin").unlink()
        assert not Path("twin").exists()

    assert_finished(record(program, 1))
    assert contents(work) == before


def test_what_another_job_writes_into_a_new_folder_is_not_touched(work, capfd):
    def program(rank):
        Path("out").mkdir()
        Path("out/ours").write_text("recorded")
        job = "mkdir out/step-1; echo real > out/step-1/weights; echo real > out/log; mv b.txt out"
        subprocess.run(job, shell=True, check=True)
        Path("out/log").write_text("recorded")
        shutil.rmtree("out")
        assert not Path("out").exists()

    assert_finished(record(program, 1))
    left = {str(p): p.read_text() for p in Path("out").rglob("*") if p.is_file()}
    assert left == {"out/step-1/weights": "real\n", "out/log": "real\n", "out/b.txt": "b.txt"}
    assert f"the new folder {work}/out stays" in capfd.readouterr().err


def test_a_temporary_folder_goes_with_all_that_was_made_in_it(work):
    os.utime("b.txt", (0, 0))

    def program(rank):
        for name in ("gone", "published", "holds"):
            folder = tempfile.mkdtemp(prefix=name, dir=".")
            subprocess.run("mkdir d; touch d/f", shell=True, check=True, cwd=folder)
            if name == "published":
                Path(folder).rename("published")
        subprocess.run(["mv", "b.txt", folder], check=True)

    assert_finished(record(program, 1))
    assert [*work.glob("gone*"), *work.glob("published*")] == []
    assert [path.name for path in work.glob("holds*/*")] == ["b.txt"]


def test_bytecode_and_journals_do_not_keep_a_new_folder(work):
    before = contents(work)

    def program(rank):
        Path("out").mkdir()
        Path("out/made.py").touch()
        py_compile.compile("out/made.py")
        sys.database = sqlite3.connect("out/runs.db", isolation_level=None)
        sys.database.executescript("pragma journal_mode=wal; create table runs (n)")

    assert_finished(record(program, 1))
    assert contents(work) == before


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere these have no files")
def test_named_memory_and_locks_are_removed_unless_they_were_there_before():
    def program(rank):
        import multiprocessing
        from multiprocessing.shared_memory import SharedMemory

        sys.held = SharedMemory(create=True, size=1), multiprocessing.get_context("spawn").Lock()
        SharedMemory(name)
        sys.exit(f"{sys.held[0].name} sem.{sys.held[1]._semlock.name[1:]}")

    with tempfile.NamedTemporaryFile(dir="/dev/shm") as old:
        os.truncate(old.name, 1)
        name = Path(old.name).name
        _, *made = record(program, 1).ranks[0].detail.splitlines()[-1].split()
        assert [Path("/dev/shm", each).exists() for each in (name, *made)] == [True, False, False]


def test_nothing_is_left_after_a_crash(work):
    before = contents(work)

    def program(rank):
        torch.save(torch.ones(1), "checkpoint.pt")
        os.kill(os.getpid(), 9)

    assert record(program, 1).ranks[0].ending == "failed"
    assert contents(work) == before


def test_download_caches_are_kept_but_not_checkpoints_beside_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(home := tmp_path / "home"))

    def program(rank):
        (home / "hub").mkdir(parents=True)
        (home / "hub/weights").write_text("downloaded")
        (home / "checkpoint").write_text("trained")

    assert_finished(record(program, 1))
    assert sorted(path.name for path in home.rglob("*")) == ["hub", "weights"]


def test_a_flag_allows_writes_and_an_unclosed_file_is_flushed():
    def program(rank):
        sys.log = Path("a.txt").open("w")  # noqa: SIM115
        sys.log.write("new")
        Path("b.txt").rename("moved")

    assert_finished(record(program, 1, allow_writes=True))
    assert (Path("a.txt").read_text(), Path("moved").read_text()) == ("new", "b.txt")
