"""Writes a bundle, and loads this rank's shard from one."""

import difflib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from schedproof.core.inline.rendering import Rendered, render
from schedproof.core.inline.sharding import shard
from schedproof.core.inline.stock import Model, cause, meta_model, read_config, recorded_name
from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import (
    METADATA,
    VERSION,
    Metadata,
    digest,
    is_bundle,
    read_bundle,
)
from schedproof.specs.inline.overrides import read_overrides
from schedproof.specs.io.errors import naming, writing
from schedproof.specs.io.staging import staged

Overrides = str | os.PathLike[str] | Mapping[str, Any] | None


def generate(
    model: Model,
    out_dir: str | os.PathLike[str],
    *,
    tp: int = 1,
    ep: int = 1,
    cp: int = 1,
    overrides: Overrides = None,
    split_vocabulary: bool = False,
    trust_remote_code: bool = False,
) -> Path:
    """Writes the parallel copy of a model's source to a new folder, or over an earlier bundle.

    `overrides` is a YAML file or a dict. With `split_vocabulary`, the embedding and the head follow
    the model's TP plan too. Nothing here is proved: `verify` the folder.
    """
    contents = prepared(model, tp, ep, cp, overrides, trust_remote_code, split_vocabulary)
    write_bundle(Path(out_dir), *contents)
    return Path(out_dir)


def prepared(
    model: Model,
    tp: int,
    ep: int,
    cp: int,
    overrides: Overrides,
    trust_remote_code: bool,
    split_vocabulary: bool = False,
) -> tuple[Metadata, dict[str, bytes]]:
    """A bundle's metadata and its other files, not yet written."""
    if isinstance(overrides, str | os.PathLike):
        overrides = read_overrides(Path(overrides))
    rendered = render(
        model,
        tp=tp,
        ep=ep,
        cp=cp,
        overrides=overrides,
        split_vocabulary=split_vocabulary,
        trust_remote_code=trust_remote_code,
    )
    files = files_of(rendered)
    metadata = Metadata(
        version=VERSION,
        schedproof=version("schedproof"),
        transformers=version("transformers"),
        model=recorded_name(model) if isinstance(model, str | os.PathLike) else None,
        overrides={axis: dict(rules) for axis, rules in (overrides or {}).items()},
        split_vocabulary=bool(split_vocabulary),
        source_module=rendered.source_module,
        source_hash=rendered.source_hash,
        module=rendered.file_name,
        hashes={name: digest(content) for name, content in files.items()},
        steps=rendered.steps,
        config=rendered.config,
    )
    return metadata, files


def load(
    out_dir: str | os.PathLike[str],
    *,
    state_dict: Mapping[str, Any] | None = None,
    mesh: Any = None,
    average_gradients: bool | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """This rank's shard, as an ordinary transformers model on the CPU and in eval mode.

    This runs the bundle's module. The weights are the pretrained ones, or those of a whole
    `state_dict`. `mesh` is a `DeviceMesh` with dimensions named `tp`, `ep`, `cp` or `dp`, and a
    single dimension needs no name. Without it, the default process group is used.

    With `average_gradients=True`, backward averages over the mesh's `dp` dimension. With `False`,
    that is left to the caller. So it is by default, with a warning if the mesh has replicas.
    """
    with naming(out_dir):
        bundle = read_bundle(Path(out_dir))
        metadata = bundle.metadata
        if digest(bundle.file(metadata.module) or b"") != metadata.hashes.get(metadata.module):
            raise InputError(f"{metadata.module} is missing or edited; generate the bundle again")
        trust_remote_code = metadata.runs_own_code(trusted=trust_remote_code)
        with _same_transformers(metadata):
            if trust_remote_code:
                # This makes the model's other files importable.
                meta_model(
                    read_config(metadata.config, trust_remote_code=True), trust_remote_code=True
                )
            return shard(
                imported(bundle.folder / metadata.module),
                metadata.config,
                metadata.steps,
                state_dict=state_dict,
                pretrained=metadata.model,
                mesh=mesh,
                average_gradients=average_gradients,
                trust_remote_code=trust_remote_code,
            )


@contextmanager
def _same_transformers(metadata: Metadata) -> Iterator[None]:
    """A module is a copy of one version's code, and calls that version's internals."""
    if metadata.transformers == version("transformers"):
        yield
        return
    mismatch = (
        f"the bundle was generated with transformers {metadata.transformers}, and this is "
        f"{version('transformers')}: install that version, or generate the bundle again"
    )
    try:
        yield
    except Exception as error:
        raise InputError(f"{mismatch} ({cause(error)})") from error
    warnings.warn(mismatch, stacklevel=4)


def files_of(rendered: Rendered) -> dict[str, bytes]:
    before, after = (text.splitlines(keepends=True) for text in (rendered.original, rendered.text))
    stock = f"{rendered.source_module.replace('.', '/')}.py"
    diff = "".join(difflib.unified_diff(before, after, stock, rendered.file_name))
    diff_name = f"{rendered.file_name.removesuffix('.py')}.diff"
    return {rendered.file_name: rendered.text.encode(), diff_name: diff.encode()}


def imported(path: Path) -> ModuleType:
    """Runs the text itself, never cached bytecode. transformers needs it in `sys.modules`."""
    text = path.read_bytes()
    name = f"{path.stem}_{digest(text)[:12]}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(text, str(path.resolve()), "exec"), vars(module))
    return module


def _check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder}: this is a file, and a bundle is a folder")
    ours = {"__pycache__"}
    if is_bundle(folder):
        with naming(folder):
            ours |= {METADATA, *read_bundle(folder).metadata.hashes}
    if others := sorted({path.name for path in folder.iterdir()} - ours):
        raise InputError(f"{folder}: it holds {others[0]}, which is no part of a bundle")
    if folder.samefile(Path.cwd()):
        raise InputError(f"{folder}: a bundle replaces its folder, so it cannot be the current one")


def write_bundle(folder: Path, metadata: Metadata, files: dict[str, bytes]) -> None:
    """Writes a new folder, or replaces an earlier bundle as a whole."""
    files = files | {METADATA: msgspec.json.format(msgspec.json.encode(metadata)) + b"\n"}
    with writing(folder):
        _check_replaceable(folder)
        target = folder.resolve()
        earlier = [target] if target.exists() else []
        with staged(target.parent, leaving=earlier, make_folder=True) as staging:
            for name, content in files.items():
                with staging.file(Path(target.name, name)) as stream:
                    stream.write(content)
