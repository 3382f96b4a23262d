"""Checks a generated bundle: its steps, its files, and the collectives that its text issues.

The bundle is never imported. The module is generated again from the metadata and the installed
transformers, the bytes are compared, and that copy is traced.
"""

import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from schedproof.core.inline.bundle import files_of, imported
from schedproof.core.inline.rendering import Rendered, render
from schedproof.core.inline.sharding import process_groups
from schedproof.core.inline.stock import cause, read_config
from schedproof.frontends.tracing import trace_ranks
from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.inline.check import check_steps
from schedproof.proofs.plan.check import CLAIMS
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import Bundle, digest
from schedproof.specs.io.files import naming
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_BATCH, _LENGTH = 2, 8
_MOST_RANKS = 512
#: What one rank can send another: each token, to at most 64 experts.
_MOST_ROWS = _BATCH * _LENGTH * 64


class _RowCounts(ShapeEnv):
    """Bounds the counts that routing decides, so that kernels can choose a path by size."""

    def create_unbacked_symint(self, *args: Any, **kwargs: Any) -> torch.SymInt:
        count = super().create_unbacked_symint(*args, **kwargs)
        self._constrain_range_for_size(count.node.expr, 0, _MOST_ROWS)
        return count


def check_bundle(
    bundle: Bundle, against: Bundle | None, settings: Settings, *, trust_remote_code: bool = False
) -> Report:
    metadata, steps = bundle.metadata, bundle.metadata.steps
    report = check_steps(steps, settings)
    settings.progress("generating the module again")
    with naming(bundle.folder):
        trust_remote_code = metadata.runs_own_code(trusted=trust_remote_code)
        rendered = render(
            metadata.config,
            tp=steps.tp,
            ep=steps.ep,
            cp=steps.cp,
            overrides=metadata.overrides,
            trust_remote_code=trust_remote_code,
        )
    files, findings = _files(bundle, rendered)
    if files.verdict is Verdict.PROVED:
        traced = _collectives(rendered, settings, trust_remote_code)
    else:
        traced = _undecided(f"not checked: it rests on files, which is {files.verdict}")
    return Report(
        claims=[*report.claims, files, *traced.claims],
        findings=[*report.findings, *findings, *traced.findings],
        assumptions=[*report.assumptions, *traced.assumptions],
        notes=["a bundle is checked alone, and not against a baseline"] * (against is not None),
    )


def _files(bundle: Bundle, rendered: Rendered) -> tuple[Claim, list[Finding]]:
    metadata, expected = bundle.metadata, files_of(rendered)
    faults = [
        f"{name} is missing" if bundle.file(name) is None else f"{name} is not the generated text"
        for name, content in expected.items()
        if bundle.file(name) != content
    ]
    hashes = {name: digest(content) for name, content in expected.items()}
    wanted = {"steps": rendered.steps, "module": rendered.file_name, "hashes": hashes}
    wanted |= {"source_module": rendered.source_module, "source_hash": rendered.source_hash}
    faults += [
        f"the metadata's {k} differs" for k, v in wanted.items() if getattr(metadata, k) != v
    ]
    made = {"transformers": metadata.transformers, "schedproof": metadata.schedproof}
    for package, then in made.items():
        if faults and then != version(package):
            reason = (
                f"it was generated with {package} {then}, and {version(package)} generates "
                "something else: install that version, or generate it again"
            )
            return Claim(claim="files", verdict=Verdict.UNKNOWN, reason=reason), []
    code = (path for path in bundle.folder.rglob("*") if path.suffix in (".py", ".pyc", ".so"))
    names = (str(p.relative_to(bundle.folder)) for p in code if p.parent.name != "__pycache__")
    strays = sorted(name for name in names if name not in expected)
    faults += [f"{name} is no part of the bundle" for name in strays]
    claim = Claim(
        claim="files",
        verdict=Verdict.REFUTED if faults else Verdict.PROVED,
        engines=["regeneration"],
        covered=f"{counted(len(expected), 'file')}, byte for byte",
    )
    hint = "generate the bundle again with `schedproof inline`"
    finding = Finding(code="edited-bundle", claim="files", message="; ".join(faults), hint=hint)
    return claim, [finding] if faults else []


def _undecided(reason: str) -> Report:
    return Report(claims=[Claim(claim=c, verdict=Verdict.UNKNOWN, reason=reason) for c in CLAIMS])


def _collectives(rendered: Rendered, settings: Settings, trust_remote_code: bool) -> Report:
    ranks = rendered.steps.tp * rendered.steps.ep * rendered.steps.cp
    if ranks > _MOST_RANKS:
        return _undecided(f"{ranks:,} ranks are too many to trace; the limit is {_MOST_RANKS}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, rendered.file_name).write_bytes(rendered.text.encode())
        module = imported(Path(folder, rendered.file_name))

        def build(rank: int) -> Any:
            settings.progress(f"tracing rank {rank + 1} of {ranks}")
            return _training_step(module, rendered, trust_remote_code)

        try:
            graphs = trace_ranks(build, ranks)
        except InputError:
            raise
        except Exception as error:  # the stock code may branch on its data
            return _undecided(f"the model could not be traced ({cause(error)})")
    report = check_graphs(graphs, None, settings)
    traced = "a step on other tokens, and each later layer like a traced one, communicates alike"
    return replace(report, assumptions=[traced, *report.assumptions])


def _training_step(module: ModuleType, rendered: Rendered, trust_remote_code: bool) -> Any:
    """Forward and backward on this rank, with tensors that hold no data."""
    config = read_config(rendered.config, trust_remote_code=trust_remote_code)
    with torch.device("meta"):
        model = getattr(module, rendered.class_name)._from_config(config, dtype=torch.float32)
    if model._can_set_experts_implementation():  # the others loop over the routed experts
        model.set_experts_implementation("batched_mm")
    module.parallelize(model.eval(), **process_groups(rendered.steps))
    _drop_repeated_layers(model, config.get_text_config().num_hidden_layers)
    named = dict(model.named_parameters()) | dict(model.named_buffers())
    with FakeTensorMode(shape_env=_RowCounts(), allow_non_fake_inputs=True):
        tokens = torch.zeros(_BATCH, _LENGTH, dtype=torch.long)
        state = [
            torch.empty(t.shape, dtype=t.dtype, requires_grad=t.requires_grad)
            for t in named.values()
        ]

    def step(tokens: torch.Tensor, *state: torch.Tensor) -> Any:
        given = dict(zip(named, state, strict=True))
        logits = torch.func.functional_call(model, given, (tokens,), {"use_cache": False}).logits
        leaves = [tensor for tensor in state if tensor.requires_grad]
        return logits, torch.autograd.grad(logits.sum(), leaves, allow_unused=True)

    return make_fx(step, tracing_mode="fake", _allow_non_fake_inputs=True)(tokens, *state)


def _drop_repeated_layers(model: Any, count: int) -> None:
    """Keeps the shortest run of first layers that has every kind of layer."""

    def kind(layer: torch.nn.Module) -> str:
        parts = layer.named_modules()
        return repr(
            [(n, type(m), [key for key in vars(m) if key.endswith("p_group")]) for n, m in parts]
        )

    lists = (part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    for layers in [part for part in lists if len(part) == count][:1]:
        kinds = list(map(kind, layers))
        del layers[max(map(kinds.index, kinds)) + 1 :]
