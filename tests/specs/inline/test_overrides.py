import pytest

from schedproof import InputError
from schedproof.specs.inline.overrides import read_overrides


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "the file is empty"),
        ("tp:\n  a: colwise\n  a: rowwise", "line 3: the key 'a' is repeated"),
        ("tp:\n  - a", "line 2: expected lines of `pattern: ...`"),
        ("tp:\n  a:\n", "line 2: expected a style"),
        ("tp:\n\ta: b", "line 2: this is not valid YAML"),
        ("tp:\n  a: !!python/object/apply:os.getpid []", "line 2: expected a style"),
        ("[" * 5000, "not valid YAML"),
        (r'tp: "\UFFFFFFFF"', "out of range"),
        (r'tp: "\U00110000"', "out of range"),
        ("%YAML 1." + "9" * 5000, "out of range"),
        ("tp: &all {a: colwise}\nb: *all\nc: *all", "line 2: unknown key 'b'"),
        (f"tp:\n  a: &long {'x' * 1001}\n  b: *long", "line 2: a style may have at most 1,000"),
        ("#" * 2**20 + "\n", "at most 1 MiB$"),
    ],
    ids=range(13),
)
def test_a_faulty_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "o.yaml").write_text(text)
    with pytest.raises(InputError, match=f"o.yaml: .*{message}"):
        read_overrides(tmp_path / "o.yaml")
