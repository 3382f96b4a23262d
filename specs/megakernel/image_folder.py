"""A folder of images, one for each rank. An image has no magic number, so its name must tell."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining, naming, writing
from schedproof.specs.io.files import MAX_BYTES, read_bytes
from schedproof.specs.io.staging import staged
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
    with writing(folder, "the images"):
        old = images_in(folder)
        for path in old:
            if path.is_dir():
                raise InputError(f"{path}: a folder has the name of an image")
        with staged(folder, leaving=old, make_folder=True) as staging:
            names = set()
            for rank, config in enumerate(configs):
                names.add(image_name(rank))
                with staging.file(image_name(rank)) as stream:
                    stream.write(encode_image(config))
            yield [path for path in old if path.name not in names]
