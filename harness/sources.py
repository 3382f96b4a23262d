"""Finds the schedules that paths stand for, and loads them.

Formats are known by their content. Images are known by their name, and those of a folder are one
schedule, for which the folder or any one of them stands. So is a generated bundle.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from schedproof.specs import plan_file, pt2
from schedproof.specs.errors import InputError
from schedproof.specs.files import as_utf8, naming, read_bytes, read_head
from schedproof.specs.inline.bundle import METADATA, is_bundle, read_bundle
from schedproof.specs.megakernel.image import decode_image
from schedproof.specs.megakernel.image_folder import ImageFolder, image_name, images_in, is_image
from schedproof.specs.msccl.xml_file import looks_like_algorithm, read_algorithm
from schedproof.specs.pipeline.csv_file import looks_like_pipeline, read_pipeline


@dataclass(frozen=True, kw_only=True)
class Format:
    #: Whether a file is meant as such a schedule, from its path and the start of its text.
    #: It raises for a file that ought to be one and is too broken to tell.
    claims: Callable[[Path, bytes, int], bool]
    #: From the path and the size limit to an object of one of the kinds.
    read: Callable[[Path, int], object]


def _claims_plan(path: Path, head: bytes, max_bytes: int) -> bool:
    named = _has_suffix(path, ".json")
    if not named and not head.lstrip().startswith(b"{"):
        return False
    if b'"format": "schedproof-plan"' in head[:64]:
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
    try:
        return head.startswith(b"PK") and pt2.holds_program(path)
    except InputError:
        return False


def _read_program(path: Path, max_bytes: int) -> object:
    archive = pt2.read_archive(path, max_bytes=max_bytes)
    try:
        from schedproof.specs.fx.exported import exported_graph
    except ImportError as error:
        raise InputError(f"reading it needs the extra schedproof[torch] ({error})") from None
    return exported_graph(archive)


def _claims_pipeline(path: Path, head: bytes, max_bytes: int) -> bool:
    if _has_suffix(path, ".csv") and not head.strip(b" \t\r\n,;"):
        raise InputError("the file is empty")
    return looks_like_pipeline(path, head)


_PLAN = Format(claims=_claims_plan, read=_read_plan)
FORMATS = (
    Format(claims=_claims_program, read=_read_program),
    _PLAN,
    Format(claims=looks_like_algorithm, read=read_algorithm),
    Format(claims=_claims_pipeline, read=read_pipeline),
)


@dataclass(frozen=True)
class Source:
    path: Path
    against: Path | None = None
    note: str = ""


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    #: Files in a folder that are no schedule.
    passed_over: int = 0
    #: Schedules in the baseline's folder that the subject's folder lacks.
    only_in_baseline: list[Path] = field(default_factory=list)


def load(path: Path, *, max_bytes: int) -> object:
    if is_bundle(path):
        with naming(path):
            return read_bundle(path, max_bytes=max_bytes)
    folder = _image_folder(path)
    with naming(folder or path):
        if folder:
            return ImageFolder.at(folder, max_bytes=max_bytes)
        if path.is_dir():
            raise InputError("this folder holds no rank images, and they or a file are needed here")
        # A pipe can be read only once. A file that is no schedule goes to a reader that says why.
        known = _format_of(path, max_bytes) if path.is_file() else None
        if not known and path.is_file() and _has_suffix(path, ".bin"):
            raise InputError(f"an image is known by its name, which must be {image_name('<r>')}")
        for suffix, read in ((".csv", read_pipeline), (".xml", read_algorithm)):
            if not known and _has_suffix(path, suffix):
                return read(path, max_bytes)
        return (known or _PLAN).read(path, max_bytes)


def load_rank(path: Path, *, max_bytes: int) -> object:
    """An entry of a list of ranks. Its place gives an image's rank, so any .bin name will do."""
    if not _has_suffix(path, ".bin"):
        return load(path, max_bytes=max_bytes)
    with naming(path):
        return decode_image(read_bytes(path, max_bytes=max_bytes))


def find(path: Path, against: Path | None, *, max_bytes: int) -> Found:
    """A file is one source. A folder gives its schedules, each with its namesake in `against`."""
    if against is not None and not against.exists():
        raise InputError(f"{against}: the baseline does not exist")
    if path.name == METADATA and path.is_file():
        return Found([Source(path.parent)])
    if not path.is_dir() and (folder := _image_folder(path)):
        note = "an image is checked together with the others in its folder"
        return Found([Source(folder, against and (_image_folder(against) or against), note)])
    if not path.is_dir():
        if against is not None and against.is_dir():
            return Found([_paired(path, against / path.name)])
        return Found([Source(path, against)])
    if against is not None and not against.is_dir():
        raise InputError(f"{against}: the baseline of the folder {path} must be a folder too")
    found, folders = Found(), set()
    for file in _files(path):
        partner = against / file.relative_to(path) if against else None
        if is_image(file):
            if file.parent not in folders:
                folders.add(file.parent)
                found.sources.append(_paired_images(file.parent, partner and partner.parent))
        elif file.name == METADATA:
            found.sources.append(Source(file.parent))
        elif file.suffix in (".py", ".diff") and is_bundle(file.parent):
            continue
        elif is_schedule(file, max_bytes) or (partner and _is_former(partner, max_bytes)):
            found.sources.append(_paired(file, partner))
        else:
            found.passed_over += 1
    for file in _files(against) if against else ():
        if against and is_image(file):
            if (folder := path / file.parent.relative_to(against)) not in folders:
                folders.add(folder)
                found.only_in_baseline.append(file.parent)
        elif against and not (path / file.relative_to(against)).exists():
            found.only_in_baseline += [file] * is_schedule(file, max_bytes)
    return found


def _image_folder(path: Path) -> Path | None:
    """The folder whose images `path` stands for, if it does."""
    if path.is_dir():
        return path if images_in(path) else None
    return path.parent if is_image(path) and path.exists() else None


def _paired_images(folder: Path, partner: Path | None) -> Source:
    if partner is None or images_in(partner):
        return Source(folder, partner)
    return Source(folder, note=f"checked alone, since there are no baseline images in {partner}")


def _is_former(partner: Path, max_bytes: int) -> bool:
    """A file whose namesake in the baseline is a schedule has to be one too."""
    return partner.is_file() and is_schedule(partner, max_bytes)


def _paired(file: Path, partner: Path | None) -> Source:
    if partner is None or partner.is_file():
        return Source(file, partner)
    return Source(file, note=f"checked alone, since there is no baseline {partner}")


def _files(folder: Path) -> Iterator[Path]:
    """Follows links, once each. Hidden folders, such as .git and .venv, are left out."""

    def unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot read it: {error.strerror}")

    seen = set()
    for root, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := Path(root).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # macOS leaves a `._name` file of attributes beside each file that it copies.
        yield from (Path(root, name) for name in sorted(names) if not name.startswith("._"))


def is_schedule(file: Path, max_bytes: int) -> bool:
    """True also for a broken one, so that loading it fails the gate."""
    if file.name == METADATA:
        return True
    if not file.is_file():
        return _has_suffix(file, ".json", ".xml", ".csv", ".pt2")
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


def _has_suffix(path: Path, *suffixes: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)
