"""A generated bundle on disk: a module, its diff, and metadata. Reading one runs nothing."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import msgspec

from schedproof.specs.errors import InputError
from schedproof.specs.inline.steps import Steps
from schedproof.specs.io import json_text
from schedproof.specs.io.errors import naming
from schedproof.specs.io.files import MAX_BYTES, as_text, read_bytes

METADATA = "schedproof_bundle.json"
#: It says which generator wrote the module. The steps of version 1 have no `replicas`.
VERSION: Final = 2
#: transformers imports the code from a model's own repository under this name.
OWN_CODE = "transformers_modules."
UNTRUSTED = "the model has code of its own, which runs only with --trust-remote-code"


class Metadata(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: Literal["schedproof-inline"] = "schedproof-inline"
    version: Literal[1, 2]
    #: The versions that generated it.
    schedproof: str
    transformers: str
    #: Where the pretrained weights are, if anywhere: a hub name or an absolute path.
    model: str | None
    overrides: dict[str, dict[str, str]]
    split_vocabulary: bool = False
    source_module: str
    source_hash: str
    module: Annotated[str, msgspec.Meta(pattern=r"^\w+\.py\Z")]
    #: The SHA-256 of the module and the diff.
    hashes: dict[str, str]
    steps: Steps
    config: dict[str, Any]

    def runs_own_code(self, *, trusted: bool) -> bool:
        """A model may have both its own code and a stock class. The bundle keeps to its source."""
        own = self.source_module.startswith(OWN_CODE)
        if own and not trusted:
            raise InputError(UNTRUSTED)
        return own


class _Heading(msgspec.Struct):
    version: Any = None


@dataclass(frozen=True)
class Bundle:
    folder: Path
    metadata: Metadata

    def file(self, name: str) -> bytes | None:
        """With Unix line ends, since git may have changed them and Python does not mind."""
        if not (self.folder / name).is_file():
            return None
        with naming(self.folder / name):
            return read_bytes(self.folder / name).replace(b"\r\n", b"\n")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_bundle(folder: Path) -> bool:
    return (folder / METADATA).is_file()


def read_bundle(folder: Path, *, max_bytes: int = MAX_BYTES) -> Bundle:
    """The caller names the folder in errors."""
    with naming(METADATA):
        text = as_text(read_bytes(folder / METADATA, max_bytes=max_bytes))
        version = json_text.decoded(text, _Heading).version
        if type(version) is int and version > VERSION:
            raise InputError(f"it is of version {version}; this schedproof reads 1 to {VERSION}")
        metadata = json_text.decoded(text, Metadata)
        json_text.refuse_repeated_keys(text)
        return Bundle(folder, metadata)
