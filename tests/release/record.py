"""Writes the files in `v0_2_0/`. They are never written again with later code.

From the repository's root, with the Python of an installation of 0.2.0:

    python -m tests.release.record
"""

import contextlib
import enum
import gzip
import inspect
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

import yaml
from transformers import LlamaConfig

import schedproof
from schedproof import (
    PipelineSchedule,
    Plan,
    Task,
    check_pass,
    read_plan,
    strategies,
    verify,
    write_plan,
)
from schedproof.core.inline import generate
from schedproof.core.overlap import AutoOverlapPass
from tests.release.interface import STORED, commands, members, parameters, resolved

COMMIT = "ddc24ed"
WITH_ALL = [
    "schedproof",
    "schedproof.core.fusion",
    "schedproof.core.fusion.schedule",
    "schedproof.core.fusion.schedulers",
    "schedproof.core.inline",
    "schedproof.core.megakernel",
    "schedproof.core.megakernel.executor",
    "schedproof.core.overlap",
    "schedproof.pytest_plugin",
    "schedproof.strategies",
]
#: What docs, examples and generated programs import besides, and the types of results.
DOCUMENTED = [
    "schedproof.backend:backend",
    "schedproof.core.fusion.lowering:lower",
    "schedproof.pass_testing:PassError",
    "schedproof.pass_testing:PassSummary",
    "schedproof.pass_testing:check_pass",
    "schedproof.proofs.theorems.table:THEOREMS",
    "schedproof.proofs.theorems.table:prove_theorem",
    "schedproof.specs.fusion.printer:code",
    "schedproof.specs.fx.snapshot:snapshot_graph",
    "schedproof.specs.pipeline.schedule:PipelineSchedule",
    "schedproof.specs.report:Claim",
    "schedproof.specs.report:Finding",
]
MOE = "--tp 1 --ep 2 --seq-size 128 --experts 4 --top-k 2 --cube-cores 2"
MHC = "--tokens 64 --hidden 128 --cube-cores 2"
SWEEP = "sweep moe --tp 1 --seq-size 128 --top-k 2 --ep 2,4 --experts 4,6 --jobs 1"
#: Each stored report, and the command line that printed it.
REPORTS = {
    "plans": "verify plans",
    "baseline": "verify plans/reordered.json --against plans/every_field.json",
    "pipelines": "verify pipelines",
    "msccl": "verify msccl",
    "moe": "verify images/moe",
    "mhc": "verify images/mhc",
    "plan_moe": f"plan moe {MOE}",
    "plan_mhc": f"plan mhc {MHC}",
    "prove": "prove ratr-distinct-peers",
}


def main():
    if import_module("schedproof.specs.task").__name__ != "schedproof.specs.task":
        sys.exit("this is later code; use the Python of an installation of 0.2.0")
    shutil.rmtree(STORED, ignore_errors=True)
    STORED.mkdir()
    with contextlib.chdir(STORED):
        for step in (plans, inputs, images, reports, bundle, reproducers, pickles, interface):
            step()


def every_field():
    tasks = [
        Task("load", writes=[("x", 0, 64)], signals=["full"], op="copy", stage="in", cost=2.0),
        Task("add", waits={"full": 1}, reads=[("x", 0, 32)], accumulates=["y"], needs=["load"]),
        Task("send", posts={"link": "y"}, where="model.py:7"),
        Task("receive", posts={"link": "y"}),
    ]
    queues = {"dma": ["load", "receive"], "cube": ["add", "send"]}
    return Plan.from_tasks(tasks, queues, channels={"link": ["dma", "cube"]})


def racing():
    tasks = [
        Task("fetch0", writes=[("x", 0, 64)], signals=["ready"]),
        Task("fetch1", writes=[("x", 64, 128)], signals=["ready"], where="fetch.py:3"),
        Task("matmul", waits={"ready": 1}, reads=["x"]),
    ]
    return Plan.from_tasks(tasks, {"dma": ["fetch0", "fetch1"], "cube": ["matmul"]})


