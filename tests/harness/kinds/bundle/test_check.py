import hashlib
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import dynamic_module_utils

from schedproof import InputError, verify
from schedproof.core.inline import generate, load
from schedproof.frontends.tracing import trace_ranks
from schedproof.kinds.bundle import collectives
from schedproof.specs.inline.bundle import METADATA
from schedproof.specs.report import Claim, Report, ReportWarning, Verdict
from tests.support.cli import run, spawn
from tests.support.inline import save_with_own_code, stock_model, tiny
from tests.support.plans import codes

MODULE = "modeling_llama_parallel.py"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inline")
    stock_model(tiny("llama")).save_pretrained(folder / "model")
    done = run("inline", folder / "model", "--tp", 2, "--split-vocabulary", "-o", folder / "bundle")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(autouse=True)
def one_pass(request, monkeypatch):
    """Tracing is slow, so only the nightly tests here take every pass."""
    if not request.node.get_closest_marker("nightly"):
        monkeypatch.setattr(collectives, "PASSES", collectives.PASSES[:1])


@pytest.fixture
def bundle(home, tmp_path):
    return shutil.copytree(home / "bundle", tmp_path / "bundle")


def edit_metadata(bundle, edit):
    metadata = json.loads((bundle / METADATA).read_text())
    edit(metadata)
    (bundle / METADATA).write_text(json.dumps(metadata))


def test_a_bundle_is_found_in_a_folder_and_proved_with_its_collectives(bundle):
    (bundle / MODULE).write_bytes((bundle / MODULE).read_bytes().replace(b"\n", b"\r\n"))
    (result,) = json.loads(run("verify", bundle.parent, "--format", "json").stdout)["results"]
    assert (result["source"], result["verdict"]) == (str(bundle), "proved")
    # A rank posts 4 for the layer that is traced, 1 for the embedding and 2 for the head.
    assert result["claims"][-1]["covered"] == "14 posts on 1 channel"


@pytest.mark.parametrize(
    ("family", "degrees"),
    [
        ("qwen3_moe", {"ep": 2}),
        pytest.param("qwen3", {"tp": 2, "cp": 2}, marks=pytest.mark.nightly),
    ],
)
def test_other_strategies_are_proved(tmp_path, family, degrees):
    report = verify(generate(tiny(family), tmp_path / "b", **degrees), engine="graph")
    assert report.verdict == "proved", str(report)


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("family", "degrees"), [("qwen3_moe", {"ep": 2, "tp": 2}), ("llama", {"cp": 2})]
)
def test_other_strategies_are_proved_in_training(tmp_path, family, degrees):
    config = tiny(family, num_hidden_layers=1)
    report = verify(generate(config, tmp_path / "b", **degrees), engine="graph")
    assert report.verdict == "proved", str(report)


def test_an_edited_module_is_refuted_and_never_run_even_with_updated_hashes(bundle, tmp_path):
    text = (bundle / MODULE).read_bytes() + f"open({str(tmp_path / 'ran')!r}, 'w')\n".encode()
    (bundle / MODULE).write_bytes(text)
    with pytest.raises(InputError, match="missing or edited"):
        load(bundle)
    edit_metadata(bundle, lambda m: m["hashes"].update({MODULE: hashlib.sha256(text).hexdigest()}))
    assert codes(verify(bundle)) == ["edited-bundle"]
    assert not (tmp_path / "ran").exists()


def test_edited_steps_and_stray_code_are_refuted(bundle):
    (bundle / "torch").mkdir()
    (bundle / "torch/__init__.py").touch()
    edit_metadata(bundle, lambda m: m["steps"]["regions"][0]["steps"].pop(0))
    report = verify(bundle)
    assert codes(report) == ["edited-bundle", "wrong-result"]
    assert "steps differs; torch/__init__.py is no part" in report.findings[-1].message


def test_what_another_transformers_generated_is_unknown(bundle):
    edit_metadata(bundle, lambda m: m.update(transformers="4.0", source_hash="0"))
    report = verify(bundle)
    assert report.verdict == "unknown"
    assert "generated with transformers 4.0" in report.claim("files").reason


def test_text_whose_ranks_disagree_is_refuted(bundle, monkeypatch):
    def imported(path, real=collectives.imported):
        module = real(path)
        summed = module.all_reduce
        module.all_reduce = lambda x, group: summed(x.double() if group.rank() else x, group).to(x)
        return module

    monkeypatch.setattr(collectives, "imported", imported)
    assert codes(verify(bundle)) == ["mismatched-message"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(version=3), "version 3"),
        (lambda m: m.update(module="../x.py"), "module"),
        (lambda m: m["config"].update(model_type="mine", auto_map={}), "--trust-remote-code"),
    ],
)
def test_faulty_metadata_is_refused(bundle, edit, message):
    edit_metadata(bundle, edit)
    with pytest.raises(InputError, match=message):
        verify(bundle)


