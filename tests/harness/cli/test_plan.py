import inspect
import json
import os
import pty
import subprocess
import sys
from dataclasses import asdict

import pytest

from schedproof import InputError, read_plan, verify
from schedproof.cli import plan
from schedproof.core.megakernel import MoeLayer, moe, plan_moe
from schedproof.core.megakernel.mhc import MhcLayer, plan_mhc
from schedproof.specs.megakernel.image import encode_image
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
    assert (result.returncode, report["verdict"], len(report["claims"])) == (0, "proved", 8)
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
        plan.moe(**SMALL, output=tmp_path / "plan.json", images=str(tmp_path / "images"))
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


def status(command, **flags):
    with pytest.raises(SystemExit) as raised:
        command(**flags)
    return raised.value.code


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def images(configs):
    return {f"runtime_config_input_rank_{r}.bin": encode_image(c) for r, c in enumerate(configs)}


def test_images_replace_those_of_a_larger_run(tmp_path, capsys):
    for name in ("runtime_config_input_rank_0.bin.gz", "runtime_config_input_rank_2.bin", "tiling"):
        (tmp_path / name).write_bytes(b"old")
    assert status(plan.moe, **SMALL, order=plan.Order.PIPELINE, images=str(tmp_path)) == 0
    expected = images(plan_moe(MoeLayer(**SMALL, order="pipeline")))
    assert contents(tmp_path) == expected | {"tiling": b"old"}
    assert "removed the images of an earlier run" in capsys.readouterr().out


def test_no_image_is_written_if_the_plan_file_cannot_be(tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        plan.mhc(tokens=64, images=str(tmp_path / "a/b"), output=tmp_path / "absent/plan.json")
    assert not list(tmp_path.iterdir())


def test_reuse_is_proved_only_with_the_reorder():
    assert status(plan.moe, **SMALL, backward=True, reuse_buffers=True) == 0
    assert status(plan.moe, **SMALL, backward=True, reuse_buffers=True, no_reorder=True) == 1


@pytest.mark.parametrize("backward", [False, True])
def test_mhc_is_planned_and_its_image_verifies(tmp_path, backward):
    sizes = {"tokens": 300, "cube_cores": 2, "backward": backward}
    assert status(plan.mhc, **sizes, images=str(tmp_path)) == 0
    assert contents(tmp_path) == images(plan_mhc(MhcLayer(**sizes)))
    assert verify(tmp_path, engine="graph").verdict == "proved"


def test_the_mhc_flags_have_the_layers_defaults():
    flags, defaults = inspect.signature(plan.mhc).parameters, asdict(MhcLayer(tokens=1))
    assert all(flags[name].default == defaults[name] for name in defaults.keys() - {"tokens"})


def test_every_order_is_a_flag_and_needs_the_reorder():
    assert tuple(plan.Order) == moe.ORDERS
    with pytest.raises(InputError, match="cannot go with --no-reorder"):
        plan.moe(order=plan.Order.PIPELINE, no_reorder=True)


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        with plan._bar(2) as step:
            step("planning")
            step("[proving]")
            shown = b""
            while b"[proving]" not in shown:
                shown += os.read(screen, 4096)
    os.close(screen)
    assert "━" in shown.decode(errors="replace")
