"""Reads the JSON of a `torch.export` archive. Nothing in it is unpickled or evaluated."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from schedproof.specs.errors import InputError
from schedproof.specs.io import json_text
from schedproof.specs.io.errors import naming
from schedproof.specs.io.files import as_text
from schedproof.specs.text.prose import clipped, listed

SCHEMA_MAJOR = 8
#: How far into its storage a tensor may reach, in elements. Places in bytes must fit in 63 bits.
_MOST_ELEMENTS = 2**48


@dataclass(frozen=True)
class Archive:
    #: The archive's `graph_module`.
    module: dict[str, Any]
    #: For each weight and constant, by its qualified name: the entry that holds its storage.
    entries: dict[str, str]
    #: Each entry's size and checksum.
    digests: dict[str, str]


class _Version(msgspec.Struct):
    major: int


class _Program(msgspec.Struct):
    schema_version: _Version
    graph_module: dict[str, Any]


class _Size(msgspec.Struct):
    #: A symbolic size has another field.
    as_int: int = 0


class _Tensor(msgspec.Struct):
    sizes: list[_Size]
    strides: list[_Size]
    storage_offset: _Size


class _Graph(msgspec.Struct):
    tensor_values: dict[str, _Tensor]


class _Payload(msgspec.Struct):
    path_name: str


class _Payloads(msgspec.Struct):
    config: dict[str, _Payload]


def holds_program(path: Path) -> bool:
    """Whether a zip file is an exported program, and not some checkpoint or wheel."""
    try:
        with _opened(path) as archive:
            return bool(_models(archive))
    except InputError:
        return False


def read_archive(path: Path, *, max_bytes: int) -> Archive:
    with _opened(path) as archive:
        models = _models(archive)
        if len(models) != 1:
            held = f"several programs, {listed(models)}" if models else "no models/model.json"
            raise InputError(f"the archive holds {held}; save one with torch.export.save")
        program = _decoded(archive, models[0], _Program, max_bytes)
        if program.schema_version.major != SCHEMA_MAJOR:
            raise InputError(
                f"the export schema is version {program.schema_version.major}, "
                f"and this schedproof reads version {SCHEMA_MAJOR}"
            )
        with naming(models[0]):
            check_tensors(program.graph_module.get("graph"))
        root, _, model = models[0].removesuffix(".json").rpartition("models/")
        digests = {i.filename: f"{i.file_size} bytes, CRC {i.CRC:08x}" for i in archive.infolist()}
        entries: dict[str, str] = {}
        for kind in ("weights", "constants"):
            if (name := f"{root}data/{kind}/{model}_{kind}_config.json") in digests:
                payloads = _decoded(archive, name, _Payloads, max_bytes).config
                entries |= {k: f"{root}data/{kind}/{p.path_name}" for k, p in payloads.items()}
        return Archive(program.graph_module, entries, digests)


def check_tensors(graph: object) -> None:
    try:
        tensors = msgspec.convert(graph, _Graph).tensor_values
    except msgspec.ValidationError as error:
        raise InputError(f"the graph does not fit the export schema ({error})") from None
    for name, tensor in tensors.items():
        axes = zip(tensor.sizes, tensor.strides, strict=False)
        reach = sum(max(size.as_int - 1, 0) * stride.as_int for size, stride in axes)
        if tensor.storage_offset.as_int + reach >= _MOST_ELEMENTS:
            raise InputError(f"the tensor {clipped(name, 80)} spans more than 2^48 elements")


def _models(archive: zipfile.ZipFile) -> list[str]:
    names = (name for name in archive.namelist() if name.endswith(".json"))
    return [name for name in names if name.split("/")[-2:-1] == ["models"] and name.count("/") < 3]


def _decoded(archive: zipfile.ZipFile, name: str, type: type[Any], max_bytes: int) -> Any:
    with naming(name):
        entry = archive.getinfo(name)
        if entry.file_size > max_bytes:
            raise InputError(
                f"it inflates to more than {max_bytes:,} bytes; --max-bytes raises this"
            )
        # The stated size may be a lie, and `zipfile` can stop only deflate at a given size.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("it is neither stored nor deflated, so torch cannot load it either")
        with archive.open(entry) as stream:
            return json_text.decoded(as_text(stream.read(entry.file_size + 1)), type)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"the archive is cut short or damaged ({error})") from None
