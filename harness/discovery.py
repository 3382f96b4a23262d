"""Finds the schedules that paths stand for, and loads them.

Formats are known by their content. Images are known by their name, and those of a folder are one
schedule, for which the folder or any one of them stands. So is a generated bundle.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import METADATA, is_bundle, read_bundle
from schedproof.specs.io.files import as_utf8, examining, naming, read_bytes, read_head
from schedproof.specs.lazy import on_use
from schedproof.specs.megakernel.image import decode_image
from schedproof.specs.megakernel.image_folder import ImageFolder, image_name, images_in, is_image
from schedproof.specs.plan import file as plan_file
from schedproof.specs.text.prose import counted, listed

_PLAN_OPENING = re.compile(rb'\s*\{\s*"format"\s*:\s*"%b"' % plan_file.FORMAT.encode())


@dataclass(frozen=True, kw_only=True)
class Format:
    #: A file of this name that no format claims goes to this reader, which says what is wrong.
    suffix: str
    #: Whether a file is meant as such a schedule, from its path and the start of its text.
    #: It raises for a file that ought to be one and is too broken to tell.
    claims: Callable[[Path, bytes, int], bool]
    #: From the path and the size limit to an object of one of the kinds.
    read: Callable[[Path, int], object]


def _claims_plan(path: Path, head: bytes, max_bytes: int) -> bool:
    named = _has_suffix(path, ".json")
    if not named and not head.lstrip().startswith(b"{"):
        return False
    if _PLAN_OPENING.match(head):
        return True
    try:
        return plan_file.declares_plan(read_bytes(path, max_bytes=max_bytes))
    except InputError:
        if named or plan_file.FORMAT.encode() in head:
            raise
        return False


def _read_plan(path: Path, max_bytes: int) -> object:
    return plan_file.decode_plan(read_bytes(path, max_bytes=max_bytes))


def _claims_program(path: Path, head: bytes, max_bytes: int) -> bool:
    if _has_suffix(path, ".pt2"):
        return True
    return head.startswith(b"PK") and on_use("specs.fx.pt2", "holds_program")(path)


def _read_program(path: Path, max_bytes: int) -> object:
    from schedproof.specs.fx.pt2 import read_archive

    archive = read_archive(path, max_bytes=max_bytes)
    try:
        from schedproof.specs.fx.exported import exported_graph
    except ImportError as error:
        raise InputError(f"reading it needs the extra schedproof[torch] ({error})") from None
    return exported_graph(archive)


def _claims_pipeline(path: Path, head: bytes, max_bytes: int) -> bool:
    from schedproof.specs.pipeline.csv_file import looks_like_pipeline

    if _has_suffix(path, ".csv") and not head.strip(b" \t\r\n,;"):
        raise InputError("the file is empty")
    return looks_like_pipeline(path, head)


_PLAN = Format(suffix=".json", claims=_claims_plan, read=_read_plan)
FORMATS = (
    Format(suffix=".pt2", claims=_claims_program, read=_read_program),
    _PLAN,
    Format(
        suffix=".xml",
        claims=on_use("specs.msccl.xml_file", "looks_like_algorithm"),
        read=on_use("specs.msccl.xml_file", "read_algorithm"),
    ),
    Format(
        suffix=".csv",
        claims=_claims_pipeline,
        read=on_use("specs.pipeline.csv_file", "read_pipeline"),
    ),
)


@dataclass(frozen=True)
class Source:
    path: Path
    against: Path | None = None
    note: str = ""


@dataclass
class Found:
    sources: list[Source]
    #: What was left out.
    notes: list[str] = field(default_factory=list)


def load(path: Path, *, max_bytes: int) -> object:
    with examining(path):
        bundle, folder = is_bundle(path), _image_folder(path)
    with naming(folder or path):
        if bundle and folder:
            raise InputError("this folder holds both a bundle and rank images; give each its own")
        if bundle:
            return read_bundle(path, max_bytes=max_bytes)
        if folder:
            return ImageFolder.at(folder, max_bytes=max_bytes)
        if path.is_dir():
            raise InputError("this folder holds no rank images, and they or a file are needed here")
        known = _format_of(path, max_bytes) if path.is_file() else None  # a pipe is read only once
        if not known and path.is_file() and _has_suffix(path, ".bin"):
            raise InputError(f"an image is known by its name, which must be {image_name('<r>')}")
        return (known or _format_named(path) or _PLAN).read(path, max_bytes)


def load_rank(path: Path, *, max_bytes: int) -> object:
    """An entry of a list of ranks. Its place gives an image's rank, so any .bin name will do."""
    if not _has_suffix(path, ".bin"):
        return load(path, max_bytes=max_bytes)
    with naming(path):
        return decode_image(read_bytes(path, max_bytes=max_bytes))