def test_a_bundle_replaces_only_a_bundle_and_a_refusal_writes_nothing(home, bundle):
    generate(home / "model", bundle, cp=2)
    (bundle / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        generate(home / "model", bundle, tp=2)
    done = run("inline", home / "model", "--tp", 4, "-o", bundle.parent / "other")
    assert (done.returncode, "KV heads" in done.stderr) == (2, True)
    assert [path.name for path in bundle.parent.iterdir()] == ["bundle"]
    assert json.loads((bundle / METADATA).read_text())["steps"]["cp"] == 2


def test_a_strict_run_with_a_warning_writes_no_bundle(home, tmp_path, monkeypatch):
    proved = Claim(claim="forward", verdict=Verdict.PROVED)
    report = Report(claims=[proved], warnings=[ReportWarning(code="similar-names", message="")])
    monkeypatch.setattr("schedproof.proofs.inline.check.check_steps", lambda *_: report)
    done = run("inline", home / "model", "--tp", 2, "-o", tmp_path / "b", "--strict")
    assert (done.returncode, "wrote" in done.stdout, list(tmp_path.iterdir())) == (1, False, [])


def test_an_overrides_file_is_honoured_and_recorded(home, tmp_path):
    (tmp_path / "o.yaml").write_text("tp:\r\n  model.layers.0: replicated\r\n", "utf-16")
    folder = generate(home / "model", tmp_path / "b", tp=2, overrides=tmp_path / "o.yaml")
    assert '"model.layers.0.mlp"' not in (folder / MODULE).read_text()
    assert verify(folder, engine="graph").verdict == "proved"


def test_a_moved_bundle_is_proved_without_its_model_and_says_where_the_weights_were(home, tmp_path):
    model = shutil.copytree(home / "model", tmp_path / "model")
    moved = generate(model, tmp_path / "first", tp=2).rename(tmp_path / "second")
    shutil.rmtree(model)
    report = verify(moved, engine="graph")
    assert report.verdict == "proved" and "assumes: the traced steps are" in report.summary()
    with pytest.raises(InputError, match=f"folder {model} is gone: pass a state_dict"):
        trace_ranks(lambda rank: load(moved), 2)


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Works in a folder with such a model, and keeps transformers' copies of its code there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    save_with_own_code(tmp_path / "model", "llama")
    yield
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        del sys.modules[name]


def test_a_models_own_code_runs_only_when_trusted_and_from_any_folder(own_code, monkeypatch):
    assert run("inline", "model", "--tp", 2, "-o", "stock").returncode == 0
    assert verify("stock", engine="graph", trust_remote_code=True).verdict == "proved"
    assert not Path("modules").exists()
    assert run("inline", "model", "--tp", 2, "-o", "own", "--trust-remote-code").returncode == 0
    monkeypatch.chdir("own")
    assert Path("own_parallel.py").is_file()
    for use in (verify, load):
        with pytest.raises(InputError, match="runs only with --trust-remote-code"):
            use(".")
    assert run("verify", ".", "--engine", "graph", "--trust-remote-code").returncode == 0


@pytest.mark.nightly
def test_a_bundle_of_a_models_own_code_loads_in_a_fresh_process(own_code, tmp_path):
    save_with_own_code(tmp_path / "unknown to transformers")
    command = ["unknown to transformers", "--tp", 2, "-o", "own", "--trust-remote-code"]
    assert spawn("inline", *command).returncode == 0
    shutil.rmtree("modules")
    assert generates_alike(tmp_path / "own", tmp_path / "model", 2, "--trust-remote-code")


PROGRAM = """
import sys, torch, torch.distributed as dist
from transformers import AutoModelForCausalLM
from schedproof.core.inline import load
dist.init_process_group("gloo")
ours = load(sys.argv[1], trust_remote_code="--trust-remote-code" in sys.argv)
models = ours, AutoModelForCausalLM.from_pretrained(sys.argv[2])
prompt = torch.tensor([[1, 40, 31, 22, 13, 54]])
options = dict(max_new_tokens=16, min_new_tokens=16, do_sample=False)
ours, stock = (model.float().generate(prompt, **options) for model in models)
assert torch.equal(ours, stock), (ours, stock)
dist.barrier()
dist.destroy_process_group()
"""


def generates_alike(bundle, model, ranks, *flags):
    script = Path(bundle).with_name("run.py")
    script.write_text(PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={ranks}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, script, bundle, model]
    return subprocess.call([*command, *flags], timeout=600) == 0


@pytest.mark.nightly
def test_a_bundle_loads_its_pretrained_weights_under_torchrun(home, bundle):
    assert generates_alike(bundle, home / "model", 2)


@pytest.mark.nightly
def test_real_weights_generate_the_stock_tokens(tmp_path):
    from huggingface_hub import snapshot_download

    try:
        patterns = ["*config.json", "model.safetensors"]
        model = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
    except Exception as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    assert "3 KV heads" in run("inline", model, "--tp", 2, "-o", tmp_path / "b").stderr
    assert run("inline", model, "--tp", 3, "-o", tmp_path / "b").returncode == 0
    assert verify(tmp_path / "b").verdict == "proved"
    assert generates_alike(tmp_path / "b", model, 3)