def plans():
    plan = every_field()
    posts = [Task(side + tag, posts={"link": tag}) for side in "ab" for tag in "xy"]
    crossed = {"0": ["ax", "ay"], "1": ["by", "bx"]}
    named = {
        "every_field.json": plan,
        "reordered.json": plan.with_queues({"dma": ["load", "receive"], "cube": ["send", "add"]}),
        "hanging.json": plan.with_queues({"dma": ["add", "load", "receive"], "cube": ["send"]}),
        "lost.json": plan.with_queues({"dma": ["load", "load", "receive"], "cube": ["send", "z"]}),
        "racing.json": racing(),
        "crossed.json": Plan.from_tasks(posts, crossed, channels={"link": ["0", "1"]}),
        "zipped.json.gz": plan,
    }
    Path("plans").mkdir()
    for name, each in named.items():
        write_plan(each, f"plans/{name}")


def inputs():
    """Files that the release opened, each with a broken twin."""
    csv = _released("examples/schedules/one_forward_one_backward.csv")
    xml = _released("examples/schedules/ring_allreduce.xml")
    _write("pipelines/safe.csv", csv)
    _write("pipelines/hanging.csv", csv.replace("0F0,0F1,0F2,,,0B0", "0F0,0B0,0F1,0F2,,"))
    _write("msccl/safe.xml", xml)
    _write("msccl/wrong.xml", xml.replace('srcoff="2"', 'srcoff="1"', 1))


def images():
    for kernel, sizes in (("moe", MOE), ("mhc", MHC)):
        _schedproof(f"plan {kernel} {sizes} --images images/{kernel}")
    for path in Path("images").rglob("*.bin"):  # mostly zeros
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


def reports():
    for name, line in REPORTS.items():
        done = _schedproof(f"{line} --format json")
        _write(f"reports/{name}.json", done.stdout)
    _write_json("reports.json", REPORTS)
    _schedproof(f"{SWEEP} -o sweep.jsonl")


def bundle():
    """Only the metadata, with the hashes of the rest, since that derives from transformers."""
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48}
    config = LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=4)
    with tempfile.TemporaryDirectory() as folder:
        made = generate(config, Path(folder, "bundle"), tp=2)
        _write("bundle/schedproof_bundle.json", (made / "schedproof_bundle.json").read_text())
        report = _schedproof("verify bundle --engine graph --format json", cwd=folder)
    _write("bundle/report.json", report.stdout)


def reproducers():
    def reverse_queues(plan):
        return plan.with_queues({name: queue[::-1] for name, queue in plan.queues.items()})

    def reverse_rows(schedule):
        return type(schedule)([row[::-1] for row in schedule.rows])

    def repeat_a_task(configs):
        configs[0].vector_task_indices[0] = configs[0].vector_task_indices[1]

    def overlap_and_drop_waits(module):
        from schedproof.core.overlap import PassConfig

        AutoOverlapPass().run(module, PassConfig())
        for node in list(module.graph.nodes):
            if "wait_tensor" in str(node.target):
                node.replace_all_uses_with(node.args[0])
                module.graph.erase_node(node)

    searches = {
        "plan": (reverse_queues, strategies.plans()),
        "pipeline": (reverse_rows, strategies.pipeline_schedules()),
        "moe": (repeat_a_task, strategies.moe_topologies()),
        "graph": (overlap_and_drop_waits, strategies.fx_graphs(plain=True)),
    }
    codes = {}
    for name, (broken_pass, strategy) in searches.items():
        try:
            check_pass(broken_pass, strategy, seed=0, engine="graph")
        except AssertionError as failure:
            assert failure.report is not None, failure
            _write(f"reproducers/{name}.py", failure.program)
            codes[name] = sorted({finding.code for finding in failure.report.findings})
    _write_json("reproducers.json", codes)


