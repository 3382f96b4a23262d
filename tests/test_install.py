"""The package as users get it: away from the checkout, and without torch."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support.shared import ROOT

FOLDERS = ("specs", "core", "proofs", "harness")


@pytest.fixture
def source(tmp_path):
    for folder in FOLDERS:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder, ignore=ignore)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path / "source")
    return tmp_path / "source"


def plans_and_verifies(command, folder, **options):
    for arguments in ("plan moe --ep 2 --experts 8 --seq-size 512 -o p.json", "verify p.json"):
        output = subprocess.check_output([*command, *arguments.split()], cwd=folder, **options)
        assert b": proved" in output


def test_the_wheel_holds_one_package_that_works_without_torch(source, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        modules = [name for name in wheel.namelist() if name.endswith(".py")]
        wheel.extractall(tmp_path / "site")
    assert {name.split("/")[0] for name in modules} == {"schedproof"}
    assert len(modules) == sum(len(list((source / folder).rglob("*.py"))) for folder in FOLDERS)
    (tmp_path / "site/torch.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    plans_and_verifies([sys.executable, "-m", "schedproof"], tmp_path, env=environment)


@pytest.mark.nightly
def test_an_install_from_a_git_url_works(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", f"git+{source.as_uri()}"], check=True)
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    plans_and_verifies([tmp_path / "env/bin/schedproof"], tmp_path)


@pytest.mark.nightly
def test_every_theorem_is_proved_with_the_oldest_z3_that_is_allowed(tmp_path):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (floor,) = (need.removeprefix("z3-solver>=") for need in needs if need.startswith("z3-solver"))
    install = ["install", "--no-deps", "--only-binary=:all:", "--target", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", *install, f"z3-solver=={floor}"], check=True)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    asked = [sys.executable, "-c", "import z3; print(z3.get_version_string() + '.0')"]
    assert subprocess.check_output(asked, env=environment, text=True).startswith(f"{floor}.")
    assert subprocess.call([sys.executable, "-m", "schedproof", "prove"], env=environment) == 0
