"""Knows the files that are given to a command which cannot use them, and says what to type.

Only names and first bytes are looked at, and only once no format has claimed the file.
"""

import re
import shlex
from pathlib import Path

from schedproof.specs.io.files import as_text, read_head

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".distcp", ".gguf")
_CHECKPOINT = (
    "this looks like a checkpoint, which holds no schedule; to check the script that wrote it, "
    "type `schedproof run --nproc 2 SCRIPT`"
)
_COSTS = re.compile(
    r'\A\s*\{\s*("transfer"[^"]*)?"stages"\s*:\s*\['
    r"|\A[^\n]*\b(f|fwd|forward)\b[^\n]*\b(i|input)\b[^\n]*\b(w|weight)\b[^\n]*\n[^\n]*\d",
    re.I,
)


def use_of_file(file: Path) -> str | None:
    """What a regular file that is no schedule is, and the command for it."""
    name, suffix = _typed(file), file.suffix.lower()
    if suffix in _CHECKPOINT_SUFFIXES:
        return _CHECKPOINT
    if suffix == ".py":
        return (
            "this is a script, and only `schedproof run` runs one; "
            f"type `schedproof run --nproc 2 {name}`"
        )
    if suffix == ".ipynb":
        return (
            f"this is a notebook; make a script of it with `jupyter nbconvert --to script {name}`, "
            f"and type `schedproof run --nproc 2 {_typed(file.with_suffix('.py'))}`"
        )
    head = as_text(read_head(file), errors="replace")
    if re.match(r'\s*\{\s*"format"\s*:\s*"schedproof-sweep"', head):
        return (
            "these are a sweep's results; to see them, repeat the sweep's command, "
            f"`schedproof sweep moe ... -o {name}`"
        )
    if re.match(r'\s*\{\s*"format"\s*:\s*"schedproof-report"', head):
        return (
            "this is a report, which no command reads; type `schedproof verify SOURCE` for a "
            "source that it names"
        )
    if suffix == ".json" and re.search(r'"(model_type|architectures)"\s*:', head):
        return f"this is a model's config; {_inline(file.parent)}"
    if suffix in (".yaml", ".yml") and re.search(r"(?m)^(tp|ep) *:\s*(#.*\s*)*[^\s\d]", head):
        return (
            "this is an overrides file; "
            f"type `schedproof inline MODEL --tp 2 --overrides {name} -o BUNDLE`"
        )
    if _COSTS.match(head[:1000]):
        return f"these are a pipeline's costs; type `schedproof verify SCHEDULE.csv --costs {name}`"
    return None


def use_of_folder(folder: Path) -> str | None:
    """The same for a folder that holds no schedule."""
    files = sorted(file for file in folder.iterdir() if file.is_file())
    suffixes = {file.suffix.lower() for file in files}
    if folder / "config.json" in files and use_of_file(folder / "config.json"):
        return f"it holds a model's config; {_inline(folder)}"
    if ".py" in suffixes:
        return "to check a training script, type `schedproof run --nproc 2 SCRIPT`"
    return _CHECKPOINT if suffixes.intersection(_CHECKPOINT_SUFFIXES) else None


def use_of_schedule(path: Path, contents: str) -> str:
    return f"it is {contents}, and no script to run; type `schedproof verify {_typed(path)}`"


def _inline(folder: Path) -> str:
    return f"to split the model, type `schedproof inline {_typed(folder)} --tp 2 -o BUNDLE`"


def _typed(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