def pickles():
    plans = {
        "from_tasks": every_field(),
        "from_file": read_plan("plans/racing.json"),
        "from_arrays": Plan.from_arrays(2, {"a": [0], "b": [1]}, writes=([0, 1], 0, 0, 8)),
    }
    Path("pickles").mkdir()
    for name, plan in plans.items():
        report = verify(plan, engine="graph")  # first, so that the plan holds what it caches
        write_plan(plan, f"pickles/{name}.json.gz")
        Path(f"pickles/{name}.plan.pickle").write_bytes(pickle.dumps(plan))
        Path(f"pickles/{name}.report.pickle").write_bytes(pickle.dumps(report))
    Path("pickles/pipeline.pickle").write_bytes(pickle.dumps(PipelineSchedule([["0F0", "0B0"]])))


def interface():
    from schedproof.codes import CODES
    from schedproof.kinds import KINDS
    from schedproof.project import _KEYS

    paths = [f"{module}:{name}" for module in WITH_ALL for name in import_module(module).__all__]
    examples = {list: [["plans/every_field.json"]], str: ["plans/every_field.json"]}
    examples |= {int: [1000], float: [60.5], bool: [True, False]}
    action = yaml.safe_load(_released("action.yml"))
    project = tomllib.loads(_released("pyproject.toml"))["project"]
    files = _git("ls-tree", "-r", "--name-only", "--full-tree", COMMIT).split()
    record = {
        "names": {path: _described(resolved(path)) for path in [*paths, *DOCUMENTED]},
        "modules": sorted(filter(None, map(_module, files))),
        "verify_options": sorted({option for kind in KINDS for option in kind.options}),
        "entry_points": [[e.group, e.name] for e in distribution("schedproof").entry_points],
        "extras": list(project["optional-dependencies"]),
        "commands": commands(),
        "config": {
            key: [value for each in allowed for value in examples.get(each, [each])]
            for key, allowed in _KEYS.items()
        },
        "codes": sorted(CODES),
        "theorems": list(resolved("schedproof.proofs.theorems.table:THEOREMS")),
        "action": {name: given["default"] for name, given in action["inputs"].items()},
        "hooks": [hook["id"] for hook in yaml.safe_load(_released(".pre-commit-hooks.yaml"))],
    }
    assert schedproof.__version__ == "0.2.0"
    sections = (f"{json.dumps(key)}: {_an_entry_a_line(value)}" for key, value in record.items())
    _write("interface.json", "{\n" + ",\n".join(sections) + "\n}\n")


def _described(value):
    """`home` is the path by which pickles and reproducers name it."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return {}
    about = {"calls": {}}
    if value.__module__.startswith("schedproof") and "<" not in value.__qualname__:
        about["home"] = f"{value.__module__}:{value.__qualname__}"
    if not isinstance(value, enum.EnumType):
        with contextlib.suppress(ValueError):  # an exception with no constructor of its own
            about["calls"][""] = parameters(value)
    if inspect.isclass(value):
        about["members"] = members(value)
        about["bases"] = [base.__name__ for base in value.__mro__ if base.__module__ == "builtins"]
        for name in about["members"]:
            method = getattr(value, name, None)
            if inspect.isfunction(method) or inspect.ismethod(method):
                about["calls"][f".{name}"] = parameters(method)
    return about


def _module(file):
    folder, *parts = Path(file).with_suffix("").parts
    if not file.endswith(".py") or folder not in ("harness", "specs", "core", "proofs"):
        return None
    parts = [part for part in (folder, *parts) if part not in ("harness", "__init__")]
    return ".".join(["schedproof", *parts])


def _an_entry_a_line(value):
    if isinstance(value, dict):
        return "{\n" + ",\n".join(f" {json.dumps({k: v})[1:-1]}" for k, v in value.items()) + "\n}"
    return json.dumps(value)


def _schedproof(line, **options):
    command = [sys.executable, "-m", "schedproof", *line.split()]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, **options)


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True)


def _released(path):
    return _git("show", f"{COMMIT}:{path}")


def _write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def _write_json(path, value):
    _write(path, json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    main()
