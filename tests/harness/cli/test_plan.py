import json
import re
import subprocess
import sys

import pytest

from schedproof import read_plan, simulate, verify
from schedproof.core.megakernel import (
    MoeLayer,
    costed_plan,
    estimate_moe,
    moe,
    moe_estimate,
    plan_moe,
)
from schedproof.core.megakernel.mhc import MhcLayer, plan_mhc
from schedproof.specs.megakernel.image import encode_image
from tests.support.cli import run
from tests.support.pages import page_data

SMALL = {"tp": 1, "ep": 2, "seq_size": 256, "experts": 4, "top_k": 2, "cube_cores": 3}
MOE = ["plan", "moe", *(f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items())]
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


@pytest.mark.parametrize("reorder", [True, False])
def test_the_plan_file_holds_the_proved_plan(tmp_path, reorder):
    path, extra = tmp_path / "plan.json", [] if reorder else ["--no-reorder"]
    result = run(*MOE, "--mode", "pull", "--combine-tile", 256, *extra, "-o", path)
    assert result.returncode == 0
    assert result.stdout.startswith("MoE forward, 2 ranks: proved")
    layer = MoeLayer(**SMALL, mode="pull", combine_tile=256)
    assert read_plan(path) == costed_plan(layer, reorder=reorder)
    assert verify(path, engine="graph").verdict == "proved"


@pytest.mark.parametrize(
    "options",
    [
        {"order": "balanced"},
        {"lowering": "compact"},
        {"architecture": 3510, "transport": "udma", "ready_depth": 8},
    ],
)
def test_the_plan_file_takes_the_time_that_is_printed(tmp_path, options):
    path, page = tmp_path / "plan.json", tmp_path / "plan.html"
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    printed = run(*MOE, *flags, "-o", path).stdout
    own, shared = re.findall(r"note: simulated, .*: (\S+) us \(lower bound (\S+) us\)", printed)
    estimate, makespan = estimate_moe(MoeLayer(**SMALL, **options)), simulate(read_plan(path)).end
    assert own[0] == f"{makespan:.1f}"
    for shown, times in ((own, estimate.own_links), (shared, estimate.shared_link)):
        assert [*map(float, shown)] == pytest.approx(times, abs=0.1)
        assert times.lower_bound <= times.simulated
    assert run("show", path, "-o", page).returncode == 0
    (pane,) = page_data(page)["panes"]
    assert (pane["end"], pane["uncosted"]) == (makespan, 0)


def test_a_layer_that_is_slow_to_simulate_says_so_and_still_gets_its_costs(tmp_path, monkeypatch):
    plan = costed_plan(MoeLayer(**SMALL), reorder=False)
    monkeypatch.setattr(moe_estimate, "MAX_NOTED_TASKS", len(plan) // 2)
    assert "note: simulated" in run(*MOE).stdout
    done = run(*MOE, "--no-reorder", "-o", tmp_path / "plan.json")
    assert f"note: not simulated: that would take {len(plan)} tasks" in done.stdout
    assert read_plan(tmp_path / "plan.json") == plan


def test_nothing_is_written_unless_proved(tmp_path, monkeypatch):
    def lossy(config, *arguments):
        config.vector_task_indices[1] = 0

    monkeypatch.setattr(moe, "revise_task_queue", lossy)
    done = run(*MOE, "-o", tmp_path / "plan.json", "--images", tmp_path / "images")
    assert (done.returncode, "lost-task" in done.stdout) == (1, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--swiglu-tile", 100], "swiglu_tile (100) does not divide"),
        (["--clamp-after-silu"], "needs a swiglu_limit"),
        (["--swiglu-limit", "nan"], "swiglu_limit must be above 0"),
        (["--element-size", 3], "element_size must be one of 2, 4"),
        (["--ep=1", "--experts=1", "--top-k=1", "--cube-cores=1"], "the one-core layer"),
        (["--ep", 2**20, "--experts", 2**20], "the limit is 16,000,000"),
        (["--cube-cores", -1], "cube_cores must be"),
        (["--order", "pipeline", "--no-reorder"], "cannot go with --no-reorder"),
        (["-o", ""], "a path is empty for --output"),
    ],
)
def test_bad_sizes_give_one_line_and_status_2(flags, cause):
    result = run("plan", "moe", *flags)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout, cause in line) == (2, "", True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def images(configs):
    return {f"runtime_config_input_rank_{r}.bin": encode_image(c) for r, c in enumerate(configs)}


def test_images_replace_those_of_a_larger_run(tmp_path):
    for name in ("runtime_config_input_rank_0.bin.gz", "runtime_config_input_rank_2.bin", "tiling"):
        (tmp_path / name).write_bytes(b"old")
    done = run(*MOE, "--order", "pipeline", "--images", tmp_path)
    assert done.returncode == 0
    expected = images(plan_moe(MoeLayer(**SMALL, order="pipeline")))
    assert contents(tmp_path) == expected | {"tiling": b"old"}
    assert "removed the images of an earlier run" in done.stdout


def test_no_image_is_written_if_the_plan_file_cannot_be(tmp_path):
    outputs = "--images", tmp_path / "a/b", "-o", tmp_path / "absent/plan.json"
    assert "cannot write" in run("plan", "mhc", "--tokens", 64, *outputs).stderr
    assert not list(tmp_path.iterdir())


def test_reuse_is_proved_only_with_the_reorder():
    assert run(*MOE, "--backward", "--reuse-buffers").returncode == 0
    assert run(*MOE, "--backward", "--reuse-buffers", "--no-reorder").returncode == 1


@pytest.mark.parametrize("backward", [False, True])
def test_mhc_is_planned_and_its_image_verifies(tmp_path, backward):
    sizes = {"tokens": 300, "cube_cores": 2, "backward": backward}
    flags = ["--tokens", 300, "--cube-cores", 2, *["--backward"] * backward]
    assert run("plan", "mhc", *flags, "--images", tmp_path).returncode == 0
    assert contents(tmp_path) == images(plan_mhc(MhcLayer(**sizes)))
    assert verify(tmp_path, engine="graph").verdict == "proved"


def test_mhc_needs_its_tokens():
    done = run("plan", "mhc")
    assert (done.returncode, "Missing option '--tokens'" in done.stderr) == (2, True)
