"""Training frameworks, with their code unchanged, get the verdicts that the docs list."""

import os
import re
import runpy
from pathlib import Path

import pytest

from schedproof import verify
from schedproof.recorder.launch import record_script
from schedproof.specs.recording.events import CallSite, Started
from schedproof.specs.recording.recording import Ending
from tests.support.cli import run
from tests.support.shared import DATA, ROOT

DRIVERS = DATA / "frameworks"
PAGE = ROOT / "docs/reference/kinds/frameworks.md"
nightly = pytest.mark.nightly


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.setenv(name, "1")


def put_on_path(requirements, monkeypatch):
    folder = ROOT / ".frameworks" / requirements
    if not (folder / "installed").exists():
        pytest.skip("the frameworks are not installed; `make frameworks` installs them")
    monkeypatch.setenv("PYTHONPATH", str(folder / "site-packages"), prepend=os.pathsep)


@pytest.fixture
def pinned(monkeypatch):
    put_on_path("requirements", monkeypatch)


@pytest.fixture
def older(pinned, monkeypatch):
    put_on_path("requirements-older", monkeypatch)


def recorded(command, world_size=2):
    first, *words = command.split()
    argv = words if first == "-m" else [DRIVERS / first, *words]
    recording = record_script(argv, world_size, module=first == "-m")
    for trace in recording.ranks.values():
        assert trace.ending is Ending.FINISHED, trace.detail
    return recording


def assert_proved(recording, *launching_files):
    """A framework may fall back on a simpler strategy, so some collective comes from each file."""
    report = verify(recording)
    assert report, str(report)
    assert report.warnings == []
    events = recording.ranks[0].events
    sites = {event.site: event for event in events if isinstance(event, CallSite)}
    launches = {event.site for event in events if isinstance(event, Started)}
    files = {frame.file for site in launches for frame in sites[site].frames}
    for wanted in launching_files:
        assert any(file.endswith(wanted) for file in files), sorted(files)


def places(finding):
    return {re.sub(".*/site-packages/", "", place) for place in finding.where.values()}


def only_race(recording):
    report = verify(recording)
    assert [finding.code for finding in report.findings] == ["race"], str(report)
    assert any(place.startswith(str(DRIVERS)) for place in places(report.findings[0]))
    return report.findings[0]


DDP, FSDP1, FSDP2 = "parallel/distributed.py", "fsdp/_flat_param.py", "_fsdp_collectives.py"


@pytest.mark.parametrize(
    "options",
    [
        "",
        pytest.param("--precision bf16 --steps 4", marks=nightly),
        pytest.param("--precision fp16 --workers 2 --compile", marks=nightly),
    ],
)
def test_transformers_trainer_is_proved_with_ddp_and_fsdp2(options):
    # One recording has both, since the imports cost more than the training.
    assert_proved(recorded(f"transformers_trainer.py ddp fsdp2 {options}"), DDP, FSDP2)


@nightly
@pytest.mark.parametrize(
    ("options", "file"),
    [("", DDP), ("--precision fp16 --dispatch", DDP), ("--fsdp2 --precision bf16", FSDP2)],
)
def test_accelerate_is_proved(options, file):
    assert_proved(recorded(f"accelerate_loop.py {options}"), file)


@nightly
@pytest.mark.parametrize(
    ("api", "line"),
    [("trainer", "pytorch/strategies/ddp.py:196"), ("fabric", "fabric/strategies/ddp.py:130")],
)
def test_lightnings_ddp_has_one_race_which_the_docs_entry_accepts(pinned, api, line):
    done = run("run", "--save", "saved", DRIVERS / "lightning_fit.py", api, "ddp")
    assert done.returncode == 1, done.stderr
    assert done.stdout.count("\n  race: ") == 1, done.stdout
    assert f"lightning/{line}" in done.stdout
    (entry,) = re.findall(r'```toml title="pyproject.toml"\n(.*?)```', PAGE.read_text(), re.S)
    Path("pyproject.toml").write_text(entry)
    done = run("verify", "saved")
    assert done.returncode == 0, done.stdout
    assert "each finding is accepted, and all else is proved" in done.stdout


