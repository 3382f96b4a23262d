import os
import signal
from pathlib import Path

import pytest

from schedproof import InputError
from schedproof.specs.io.staging import replacing, staged


def tree(folder):
    paths = sorted(folder.rglob("*"))
    return {str(p.relative_to(folder)): p.read_text() if p.is_file() else None for p in paths}


def write(folder, files, **options):
    with staged(folder, **options) as staging:
        for name, text in files.items():
            with staging.file(name) as stream:
                stream.write(text.encode())


@pytest.fixture
def old(tmp_path):
    """A folder that is about to be replaced."""
    write(tmp_path, {"bundle/a": "old", "bundle/b": "old"})
    return tmp_path / "bundle"


def before_each_rename(monkeypatch, action):
    replace = Path.replace

    def hooked(source, target):
        action(source)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", hooked)


def test_a_folder_is_replaced_as_a_whole(tmp_path, old):
    write(tmp_path, {"bundle/a": "new"}, leaving=[old])
    assert tree(tmp_path) == {"bundle": None, "bundle/a": "new"}


def test_each_file_is_synced_before_it_moves_in(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    at_rename = set()
    before_each_rename(monkeypatch, lambda _: at_rename.update(synced))
    write(tmp_path, {"bundle/a": "new", "bundle/b": "new"})
    assert at_rename == {path.stat().st_ino for path in tmp_path.rglob("*")}
    assert synced == {*at_rename, tmp_path.stat().st_ino}


def test_a_failed_move_puts_the_old_folder_back(tmp_path, old, monkeypatch):
    def fail(source):
        if source.parent.name == "new":
            raise OSError(28, "No space left on device")

    before = tree(tmp_path)
    before_each_rename(monkeypatch, fail)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path, {"bundle/a": "new"}, leaving=[old])
    assert tree(tmp_path) == before


def test_what_cannot_be_put_back_is_not_deleted(tmp_path, old, monkeypatch):
    def fail(source):
        if source != old:
            raise OSError(5, "Input/output error")

    before_each_rename(monkeypatch, fail)
    with pytest.raises(OSError, match="Input/output"):
        write(tmp_path, {"bundle/a": "new"}, leaving=[old])
    assert [text for text in tree(tmp_path).values() if text] == ["old", "old"]


def test_ctrl_c_waits_until_the_new_folder_is_in_place(tmp_path, old, monkeypatch):
    before_each_rename(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write(tmp_path, {"bundle/a": "new"}, leaving=[old])
    finally:
        signal.signal(signal.SIGINT, handler)
    assert tree(tmp_path) == {"bundle": None, "bundle/a": "new"}


def test_folders_that_were_made_go_again_after_an_error(tmp_path):
    with pytest.raises(ZeroDivisionError), staged(tmp_path / "a/b", make_folder=True):
        raise ZeroDivisionError
    assert tree(tmp_path) == {}


def test_an_interrupted_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_writing_keeps_a_link_and_its_targets_permissions(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as stream:
        stream.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


def test_a_missing_folder_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot write it"), replacing(tmp_path / "no" / "out"):
        pass
