"""How schedules are stored. A format reads an object of one of the kinds.

Its errors give the place and the cause. `discovery` puts the path in front.
"""

from abc import ABC, abstractmethod
from pathlib import Path


class FileFormat(ABC):
    """A schedule in one file, which is known by its content."""

    #: A file of this name that no format claims goes to `read`, which says what is wrong with it.
    suffix: str

    @abstractmethod
    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        """Whether a file is meant as such a schedule. `head` is the start of its text, in UTF-8.

        Raises `InputError` for a file that ought to be one and is too broken to tell.
        """

    @abstractmethod
    def read(self, path: Path, max_bytes: int) -> object: ...


class FolderFormat(ABC):
    """A schedule in several files of one folder. Its result is named after the folder."""

    #: Follows "this folder holds" in messages.
    contents: str
    takes_baseline: bool = True
    has_timeline: bool = True
    #: For the report, when someone names one of the files and gets the folder's result.
    note_for_file: str = ""

    @abstractmethod
    def marks(self, file: Path) -> bool:
        """Whether this file, broken or not, makes its folder such a schedule."""

    def absorbs(self, file: Path) -> bool:
        """Whether this file of a marked folder gets no result of its own."""
        return self.marks(file)

    @abstractmethod
    def read(self, folder: Path, max_bytes: int) -> object: ...

    def read_rank(self, file: Path, max_bytes: int) -> object | None:
        """One rank, if this is such a file. Its place in a caller's list says which rank."""
        return None

    def misnamed(self, file: Path) -> str | None:
        """For a file that no format claims: what is wrong, if it seems meant for such a folder."""
        return None


def has_suffix(path: Path, suffix: str) -> bool:
    """In any case, and gzipped or not."""
    return path.name.lower().removesuffix(".gz").endswith(suffix)
