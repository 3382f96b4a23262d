import pytest

from schedproof import InputError, verify
from schedproof.specs.inline.overrides import read_overrides
from schedproof.specs.io.errors import error_at, naming


def test_the_innermost_name_is_the_file_of_the_line():
    with pytest.raises(InputError) as caught, naming("outer"), naming("inner"):
        raise error_at(3, "wrong", column=2)
    error = caught.value
    assert str(error) == "outer: inner: line 3, column 2: wrong"
    assert (error.file, error.line) == ("inner", 3)


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.json", b'{"format": "schedproof-plan",\n\n,', 3),
        ("a.json", b'{"format": "schedproof-plan",\n"tasks": [', 2),
        ("a.json", b'{"format": "schedproof-plan",\n"\xff": 1}', 2),
        ("a.json", b'{"format": "schedproof-plan", "version": 1,\n"line 7": 1}', None),
        ("a.csv", b"0F0,0B0\n\n1F0,1X0\n", 3),
        ("a.csv", b"0F0,0B0\n\n1F0,0B0\n", 3),
        ("a.csv", b"0F0,0B0\n\n2F0,2B0\n", 3),
        ("a.csv", b"0F0,0I0,0W0\n1F0,1BW0\n", 2),
        ("a.csv", b"0F0,0B0,0REDUCE_GRAD\n1F0,1B0", 2),
        ("a.xml", b"\n<algo ngpus='x'/>", 2),
        ("a.xml", b"<algo>\n<tb/></algo>", 2),
        ("a.xml", b"<algo>\n\n<gpu", 3),
        ("a.yaml", b"tp:\n\ta: b", 2),
        ("a.yaml", b"tp:\n  a: b\n  a: c", 3),
    ],
)
def test_each_reader_gives_the_file_and_the_line(tmp_path, name, content, line):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(InputError) as caught:
        (read_overrides if name.endswith(".yaml") else verify)(path)
    assert (caught.value.file, caught.value.line) == (str(path), line)