@nightly
@pytest.mark.parametrize(
    ("options", "file"),
    [
        ("trainer ddp --joined --sync-batchnorm", DDP),
        ("fabric ddp --joined", DDP),
        ("trainer fsdp --precision bf16-mixed", FSDP1),
        ("fabric fsdp --precision bf16-mixed", FSDP1),
    ],
)
def test_lightning_is_proved_with_fsdp_or_once_ddps_stream_is_joined(pinned, options, file):
    assert_proved(recorded(f"lightning_fit.py {options}"), file)


@nightly
def test_metrics_that_lightning_logs_in_each_ranks_own_order_get_a_warning(pinned):
    report = verify(recorded("lightning_fit.py trainer ddp --joined --crossed"))
    assert report, str(report)
    assert [warning.code for warning in report.warnings] == ["swapped-messages"], str(report)
    assert all(name in report.warnings[0].message for name in ("mse", "mae"))


@nightly
@pytest.mark.parametrize(
    ("options", "file"),
    [
        ("--parallelism.tensor_parallel_degree 2 --checkpoint.enable", "tensor/_redistribute.py"),
        (
            "--parallelism.pipeline_parallel_degree 2"
            " --parallelism.pipeline_parallel_schedule Interleaved1F1B",
            "pipelining/schedules.py",
        ),
    ],
    ids=["tensor", "pipeline"],
)
def test_torchtitan_is_proved(pinned, options, file):
    runpy.run_path(str(DRIVERS / "titan_assets.py"))
    small = "--training.steps 2 --training.seq_len 16 --training.local_batch_size 4"
    assert_proved(recorded(f"-m torchtitan.train {small} {options}", 4), FSDP2, file)


@nightly
@pytest.mark.parametrize(
    ("options", "world_size", "file"),
    [
        ("--tensor 2", 2, "tensor_parallel/mappings.py"),
        ("--overlap", 2, "param_and_grad_buffer.py"),
        ("--pipeline 2", 2, "p2p_communication.py"),
        ("--pipeline 3 --chunks 2", 3, "p2p_communication.py"),
    ],
)
def test_megatron_is_proved(pinned, options, world_size, file):
    assert_proved(recorded(f"megatron_gpt.py {options}", world_size), file)


@nightly
def test_megatrons_crossed_messages_get_one_warning_and_change_the_gradients(pinned, capfd):
    def with_first_norm(options):
        recording = recorded(f"megatron_gpt.py --pipeline 2 --chunks 2 {options}")
        return recording, float(re.findall(r"gradient norm: ([\d.]+)", capfd.readouterr().err)[0])

    (batched, wrong), (unbatched, right) = with_first_norm(""), with_first_norm("--unbatched")
    assert wrong != pytest.approx(right, rel=0.01)
    assert_proved(unbatched, "p2p_communication.py")
    report = verify(batched)
    assert report, str(report)
    assert [warning.code for warning in report.warnings] == ["swapped-messages"], str(report)
    assert any("p2p_communication.py" in place for place in places(report.warnings[0]))


@nightly
@pytest.mark.parametrize("options", ["1", "2", "2 --scattered", "2 --large --no-bias"])
def test_deepspeeds_first_two_stages_are_proved(pinned, options):
    assert_proved(recorded(f"deepspeed_zero.py {options}"), "zero/stage_1_and_2.py")


@nightly
@pytest.mark.parametrize("options", ["", "--untimed"])
def test_deepspeeds_third_stage_gathers_shards_that_the_optimizer_still_writes(pinned, options):
    race = only_race(recorded(f"deepspeed_zero.py 3 {options}"))
    assert {
        "deepspeed/runtime/zero/stage3.py:3202",
        "deepspeed/runtime/zero/partition_parameters.py:1389",
    } <= places(race)


@nightly
def test_deepspeeds_third_stage_with_a_persistent_parameter_is_unknown_for_its_polls(pinned):
    report = verify(recorded("deepspeed_zero.py 3 --persist"))
    assert (report.verdict, report.findings) == ("unknown", []), str(report)
    assert "depends on timing" in report.claim("race-free").reason


@nightly
def test_an_older_deepspeed_frees_a_large_gradient_that_is_being_reduced(older):
    race = only_race(recorded("deepspeed_without_nvcc.py 2 --large --no-bias"))
    assert "deepspeed/runtime/zero/stage_1_and_2.py:1705" in places(race)
    assert "record_stream" in race.hint
