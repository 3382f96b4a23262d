"""Fuzzes our file readers. A damaged file must give a report or an `InputError`, and nothing else.

    python -m tests.support.fuzz TARGET FOLDER -max_total_time=60

This needs atheris, and further arguments go to libFuzzer. The run goes on past a crash, keeps an
input for each kind in FOLDER/faults, and starts from the corpus of an earlier run in FOLDER.
"""

import contextlib
import json
import random
import re
import sys
import traceback
import zipfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples" / "schedules"
NUMBERS = [-1, 0, 1, 2, 3, 7, 64, 2**31 - 1, -(2**31), 2**32, 2**61, 2**63 - 1, 2**63, 10**30]
VALUES = [*NUMBERS, None, True, 0.5, "", "x", "\0", "\ud800", [], {}, [[]], [None], {"x": 1}]
TOKENS = [str(number).encode() for number in NUMBERS] + [b"", b"9" * 5000, b"[" * 40, b"\xff"]
TOKENS += rb"\u0000 \ud800 \UFFFFFFFF nan inf 1e999 &#0; &a *a".split()
TOKENS += [text.encode() for text in '\0\r\n",\N{SUPERSCRIPT TWO}\N{ARABIC-INDIC DIGIT THREE}']
OVERRIDES = b'tp:\n  model.layers.0: replicated\n  "model.layers.*.mlp": "colwise"\nep: {a: b}\n'
PROJECT = b"""[tool.schedproof]
paths = ["schedules", "a.json"]
against = "old"
engine = "graph"
timeout = 2.5
max-bytes = 1000
reuse-buffers = true
accept = [{code = "race", file = "lib/*.py", reason = "known"}]
"""


def damage_text(data, rng):
    tokens = re.findall(rb"\d+|[A-Za-z_]+|.", data, re.DOTALL) or [b""]
    words = [i for i, token in enumerate(tokens) if token.isalnum()] or [0]
    at = rng.choice(words) if rng.random() < 0.8 else rng.randrange(len(tokens))
    if rng.random() < 0.05:
        return b"".join(tokens[:at])
    tokens[at] = rng.choice([rng.choice(TOKENS), tokens[rng.choice(words)], tokens[at] * 2])
    return b"".join(tokens)


def damage_json(data, rng):
    """Mostly keeps the syntax whole, so that the damage gets past the decoder."""
    try:
        root = [json.loads(data)]
        places = list(_places(root))
    except (ValueError, RecursionError):
        return damage_text(data, rng)
    if rng.random() < 0.2 or len(places) == 1:
        return damage_text(data, rng)
    parent, key = rng.choice(places[1:])
    if rng.random() < 0.15:
        del parent[key]
    else:
        alike = [p[k] for p, k in places if type(p[k]) is type(parent[key])]
        parent[key] = json.loads(json.dumps(rng.choice(rng.choice([VALUES, alike]))))
    return json.dumps(root[0]).encode()


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def retyped(data):
    """The JSON text with one field of its schema set everywhere to a value of each type."""
    root, fields = json.loads(data), defaultdict(list)
    places = list(_places(root))
    holders = {id(parent[key]): key for parent, key in places if isinstance(key, str)}
    for parent, key in places:
        field = holders.get(id(parent)), key if isinstance(key, str) else None
        fields[field].append((parent, key, parent[key]))
    for uses in fields.values():
        for value in (None, True, 7, 0.5, "x", [[]], {"x": 1}):
            for parent, key, _ in uses:
                parent[key] = value
            yield json.dumps(root).encode()
        for parent, key, kept in uses:
            parent[key] = kept


