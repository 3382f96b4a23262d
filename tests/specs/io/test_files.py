import gzip

import pytest

from schedproof import InputError
from schedproof.specs.io.files import read_bytes, replacing


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(2**30 + 1)
    with pytest.raises(InputError, match="is more than the limit of 1 GiB"):
        read_bytes(tmp_path / "huge")


def test_gzip_is_measured_by_what_it_inflates_to(tmp_path):
    (tmp_path / "z").write_bytes(gzip.compress(b" " * 5000) * 2)
    assert len(read_bytes(tmp_path / "z", max_bytes=10_000)) == 10_000
    with pytest.raises(InputError, match="inflates to more than the limit of 9,999 bytes"):
        read_bytes(tmp_path / "z", max_bytes=9_999)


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
