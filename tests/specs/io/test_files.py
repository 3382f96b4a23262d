import gzip

import pytest

from schedproof import InputError
from schedproof.specs.io.files import as_text, read_bytes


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


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_is_read_in_any_form_of_unicode(encoding, mark):
    assert as_text(f"{mark}0F0,größe 🚀".encode(encoding)) == "0F0,größe 🚀"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_bad_byte_is_blamed_on_its_line(encoding, mark):
    # In UTF-16, one byte of U+010A is that of a line feed.
    content = f"{mark}a\u010a\nb\udc00\nc".encode(encoding, "surrogatepass")
    with pytest.raises(InputError, match=r"line 2: byte .* is not valid UTF-") as caught:
        as_text(content)
    assert caught.value.line == 2
