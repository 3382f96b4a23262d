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
    ],
    ids=range(10),
)
def test_a_faulty_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "o.yaml").write_text(text)
    with pytest.raises(InputError, match=f"o.yaml: .*{message}"):
        read_overrides(tmp_path / "o.yaml")
