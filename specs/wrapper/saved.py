"""The folder that `inductor_options(save=...)` writes: wrappers, and a manifest for each rank.

This is a stored format. A wrapper's file is named by its digest, so ranks that have the same code
write the same file. Each file arrives by a rename, and a manifest only after the wrappers that it
lists. So no rank waits for another, and the folder can be read at any moment.
"""

import hashlib
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining, writing
from schedproof.specs.io.files import as_text, read_bytes
from schedproof.specs.io.staging import replacing
from schedproof.specs.io.versioned import Preamble, decoded_version
from schedproof.specs.wrapper.folder import naming_part
from schedproof.specs.wrapper.wrapper import Wrapper, WrapperRanks, read_wrapper

FORMAT, VERSION = "schedproof-wrappers", 1
#: A rank notes its first calls, and later ones cost it nothing.
MAX_CALLS = 512
_MANIFEST = re.compile(r"rank([0-9]{1,9})\.schedproof-wrappers\.json")
_WRAPPER = r"wrapper-[0-9a-f]{16}\.py"


class _Manifest(Preamble, kw_only=True, forbid_unknown_fields=True):
    #: The same on all ranks of one run.
    run: str
    rank: Annotated[int, Meta(ge=0)]
    world_size: Annotated[int, Meta(ge=1, le=2**20)]
    groups: dict[str, list[int]]
    calls: Annotated[list[Annotated[str, Meta(pattern=rf"\A{_WRAPPER}\Z")]], Meta(max_length=2**16)]
    #: The rank has ended, and made no call beyond these.
    finished: bool
    #: Past the limit on calls, the rank has called a wrapper that these do not include.
    unlisted: bool = False


def is_manifest(file: Path) -> bool:
    return _MANIFEST.fullmatch(file.name) is not None


def is_saved_wrapper(file: Path) -> bool:
    return re.fullmatch(_WRAPPER, file.name) is not None


def _file_name(text: str) -> str:
    """Line ends and trailing spaces do not count, since git and its hooks may change them."""
    lines = map(str.rstrip, text.rstrip().splitlines())
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    return f"wrapper-{digest[:16]}.py"


class WrapperSaver:
    """One rank's writer. It replaces that rank's manifest of an earlier run at once.

    `run` is any text that all ranks of this run share, by which a stale manifest is known.
    """

    def __init__(self, folder: Path | str, *, rank: int, world_size: int, run: str = "") -> None:
        if not 0 <= rank < world_size:
            raise InputError(f"rank {rank} is not in a world of {world_size}")
        self._folder = Path(folder).absolute()
        self._manifest = _Manifest(
            FORMAT,
            VERSION,
            run=run,
            rank=rank,
            world_size=world_size,
            groups={},
            calls=[],
            finished=False,
        )
        self._names: dict[str, str] = {}
        self._overflowed = False
        # Autograd calls a backward wrapper from a thread of its own.
        self._lock = threading.Lock()
        with writing(self._folder, "wrappers"):
            self._folder.mkdir(parents=True, exist_ok=True)
            # No rank of this run would replace those of an earlier, larger world.
            for file in self._folder.iterdir() if rank == 0 else ():
                if (found := _MANIFEST.fullmatch(file.name)) and int(found[1]) >= world_size:
                    file.unlink(missing_ok=True)
        self._write_manifest()

    def called(self, text: str, groups: Mapping[str, Sequence[int]]) -> None:
        """Call it before the wrapper runs, so that one which hangs is listed.

        `groups` gives the ranks of each group that this rank is in, in the group's order.
        """
        with self._lock:
            manifest = self._manifest
            if len(manifest.calls) == MAX_CALLS:
                self._overflowed = True
                if text not in self._names and not manifest.unlisted:
                    manifest.unlisted = True
                    self._write_manifest()
                return
            if text not in self._names:
                with replacing(self._folder / _file_name(text)) as stream:
                    stream.write(text.encode())
                self._names[text] = _file_name(text)
            manifest.calls.append(self._names[text])
            manifest.groups.update((name, list(members)) for name, members in groups.items())
            manifest.finished = False
            self._write_manifest()

    def finish(self) -> None:
        """Says that the rank makes no further call. Only then is a launch that it lacks a fault."""
        with self._lock:
            self._manifest.finished = not self._overflowed
            self._write_manifest()

    def _write_manifest(self) -> None:
        name = f"rank{self._manifest.rank}.{FORMAT}.json"
        with replacing(self._folder / name) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(self._manifest)) + b"\n")


def read_saved(folder: Path, max_bytes: int) -> WrapperRanks:
    with examining(folder):
        files = sorted(filter(is_manifest, folder.iterdir()))
    manifests = sorted((_read_manifest(file, max_bytes) for file in files), key=lambda m: m.rank)
    first = manifests[0]
    for other in manifests:
        if (other.run, other.world_size) != (first.run, first.world_size):
            raise InputError(
                f"ranks {first.rank} and {other.rank} were saved by different runs; "
                "save each run to an empty folder"
            )
    names = dict.fromkeys(name for manifest in manifests for name in manifest.calls)
    if not names:
        raise InputError("no rank has called a wrapper, so there is nothing to check")
    wrappers = {name: _read_saved_wrapper(folder / name, max_bytes) for name in names}
    lost = (
        f"after its first {len(each.calls):,} calls, rank {each.rank} called code that is not saved"
        for each in manifests
        if each.unlisted
    )
    return WrapperRanks(
        lost=next(lost, ""),
        calls={each.rank: [wrappers[name] for name in each.calls] for each in manifests},
        world_size=first.world_size,
        groups=[each.groups for each in manifests],
        unfinished=frozenset(each.rank for each in manifests if not each.finished),
    )


def _read_manifest(file: Path, max_bytes: int) -> _Manifest:
    with naming_part(file):
        text = as_text(read_bytes(file, max_bytes=max_bytes))
        manifest = decoded_version(text, _Manifest, format=FORMAT, version=VERSION)
        if manifest.rank >= manifest.world_size:
            raise InputError(f"its rank is outside its world of {manifest.world_size:,}")
        if file.name != f"rank{manifest.rank}.{FORMAT}.json":
            raise InputError(f"it is the manifest of rank {manifest.rank}")
        return manifest


def _read_saved_wrapper(file: Path, max_bytes: int) -> Wrapper:
    with naming_part(file):
        text = as_text(read_bytes(file, max_bytes=max_bytes))
        if _file_name(text) != file.name:
            raise InputError("its digest is not the one in its name; it is edited, or cut short")
        return read_wrapper(text, name=str(file))
