"""Reading and writing whole files: any encoding, gzip, a size limit, and no half-written output."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.stopping import tidying

MAX_BYTES = 2**30
_GZIP = b"\x1f\x8b"
_CHUNK = 2**22
# UTF-32's marks come first, because the little-endian one begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, *, max_bytes: int = MAX_BYTES) -> bytes:
    """The file's content, inflated if it is gzip. The caller names the file in errors."""
    with _opened(path) as (stream, zipped):
        if not zipped and path.stat().st_size > max_bytes:
            raise _too_large("is", max_bytes)
        if zipped and path.is_file():
            # Measure first, so that a small file that inflates without end costs no memory.
            for _ in _chunks(stream, max_bytes, "inflates to"):
                pass
            stream.seek(0)
        return b"".join(_chunks(stream, max_bytes, "inflates to" if zipped else "is"))


def read_head(path: Path, size: int = 2**16) -> bytes:
    """The first bytes of the content, to tell what kind of file it is."""
    with _opened(path) as (stream, _):
        return stream.read(size)


def as_utf8(content: bytes, *, errors: str = "strict") -> bytes:
    """Text in UTF-8 or UTF-16, with or without a byte order mark, as plain UTF-8."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8-sig")
    # Schedules begin with ASCII, so a zero among the first two bytes means UTF-16 with no mark.
    if encoding == "utf-8-sig" and content[:2].count(0) == 1:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    if encoding == "utf-8-sig" and content.isascii():
        return content
    try:
        return content.decode(encoding, errors).encode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line}: byte {error.object[error.start]:#04x} is not valid "
            f"{error.encoding.upper()}; save the file as UTF-8"
        ) from None


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Puts the file's name in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


@contextmanager
def examining(path: Path) -> Iterator[None]:
    """For a look at a path or below it, which fails if a name is too long or a folder is barred."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{error.filename or path}: cannot read it: {cause}") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BufferedIOBase]:
    """A stream whose content becomes the file at `path` only if the block ends without error."""
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device cannot be renamed over
            with path.open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".schedproof-{os.urandom(6).hex()}.partial")
        with tidying(lambda: partial.unlink(missing_ok=True)):
            with partial.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BufferedIOBase, bool]]:
    try:
        with path.open("rb") as stream:
            zipped = stream.peek(2).startswith(_GZIP)
            yield gzip.GzipFile(fileobj=stream) if zipped else stream, zipped
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip data is cut short or damaged ({error})") from None
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from None


def _chunks(stream: BufferedIOBase, max_bytes: int, verb: str) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        if size > max_bytes:
            raise _too_large(verb, max_bytes)
        yield chunk


def _too_large(verb: str, max_bytes: int) -> InputError:
    limit = "1 GiB" if max_bytes == MAX_BYTES else f"{max_bytes:,} bytes"
    return InputError(f"the file {verb} more than the limit of {limit}; --max-bytes raises it")
