import inspect
import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from schedproof import read_plan, verify
from schedproof.cli import plan
from schedproof.core.megakernel import MoeLayer, moe, plan_moe
from schedproof.specs.megakernel.lowering import lower

SMALL = {"tp": 1, "ep": 2, "seq_size": 256, "experts": 4, "top_k": 2, "cube_cores": 3}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*{"torch", "hypothesis"} & set(sys.modules), end="", file=sys.stderr))
from schedproof.cli.main import main
main()
"""


def plan_moe_command(*arguments):
    command = [sys.executable, "-c", PROGRAM, "plan", "moe", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_default_layer_is_proved_without_torch_or_hypothesis():
    result = plan_moe_command("--backward", "--format", "json")
    [report] = json.loads(result.stdout)["results"]
    assert (result.returncode, report["verdict"], len(report["claims"])) == (0, "proved", 6)
    assert report["source"] == "MoE backward, 4 ranks"
    assert "torch" not in result.stderr
    assert "hypothesis" not in result.stderr


def test_the_flags_have_the_layers_defaults():
    flags = inspect.signature(plan.moe).parameters
    assert {name: flags[name].default for name in asdict(MoeLayer())} == asdict(MoeLayer())


@pytest.mark.parametrize("reorder", [True, False])
def test_the_plan_file_holds_the_proved_plan(tmp_path, reorder):
    path, extra = tmp_path / "plan.json", [] if reorder else ["--no-reorder"]
    result = plan_moe_command(*FLAGS, "--mode", "pull", "--combine-tile", 256, *extra, "-o", path)
    assert result.returncode == 0
    assert result.stdout.startswith("MoE forward, 2 ranks: proved")
    configs = plan_moe(MoeLayer(**SMALL, mode="pull", combine_tile=256), reorder=reorder)
    assert read_plan(path) == lower(configs).plan
    assert verify(path, engine="graph").verdict == "proved"


def test_nothing_is_written_unless_proved(tmp_path, monkeypatch, capsys):
    def lossy(config, *arguments):
        config.vector_task_indices[1] = 0

    monkeypatch.setattr(moe, "revise_task_queue", lossy)
    with pytest.raises(SystemExit) as raised:
        plan.moe(**SMALL, output=tmp_path / "plan.json")
    assert raised.value.code == 1
    assert "lost-task" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--seq-size", 768], "dispatch_tile (128) does not divide"),
        (["--ep", 2**20, "--experts", 2**20], "the limit is 4,000,000"),
        (["--cube-cores", -1], "cube_cores must be"),
    ],
)
def test_bad_sizes_give_one_line_and_status_2(flags, cause):
    result = plan_moe_command(*flags)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout, cause in line) == (2, "", True)
