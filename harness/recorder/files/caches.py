"""Folders that a script may fill and keep, since they hold downloads and compiled code only."""

import os
import sys
from pathlib import Path


def cache_folders() -> list[Path]:
    """Not all of ~/.cache, nor the temporary folder: people keep checkpoints in both."""
    named = os.environ.get
    cache = named("XDG_CACHE_HOME") or "~/.cache"
    hugging_face = named("HF_HOME") or f"{cache}/huggingface"
    folders = [
        *(f"{hugging_face}/{part}" for part in ("hub", "xet", "datasets", "modules", "assets")),
        f"{named('TORCH_HOME') or f'{cache}/torch'}/hub",
        named("TORCH_EXTENSIONS_DIR") or f"{cache}/torch_extensions",
        named("HF_HUB_CACHE"),
        named("HF_DATASETS_CACHE"),
        named("TORCHINDUCTOR_CACHE_DIR"),
        named("TRITON_CACHE_DIR") or "~/.triton",
        sys.pycache_prefix,
    ]
    resolved = [Path(each).expanduser().resolve() for each in folders if each]
    return [each for each in resolved if not Path.cwd().is_relative_to(each)]
