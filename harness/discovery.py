"""Finds the schedules that paths stand for, and loads them. The formats say what is a schedule.

A schedule in a folder is one source, for which the folder or a file that marks it stands.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from schedproof.kinds.formats import FileFormat, FolderFormat, has_suffix
from schedproof.kinds.table import DEFAULT_FORMAT, FORMATS
from schedproof.kinds.wrapper import WrapperFile
from schedproof.misplaced import use_of_file, use_of_folder, use_of_schedule
from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining, naming
from schedproof.specs.io.files import as_text, read_head
from schedproof.specs.text.prose import counted, listed


@dataclass(frozen=True)
class Source:
    path: Path
    against: Path | None = None
    note: str = ""
    #: Those of its two files that were found in a folder.
    unnamed: tuple[Path, ...] = field(default=(), compare=False)

    def refuse_unbidden_streams(self) -> None:
        """A pipe or a device may never answer, so it is read only if the user named it."""
        for path in self.unnamed:
            _refuse_stream(path)


@dataclass
class Found:
    sources: list[Source]
    #: What was left out.
    notes: list[str] = field(default_factory=list)


def load(path: Path, *, max_bytes: int, to_draw: bool = False) -> object:
    with examining(path):
        folder = _folder_for(path)
        held = _formats_in(folder) if folder.is_dir() else []
        for file in _files_read(folder) if held else []:
            _refuse_stream(file)
    with naming(folder):
        if len(held) > 1:
            both = " and ".join(each.contents for each in held[:2])
            raise InputError(f"this folder holds both {both}; give each its own")
        if held:
            return held[0].read(folder, max_bytes)
        if path.is_dir():
            useful = [each for each in _folder_formats() if each.has_timeline or not to_draw]
            wanted = " or ".join(each.contents for each in useful)
            cause = f"a file is needed here, or a folder that holds {wanted}"
            raise InputError("; ".join(filter(None, [cause, use_of_folder(path)])))
        return _reader_of(path, max_bytes).read(path, max_bytes)


def load_rank(path: Path, *, max_bytes: int) -> object:
    """An entry of a list of ranks, which stands for itself and not for its folder."""
    with naming(path):
        for each in _folder_formats():
            if (rank := each.read_rank(path, max_bytes)) is not None:
                return rank
    return load(path, max_bytes=max_bytes)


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
        if whole := _part_of(path):
            if against is not None and not whole.takes_baseline:
                return Found([_paired_folder(path.parent, against, whole)])
            baseline = _folder_for(against) if against else None
            return Found([Source(path.parent, baseline, whole.note_for_file)])
        by_name = against is not None and against.is_dir()
        partner = against / path.name if against and by_name else against
        if only_schedules and path.is_file() and not _is_due(path, partner, max_bytes):
            return Found([])
        return Found([_paired(path, partner) if by_name else Source(path, against)])


def refuse_overwriting(output: Path, paths: Iterable[Path]) -> None:
    """Raises if `output` is a file of one of these schedules."""
    for path in paths:
        with suppress(OSError):  # reading or writing will say why
            if output.is_file() and any(map(output.samefile, _files_read(path))):
                raise InputError(f"{output}: this would overwrite a schedule that is read")


def refuse_running(path: Path, *, max_bytes: int) -> None:
    """Raises if what was given as a script belongs to another command."""
    with examining(path):
        folder = _folder_for(path)
        if folder.is_dir() and (held := _formats_in(folder)):
            use: str | None = use_of_schedule(folder, held[0].contents)
        elif not path.is_file():
            return
        elif path.suffix == ".py":  # it may quote any format, but Inductor's wrappers are Python
            wrapper = WrapperFile().claims(path, _head(path), max_bytes)
            use = use_of_schedule(path, "a wrapper of Inductor's") if wrapper else None
        elif path.suffix and _is_schedule(path, max_bytes):
            use = use_of_file(path) or use_of_schedule(path, "a schedule")
        else:
            use = use_of_file(path)
    if use:
        raise InputError(f"{path}: {use}", file=str(path))


def passed_over(files: int) -> str:
    return f"passed over {counted(files, 'file that is', 'files that are')} no schedule"


def _in_folder(path: Path, against: Path | None, max_bytes: int) -> Found:
    if against is not None and not against.is_dir():
        raise InputError(f"{against}: the baseline of the folder {path} must be a folder too")
    found, others = Found([]), 0
    for entry, whole in _entries(path):
        partner = against / entry.relative_to(path) if against else None
        if whole:
            found.sources.append(_paired_folder(entry, partner, whole))
        elif _is_due(entry, partner, max_bytes):
            source = _paired(entry, partner)
            found.sources.append(replace(source, unnamed=(entry, *source.unnamed)))
        else:
            others += 1
    if not found.sources:
        held = counted(others, "file")
        cause = f"{path}: nothing to check: the folder holds no schedule among its {held}"
        raise InputError("; ".join(filter(None, [cause, use_of_folder(path)])))
    if others:
        found.notes.append(f"{path}: {passed_over(others)}")
    if against and (gone := [str(each) for each in _gone(path, against, max_bytes)]):
        found.notes.append(f"only in the baseline: {listed(gone)}")
    return found


def _gone(path: Path, against: Path, max_bytes: int) -> Iterator[Path]:
    """The baseline's schedules that the subject's folder lacks."""
    for entry, whole in _entries(against):
        namesake = path / entry.relative_to(against)
        if whole:
            if not _holds(namesake, whole):
                yield entry
        elif not namesake.exists() and _is_schedule(entry, max_bytes):
            yield entry


def _entries(top: Path) -> Iterator[tuple[Path, FolderFormat | None]]:
    """What may be a schedule below `top`: a marked folder with its format, or a file with None."""
    for folder, files in _walk(top):
        held = [each for each in _folder_formats() if any(map(each.marks, files))]
        if held:
            yield folder, held[0]  # if there are more, `load` refuses the folder
        for file in files:
            if not any(each.absorbs(file) for each in held):
                yield file, None


def _walk(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Follows links, once each. Hidden folders, such as .git and .venv, are left out."""

    def unreadable(error: OSError) -> None:
        raise error

    seen = set()
    for root, folders, names in os.walk(top, onerror=unreadable, followlinks=True):
        if (real := Path(root).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # macOS leaves a `._name` file of attributes beside each file that it copies.
        yield Path(root), [Path(root, name) for name in sorted(names) if not name.startswith("._")]


def _paired(file: Path, partner: Path | None) -> Source:
    if partner is None:
        return Source(file)
    if partner.is_symlink() or (
        partner.exists() and not partner.is_dir()
    ):  # a dead link is an error
        return Source(file, partner, unnamed=(partner,))
    return Source(file, note=f"checked alone, since there is no baseline {partner}")


def _paired_folder(folder: Path, partner: Path | None, whole: FolderFormat) -> Source:
    if partner is None:
        return Source(folder)
    if not whole.takes_baseline:
        return Source(folder, note=f"checked alone, since {whole.contents} takes no baseline")
    if not _holds(partner, whole):
        return Source(folder, note=f"checked alone, since there is no baseline in {partner}")
    return Source(folder, partner)


def _is_due(file: Path, partner: Path | None, max_bytes: int) -> bool:
    """A file whose namesake in the baseline is a schedule has to be one too."""
    if _is_schedule(file, max_bytes):
        return True
    return partner is not None and partner.is_file() and _is_schedule(partner, max_bytes)


def _is_schedule(file: Path, max_bytes: int) -> bool:
    """True also for a broken one, so that loading it fails the gate."""
    if not file.is_file():
        return _format_named(file) is not None
    try:
        return _format_claiming(file, max_bytes) is not None
    except InputError:
        return True


def _refuse_stream(path: Path) -> None:
    with examining(path):
        if path.exists() and not path.is_file() and not path.is_dir():
            cause = "this is not a regular file, and a pipe or a device is read only if it is named"
            raise InputError(f"{path}: {cause}", file=str(path))


def _reader_of(path: Path, max_bytes: int) -> FileFormat:
    if not path.is_file():  # a pipe is read only once
        return _format_named(path) or DEFAULT_FORMAT
    if known := _format_claiming(path, max_bytes):
        return known
    for each in _folder_formats():
        if cause := each.misnamed(path):
            raise InputError(cause)
    if use := use_of_file(path):
        raise InputError(use)
    if named := _format_named(path):
        return named
    # The plans' reader can say what is wrong with an empty file, or with one that starts as JSON.
    if as_text(read_head(path), errors="replace").lstrip()[:1] in ("", "{"):
        return DEFAULT_FORMAT
    suffixes = sorted({each.suffix for each in _file_formats()})
    raise InputError(
        f"this is no schedule in a format that is read ({', '.join(suffixes)}), "
        "and no file is ever run as a program"
    )


def _format_claiming(file: Path, max_bytes: int) -> FileFormat | None:
    head, faults = _head(file), []
    for each in _file_formats():
        try:
            if each.claims(file, head, max_bytes):
                return each
        except InputError as fault:  # it may be another format's file under a misleading name
            faults.append(fault)
    if faults:
        raise faults[0]
    return None


def _head(file: Path) -> bytes:
    return as_text(read_head(file), errors="replace").encode()


def _format_named(file: Path) -> FileFormat | None:
    return next((each for each in _file_formats() if has_suffix(file, each.suffix)), None)


def _part_of(path: Path) -> FolderFormat | None:
    """The format in which this file stands for its folder, if there is one."""
    if path.is_dir() or not path.exists():
        return None
    wholes = (each for each in _folder_formats() if each.marks(path) and each.absorbs(path))
    return next(wholes, None)


def _folder_for(path: Path) -> Path:
    """The folder that `path` stands for, or else `path` itself."""
    return path.parent if _part_of(path) else path


def _holds(folder: Path, whole: FolderFormat) -> bool:
    return folder.is_dir() and whole in _formats_in(folder)


def _formats_in(folder: Path) -> list[FolderFormat]:
    files = list(folder.iterdir())
    return [each for each in _folder_formats() if any(map(each.marks, files))]


def _files_read(path: Path) -> list[Path]:
    folder = _folder_for(path)
    if not folder.is_dir():
        return [path]
    held = _formats_in(folder)
    return [f for f in folder.iterdir() if any(each.marks(f) or each.absorbs(f) for each in held)]


def _file_formats() -> list[FileFormat]:
    return [each for each in FORMATS if isinstance(each, FileFormat)]


def _folder_formats() -> list[FolderFormat]:
    return [each for each in FORMATS if isinstance(each, FolderFormat)]
