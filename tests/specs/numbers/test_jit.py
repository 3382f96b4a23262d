"""Whatever becomes of numba's cache, a kernel gives its result."""

import importlib.util
import sys
from pathlib import Path

import numba
import pytest

from schedproof.specs.numbers import jit


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Each call is like a new process: it gives the result, and whether numba had to compile."""
    (source := tmp_path / "kernels.py").write_text("def thrice(x):\n    return 3 * x\n")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    made, njit = [], numba.njit

    def spy(*arguments, **options):
        made.append(njit(*arguments, **options))
        return made[-1]

    def run():
        spec = importlib.util.spec_from_file_location("kernels", source)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, "kernels", module)
        made.clear()
        result = jit.sized(module.thrice, jit.COMPILE_ABOVE + 1)(5)
        return result, any(each.stats.cache_misses for each in made)

    monkeypatch.setattr(numba, "njit", spy)
    return run


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc", "nbc.sha256"])
@pytest.mark.parametrize("damage", [lambda content: content[:40], flipped], ids=["cut", "flipped"])
def test_a_damaged_file_costs_one_compilation(tmp_path, run, suffix, damage):
    assert run() == (15, True)
    (file,) = tmp_path.glob(f"cache/*/*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(15, True), (15, False)]


def refusing(*_, **__):
    raise OSError(28, "No space left on device")


def test_a_damaged_file_that_cannot_be_removed_is_not_loaded(tmp_path, run, monkeypatch):
    run()
    next(tmp_path.glob("cache/*/*.nbc")).write_bytes(b"")
    monkeypatch.setattr(Path, "unlink", refusing)
    assert run() == (15, True)


@pytest.mark.parametrize("write", ["os.replace", "pathlib.Path.write_bytes"])
def test_a_full_disk_stops_no_kernel(run, monkeypatch, write):
    monkeypatch.setattr(write, refusing)
    assert [run(), run()] == [(15, True), (15, True)]


def test_a_kernel_runs_when_the_user_has_turned_numba_off(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert jit.sized(lambda x: 3 * x, jit.COMPILE_ABOVE + 1)(5) == 15