def damage_words(data, rng):
    """An image is mostly padding, so this aims at the header and near words that are in use."""
    words = np.frombuffer(data, "<u4", len(data) // 4).copy()
    used = np.flatnonzero(words)
    if not len(used) or rng.random() < 0.05:
        return data[: rng.randrange(len(data) + 1)]
    at = rng.randrange(16) if rng.random() < 0.15 else rng.choice(used) + rng.randint(-1, 1)
    words[at % len(words)] = rng.choice([*NUMBERS, int(rng.choice(used))]) % 2**32
    return words.tobytes()


# A target fills a folder. It gives its seeds, its damage, and a function that reads one input.
# Our modules are imported late, so that atheris can instrument them.


def _verify(path):
    from schedproof import verify

    report = verify(path, engine="graph")
    assert report.verdict in str(report).lower()


def _reading(path, read=_verify):
    def run(data):
        path.write_bytes(data)
        read(path)

    return run


def _plan_layer(*options):
    from tests.support.cli import run

    layer = ["--tp", 1, "--ep", 2, "--seq-size", 128, "--experts", 4, "--top-k", 2]
    done = run("plan", "moe", *layer, *options)
    assert done.returncode == 0, done.stderr


def _example(name, damage, folder):
    return [(EXAMPLES / name).read_bytes()], damage, _reading(folder / name)


def plan(folder):
    seeds, damage, read = _example("double_buffer.json", damage_json, folder)
    _plan_layer("-o", folder / "moe.json")
    return [*seeds, (folder / "moe.json").read_bytes()], damage, read


def images(folder):
    """A quarter of the damage goes to the header, which is 64 bytes of a large file."""
    _plan_layer("--backward", "--images", folder / "images")
    first = min((folder / "images").iterdir())

    def damage(data, rng):
        end = 64 if rng.random() < 0.25 else len(data)
        return damage_words(data[:end], rng) + data[end:]

    return [first.read_bytes()], damage, _reading(first)


def worker_queues(folder):
    """Images of queue layout 2. Half of the damage goes to the records at their end."""
    udma = ["--architecture", 3510, "--transport", "udma", "--udma-flag", "--ready-depth", 8]
    _plan_layer("--backward", "--cube-cores", 2, *udma, "--images", folder / "images")
    first = min((folder / "images").iterdir())

    def damage(data, rng):
        kept = max(0, len(data) - 6 * 24) if rng.random() < 0.5 else 0
        return data[:kept] + damage_words(data[kept:], rng)

    return [first.read_bytes()], damage, _reading(first)


def pt2(folder):
    import torch

    from tests.support.fx import c10d

    class Model(torch.nn.Linear):
        def forward(self, x):
            total = c10d.wait_tensor(c10d.all_reduce(x * self.bias, "sum", "0"))
            left, right = total.split(2, 1)
            copy = x.clone()
            copy[0].add_(1.5)
            return torch.cat([left, right]), copy.view(12).to(torch.float16)

    torch.export.save(torch.export.export(Model(4, 4), (torch.ones(3, 4),)), folder / "m.pt2")
    with zipfile.ZipFile(folder / "m.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    (model,) = (name for name in entries if name.endswith("models/model.json"))

    def read(data):
        with zipfile.ZipFile(folder / "m.pt2", "w") as archive:
            for name, content in (entries | {model: data}).items():
                archive.writestr(name, content)
        _verify(folder / "m.pt2")

    return [entries[model]], damage_json, read


def overrides(folder):
    from schedproof.specs.inline.overrides import read_overrides

    return [OVERRIDES], damage_text, _reading(folder / "o.yaml", read_overrides)


def bundle(folder):
    from schedproof.core.inline import generate
    from schedproof.specs.inline.bundle import METADATA, read_bundle
    from tests.support.inline import tiny

    path = folder / "bundle" / METADATA
    if not path.exists():
        generate(tiny("llama"), path.parent, tp=2)
    seed = folder / "metadata"
    if not seed.exists():
        seed.write_bytes(path.read_bytes())
    return [seed.read_bytes()], damage_json, _reading(path, lambda _: read_bundle(path.parent))


def project(folder):
    from schedproof.running.project import project_defaults

    read = _reading(folder / "pyproject.toml", lambda _: project_defaults(folder))
    return [PROJECT], damage_text, read


def costs(folder):
    from schedproof.specs.pipeline.costs_file import read_costs

    seeds = [b'{"stages": [[1, 2.5, 3], [4, 5, 6]], "transfer": 0.5}']
    seeds += [b"stage;F;I;W\n0;1;2,5;3\n1;4;5;6\ntransfer;0,5\n", b"1,2.5,3\n4,5,6\n"]
    return seeds, damage_json, _reading(folder / "costs", read_costs)


def recording_header(folder):
    from schedproof.specs.recording.folder import HEADER, write_recording
    from tests.support.saved_runs import summing

    write_recording(summing(), folder / "run")
    path = folder / "run" / HEADER
    return [path.read_bytes()], damage_json, _reading(path)


def recording_trace(folder):
    """The header vouches for each damaged trace, so that the damage gets past the digest."""
    from schedproof.specs.recording.folder import write_recording
    from tests.support.saved_runs import every_event, forge, trace_of

    write_recording(every_event(), folder / "run")

    def damage(data, rng):
        lines = data.split(b"\n")
        at = rng.randrange(len(lines))
        if rng.random() < 0.2:
            lines.insert(rng.randrange(len(lines)), lines.pop(at))
        else:
            lines[at] = damage_json(lines[at], rng)
        return b"\n".join(lines)

    def read(data):
        forge(folder / "run", data)
        _verify(folder / "run")

    return [trace_of(folder / "run")], damage, read


def flight(folder):
    from tests.support import dumps

    calls = [dumps.call(name, done=False) for name in ("send 0->1", "recv 0<-1", "all_reduce")]
    made = dumps.dump(*calls, dumps.batch("send 0->1"), groups={"0": [0, 1]})
    dumps.saved(folder, None, made)
    seeds = [json.dumps(made).encode(), (dumps.REAL / "json" / "rank_0.json").read_bytes()]
    return seeds, damage_json, _reading(folder / "rank_0.json")


def flight_pickle(folder):
    from tests.support.dumps import REAL

    def damage(data, rng):
        at = rng.randrange(len(data) or 1)
        return data[:at] + rng.randbytes(1) + data[at + (rng.random() < 0.8) :]

    (folder / "rank_1").write_bytes((REAL / "pickle" / "rank_1").read_bytes())
    return [(REAL / "pickle" / "rank_0").read_bytes()], damage, _reading(folder / "rank_0")


def wrapper(folder):
    from tests.support.wrappers import DATA

    names = ("matmuls", "partitions", "pool", "cond")
    seeds = [(DATA / f"one_rank/{name}.py").read_bytes() for name in names]
    return seeds, damage_text, _reading(folder / "output_code.py")


def wrapper_log(folder):
    from tests.support.wrappers import DATA

    seeds = [file.read_bytes() for file in sorted((DATA / "logs").rglob("*.log"))]
    return seeds, damage_text, _reading(folder / "run.log")


def wrapper_manifest(folder):
    from tests.support.wrappers import DATA

    for file in (DATA / "saved_v1").iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    manifest = folder / "rank0.schedproof-wrappers.json"
    return [manifest.read_bytes()], damage_json, _reading(manifest)


def mirage(folder):
    from tests.support.mirage import ATTENTION, chain, graph, task, view

    cache = view("k", 8, [2, 3, 4], [64, 16, 1])
    attention = task(["q", cache, *"vabcd"], ["o"], triggers=2, type=ATTENTION, request_id=0)
    graphs = [graph(attention, attention | {"request_id": 1}, task(["o"], [cache], waits=2))]
    graphs.append(chain() | {"v2_worker_task_queues": [[1, 2], [3]]})
    seeds = [json.dumps(each).encode() for each in graphs]
    return seeds, damage_json, _reading(folder / "task_graph.json")


TARGETS = {each.__name__: each for each in (plan, images, pt2, overrides, bundle, project)}
TARGETS |= {f.__name__: f for f in (recording_header, recording_trace, flight, flight_pickle)}
TARGETS |= {each.__name__: each for each in (wrapper, wrapper_log, wrapper_manifest)}
TARGETS["worker_queues"] = worker_queues
TARGETS["mirage"] = mirage
TARGETS["costs"] = costs
TARGETS["pipeline"] = partial(_example, "one_forward_one_backward.csv", damage_text)
TARGETS["msccl"] = partial(_example, "ring_allreduce.xml", damage_text)


def main(name, folder, *flags):
    import atheris

    corpus, faults = Path(folder, "corpus"), Path(folder, "faults")
    for each in (corpus, faults):
        each.mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["schedproof", "yaml", "tomllib"]):
        from schedproof import InputError, project, sources  # noqa: F401
        from schedproof.specs.fx import pt2  # noqa: F401
        from schedproof.specs.inline import overrides  # noqa: F401
        from schedproof.specs.msccl import xml_file  # noqa: F401
        from schedproof.specs.pipeline import costs_file, csv_file  # noqa: F401

        if name == "pt2":
            from schedproof.specs.fx import exported  # noqa: F401

    seeds, damage, read = TARGETS[name](Path(folder))
    for index, seed in enumerate(seeds):
        read(seed)
        (corpus / f"seed{index}").write_bytes(seed)

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        data = rng.choice(seeds) if rng.random() < 0.3 else data
        return (damage(data, rng) if seed % 4 else atheris.Mutate(data, max_size))[:max_size]

    def test_one(data):
        try:
            with contextlib.suppress(InputError):
                read(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kept = faults / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not kept.exists():
                kept.write_bytes(data)
                kept.with_suffix(".txt").write_text(traceback.format_exc(), errors="replace")

    limits = [f"-max_len={max(map(len, seeds)) + 8192}", "-timeout=20", "-print_final_stats=1"]
    arguments = [name, str(corpus), f"-artifact_prefix={faults}/", *limits, *flags]
    atheris.Setup(arguments, test_one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
