"""Reading whole files: gzip, a size limit, and text in any form of Unicode."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at

MAX_BYTES = 2**30
_GZIP = b"\x1f\x8b"
_CHUNK = 2**22


def read_bytes(path: Path, *, max_bytes: int = MAX_BYTES) -> bytes:
    """The file's content, inflated if it is gzip. The caller names the file in errors."""
    with _opened(path) as (stream, zipped):
        size = 0 if zipped else path.stat().st_size
        if size > max_bytes:
            raise _too_large("is", max_bytes)
        if zipped and path.is_file():
            # Measure first, so that a small file that inflates without end costs no memory.
            for _ in _chunks(stream, max_bytes, "inflates to"):
                pass
            stream.seek(0)
        # A plain file comes as one chunk, which `join` need not copy.
        return b"".join(_chunks(stream, max_bytes, "inflates to" if zipped else "is", size))


def read_head(path: Path, size: int = 2**16) -> bytes:
    """The first bytes of the content, to tell what kind of file it is."""
    with _opened(path) as (stream, _):
        return stream.read(size)


def is_gzip(path: Path) -> bool:
    with _opened(path) as (_, zipped):
        return zipped


def as_text(content: bytes, *, errors: str = "strict") -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

    The rule of JSON fits all our formats, since each begins with ASCII.
    """
    try:
        return content.decode(json.detect_encoding(content), errors)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        byte, encoding = error.object[error.start], error.encoding.upper()
        cause = f"byte {byte:#04x} is not valid {encoding}; save the file as UTF-8"
        raise error_at(line, cause) from None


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


def _chunks(
    stream: BufferedIOBase, max_bytes: int, verb: str, expected: int = 0
) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(max(_CHUNK, expected - size)):
        size += len(chunk)
        if size > max_bytes:
            raise _too_large(verb, max_bytes)
        yield chunk


def _too_large(verb: str, max_bytes: int) -> InputError:
    limit = "1 GiB" if max_bytes == MAX_BYTES else f"{max_bytes:,} bytes"
    return InputError(f"the file {verb} more than the limit of {limit}; --max-bytes raises it")
