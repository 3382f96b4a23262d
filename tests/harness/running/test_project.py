from pathlib import Path

import pytest

from schedproof import InputError
from schedproof.running.project import project_defaults
from tests.support.cli import run
from tests.support.plans import document, racing, saved


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(Path("new/a.json"), document())
    saved(Path("old/a.json"), racing())


def configure(lines, encoding="utf-8"):
    Path("pyproject.toml").write_text(f"[tool.schedproof]\r\n{lines}", encoding)


def test_defaults_apply_from_a_subfolder_and_flags_win(monkeypatch):
    configure('paths = ["new"]\nengine = "z3"\nmax_bytes = 9999', "utf-8-sig")
    monkeypatch.chdir("old")
    assert "../new/a.json: proved" in run("verify").stdout
    assert "[z3]" in run("verify", "-v").stdout
    assert "[graph]" in run("verify", "-v", "--engine", "graph").stdout


def test_the_projects_baseline_is_only_for_the_projects_paths():
    configure('paths = ["new"]\nagainst = "old"')
    assert (run("verify").returncode, run("verify", "new/a.json").returncode) == (3, 0)


def test_the_search_stops_at_a_repositorys_root():
    configure('engine = "z3"')
    Path("new/.git").mkdir()
    assert project_defaults(Path("new")) == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('engin = "z3"', "no key `engin`; did you mean `engine`"),
        ('engine = "fast"', "engine must be one of auto, graph, z3"),
        ('paths = "new"', "paths must be a list of paths"),
        ("timeout = -1", "timeout must be a positive number"),
        ("jobs = true", "jobs must be a positive whole number"),
        ("timeout = nan", "timeout must be a positive number"),
        ("max_bytes = 1.5", "max-bytes must be a positive whole number, not 1.5"),
        ('against = ""', "against must be a path"),
        ("against = 2020-01-01", "against must be a path"),
        ('p2p = "post"', "p2p must be one of rank, pair, direction, buffered"),
        ("strict = 1", "strict must be true or false"),
        ("max-memory-growth = -0.1", "max-memory-growth must be a share of at least 0"),
        ("max-memory-growth = inf", "max-memory-growth must be a share of at least 0"),
        ("max-memory-growth = true", "max-memory-growth must be a share of at least 0"),
        ("groups = []", "no key `groups`; it has paths, against"),
        ("paths = [", "not valid TOML"),
        pytest.param("jobs = " + "9" * 5000, "a number in it is too long", id="digits"),
        pytest.param("engine = 0x" + "f" * 5000, "a number in it is too long", id="hexadecimal"),
        pytest.param("timeout = " + "9" * 400, "timeout must be a positive number", id="no float"),
        (r'paths = ["a\u0000"]', "paths must be a list of paths"),
    ],
)
def test_a_faulty_setting_is_refused(line, message):
    configure(line)
    with pytest.raises(InputError, match=f"pyproject.toml: .*{message}"):
        project_defaults(Path())


def test_an_error_in_the_toml_has_its_file_and_line():
    configure("jobs = 1\njobs 2\n")
    with pytest.raises(InputError) as caught:
        project_defaults(Path())
    assert (Path(caught.value.file).name, caught.value.line) == ("pyproject.toml", 3)
