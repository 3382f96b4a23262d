"""A folder of images, one for each rank. An image has no magic number, so its name must tell."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.files import MAX_BYTES, examining, naming, read_bytes
from schedproof.specs.io.stopping import tidying, uninterrupted
from schedproof.specs.megakernel.config import RuntimeConfigC
from schedproof.specs.megakernel.image import decode_image, encode_image

_NAME = re.compile(r"runtime_config_input_rank_([0-9]+)\.bin(\.gz)?", re.IGNORECASE)


def image_name(rank: int | str) -> str:
    return f"runtime_config_input_rank_{rank}.bin"


def is_image(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def images_in(folder: Path) -> list[Path]:
    with examining(folder):
        return sorted(filter(is_image, folder.iterdir())) if folder.is_dir() else []


@dataclass(frozen=True)
class ImageFolder:
    """The ranks' configs, read one at a time, since their task tables may take gigabytes."""

    files: tuple[Path, ...]
    max_bytes: int

    @classmethod
    def at(cls, folder: Path, *, max_bytes: int = MAX_BYTES) -> "ImageFolder":
        files: dict[int, Path] = {}
        for file in images_in(folder):
            rank = int(_NAME.findall(file.name)[0][0])
            if files.setdefault(rank, file) != file:
                raise InputError(f"rank {rank} has two images, {files[rank].name} and {file.name}")
        for rank in range(len(files) or 1):
            if rank not in files:
                raise InputError(f"rank {rank} is missing: there is no {image_name(rank)}")
        return cls(tuple(files[rank] for rank in range(len(files))), max_bytes)

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[RuntimeConfigC]:
        for file in self.files:
            with examining(file), naming(file.name):
                if file.exists() and not file.is_file():  # a pipe would block for ever
                    raise InputError("this is not a regular file")
                config = decode_image(read_bytes(file, max_bytes=self.max_bytes))
            yield config


@contextmanager
def replacing_images(folder: Path, configs: Iterable[RuntimeConfigC]) -> Iterator[list[Path]]:
    """If the block ends without error, these become the folder's only images. Otherwise nothing
    changes. Gives the earlier images that go without a successor of the same name."""
    # Hidden, so that `verify` never takes what a killed run leaves for a schedule.
    work = folder / f".schedproof-{os.urandom(6).hex()}.partial"
    try:
        missing = [path for path in (folder, *folder.parents) if not path.exists()]
        with tidying(lambda: _remove(work, missing)):
            work.mkdir(parents=True)
            old = images_in(folder)
            for path in filter(Path.is_dir, old):
                raise InputError(f"{path}: a folder has the name of an image")
            names = []
            for rank, config in enumerate(configs):
                names.append(image_name(rank))
                with (work / names[-1]).open("wb") as stream:
                    stream.write(encode_image(config))
                    stream.flush()
                    os.fsync(stream.fileno())
            yield [path for path in old if path.name not in names]
            # Old images all leave first, so a kill in between leaves a missing rank, not a mix.
            moves = [(path, work / f"old-{path.name}") for path in old]
            with uninterrupted(), ExitStack() as undo:
                for source, target in moves + [(work / name, folder / name) for name in names]:
                    source.rename(target)
                    undo.callback(target.rename, source)
                undo.pop_all()
    except OSError as error:
        raise InputError(f"{folder}: cannot write the images: {error.strerror or error}") from None


def _remove(work: Path, made: list[Path]) -> None:
    """Of the folders that were made, only those that are still empty go."""
    shutil.rmtree(work, ignore_errors=True)
    for folder in made:
        with suppress(OSError):
            folder.rmdir()
