"""The package as users get it: away from the checkout, and without torch."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distribution

import pytest

import schedproof
from tests.support.manual import follow
from tests.support.shared import ROOT

FOLDERS = ("specs", "core", "proofs", "harness")
#: The one that came with Python 3.11.0.
OLDEST_PIP = "pip==22.3"
USE_OF_EXTRAS = """
from distributed import LocalCluster
from transformers import LlamaConfig

from schedproof.cli.main import status_of

sizes = dict(hidden_size=16, intermediate_size=32, num_attention_heads=2, num_hidden_layers=1)
LlamaConfig(architectures=["LlamaForCausalLM"], vocab_size=32, **sizes).save_pretrained("model")
with open("styles.yaml", "w") as file:
    file.write("tp: {}")
assert status_of("inline model --tp 2 --overrides styles.yaml -o bundle".split()) == 0
with open("table.csv", "w") as file:
    file.write("0F0,0B0")
alone = dict(host="127.0.0.1", protocol="tcp", processes=False, dashboard_address="127.0.0.1:0")
with LocalCluster(n_workers=1, threads_per_worker=1, **alone) as cluster:
    assert status_of(["verify", "table.csv", "--scheduler", cluster.scheduler_address]) == 0
"""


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


def wheel_of(source, folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, source]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_one_package_that_works_without_torch(source, tmp_path):
    with zipfile.ZipFile(wheel_of(source, tmp_path)) as wheel:
        modules = [name for name in wheel.namelist() if name.endswith(".py")]
        wheel.extractall(tmp_path / "site")
    assert {name.split("/")[0] for name in modules} == {"schedproof"}
    assert len(modules) == sum(len(list((source / folder).rglob("*.py"))) for folder in FOLDERS)
    (tmp_path / "site/torch.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    plans_and_verifies([sys.executable, "-m", "schedproof"], tmp_path, env=environment)


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+file://localhost{source}"  # after a name, older pips want a host in the URL


class Environment:
    """A new virtual environment."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.folder, (self.site,) = folder, folder.glob("lib/*/site-packages")
        self.pins = []

    def borrow_torch(self):
        """The pin keeps pip from fetching another build, with gigabytes of CUDA."""
        torch = distribution("torch")
        for name in {file.parts[0] for file in torch.files} - {".."}:
            (self.site / name).symlink_to(torch.locate_file(name))
        self.pins.append(f"torch=={torch.version}")

    def execute(self, program, *arguments):
        command = [self.folder / "bin" / program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def succeeds(self, *command):
        done = self.execute(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *requirements):
        (pins := self.folder / "pins.txt").write_text("\n".join(self.pins))
        self.succeeds("pip", "install", "-c", pins, *requirements)


def floors(*extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = (need for extra in extras for need in project["optional-dependencies"][extra])
    needs = [re.sub(r"\[.*\]", "", need) for need in (*project["dependencies"], *optional)]
    # The borrowed torch is pinned already.
    return [need.replace(">=", "==") for need in needs if not need.startswith("torch")]


@pytest.mark.nightly
def test_an_install_from_a_git_url_needs_no_torch(source, tmp_path):
    environment = Environment(tmp_path / "env")
    environment.install(git_url(source))
    assert not (environment.site / "torch").exists()
    plans_and_verifies([tmp_path / "env/bin/schedproof"], tmp_path)
    manual = environment.succeeds("python", "-m", "pydoc", "schedproof")
    assert [name for name in schedproof.__all__ if name not in manual] == []


@pytest.mark.nightly
@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_a_wheel_and_a_git_url_each_run_the_tutorial(versions, source, tmp_path, monkeypatch):
    environment = Environment(tmp_path / "env")
    environment.borrow_torch()
    if versions == "oldest":
        environment.install(OLDEST_PIP)
        environment.pins += floors("torch")
    origins = {"git": git_url(source), "wheel": wheel_of(source, tmp_path).as_uri()}
    for name, origin in origins.items():
        environment.install(f"schedproof[torch] @ {origin}", "pytest")
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        follow(ROOT / "docs/tutorial.md", {}, environment.execute)
        plans_and_verifies([tmp_path / "env/bin/schedproof"], tmp_path / name)
        environment.succeeds("pip", "uninstall", "--yes", "schedproof")


@pytest.mark.nightly
def test_the_other_extras_work_with_the_oldest_versions(source, tmp_path, monkeypatch):
    environment = Environment(tmp_path / "env")
    environment.borrow_torch()
    # What transformers itself depends on needs a later click.
    environment.pins += [pin for pin in floors("inline", "cluster") if not pin.startswith("click")]
    environment.install(f"schedproof[inline,cluster] @ {wheel_of(source, tmp_path).as_uri()}")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "use.py").write_text(USE_OF_EXTRAS)
    assert environment.succeeds("python", "use.py").count(": proved") == 2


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