def find(
    path: Path, against: Path | None, *, max_bytes: int, only_schedules: bool = False
) -> Found:
    """A file is one source. A folder gives its schedules, each with its namesake in `against`.

    There is at least one source, unless `only_schedules` lets a file that is none be passed over.
    """
    with examining(path):
        if against is not None and not against.exists():
            raise InputError(f"{against}: the baseline does not exist")
        if path.is_dir():
            return _in_folder(path, against, max_bytes)
        if path.name == METADATA and path.is_file():
            return Found([_bundle(path.parent, against)])
        if folder := _image_folder(path):
            note = "an image is checked together with the others in its folder"
            return Found([Source(folder, against and (_image_folder(against) or against), note)])
        by_name = against is not None and against.is_dir()
        partner = against / path.name if against and by_name else against
        if only_schedules and path.is_file() and not _is_due(path, partner, max_bytes):
            return Found([])
        return Found([_paired(path, partner) if by_name else Source(path, against)])


def refuse_overwriting(output: Path, paths: Iterable[Path]) -> None:
    """Raises if `output` is a file of one of these schedules."""
    for path in paths:
        with suppress(OSError):  # reading or writing will say why
            for file in images_in(_image_folder(path) or path) or [path]:
                if output.is_file() and output.samefile(file):
                    raise InputError(f"{output}: this would overwrite a schedule that is read")


def _in_folder(path: Path, against: Path | None, max_bytes: int) -> Found:
    if against is not None and not against.is_dir():
        raise InputError(f"{against}: the baseline of the folder {path} must be a folder too")
    found, image_folders, others = Found([]), set(), 0
    for file in _files(path):
        partner = against / file.relative_to(path) if against else None
        if is_image(file):
            if file.parent not in image_folders:
                image_folders.add(file.parent)
                found.sources.append(_paired_images(file.parent, partner and partner.parent))
        elif file.name == METADATA:
            found.sources.append(_bundle(file.parent, against))
        elif file.suffix in (".py", ".diff") and is_bundle(file.parent):
            continue
        elif _is_due(file, partner, max_bytes):
            found.sources.append(_paired(file, partner))
        else:
            others += 1
    if not found.sources:
        held = counted(others, "file")
        raise InputError(f"{path}: nothing to check: the folder holds no schedule among its {held}")
    if others:
        found.notes.append(f"{path}: {passed_over(others)}")
    if against and (gone := dict.fromkeys(_gone(path, against, image_folders, max_bytes))):
        found.notes.append(f"only in the baseline: {listed([*map(str, gone)])}")
    return found


def passed_over(files: int) -> str:
    return f"passed over {counted(files, 'file that is', 'files that are')} no schedule"


def _gone(path: Path, against: Path, image_folders: set[Path], max_bytes: int) -> Iterator[Path]:
    """The baseline's schedules that the subject's folder lacks."""
    for file in _files(against):
        namesake = path / file.relative_to(against)
        if is_image(file):
            if namesake.parent not in image_folders:
                yield file.parent
        elif not namesake.exists() and _is_schedule(file, max_bytes):
            yield file


def _image_folder(path: Path) -> Path | None:
    """The folder whose images `path` stands for, if it does."""
    if path.is_dir():
        return path if images_in(path) else None
    return path.parent if is_image(path) and path.exists() else None


def _paired_images(folder: Path, partner: Path | None) -> Source:
    if partner is None or images_in(partner):
        return Source(folder, partner)
    return Source(folder, note=f"checked alone, since there are no baseline images in {partner}")


def _bundle(folder: Path, against: Path | None) -> Source:
    return Source(folder, note="checked alone, since a bundle takes no baseline" if against else "")


def _is_due(file: Path, partner: Path | None, max_bytes: int) -> bool:
    """A file whose namesake in the baseline is a schedule has to be one too."""
    if _is_schedule(file, max_bytes):
        return True
    return partner is not None and partner.is_file() and _is_schedule(partner, max_bytes)


def _paired(file: Path, partner: Path | None) -> Source:
    if partner is None or partner.is_file() or partner.is_symlink():  # a dead link is an error
        return Source(file, partner)
    return Source(file, note=f"checked alone, since there is no baseline {partner}")


def _files(folder: Path) -> Iterator[Path]:
    """Follows links, once each. Hidden folders, such as .git and .venv, are left out."""

    def unreadable(error: OSError) -> None:
        raise error

    seen = set()
    for root, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := Path(root).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # macOS leaves a `._name` file of attributes beside each file that it copies.
        yield from (Path(root, name) for name in sorted(names) if not name.startswith("._"))


def _is_schedule(file: Path, max_bytes: int) -> bool:
    """True also for a broken one, so that loading it fails the gate."""
    if file.name == METADATA:
        return True
    if not file.is_file():
        return _format_named(file) is not None
    try:
        return _format_of(file, max_bytes) is not None
    except InputError:
        return True


def _format_of(path: Path, max_bytes: int) -> Format | None:
    head = as_utf8(read_head(path), errors="replace")
    faults = []
    for each in FORMATS:
        try:
            if each.claims(path, head, max_bytes):
                return each
        except InputError as fault:  # it may be another format's file under a misleading name
            faults.append(fault)
    if faults:
        raise faults[0]
    return None


def _format_named(path: Path) -> Format | None:
    return next((each for each in FORMATS if _has_suffix(path, each.suffix)), None)


def _has_suffix(path: Path, suffix: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffix)
