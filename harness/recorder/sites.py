"""Where the program stands: the user's own line, and the library frames below it."""

import os
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

from msgspec.structs import replace
from torch._C import _current_graph_task_id

from schedproof.recorder.trace import fresh_number, trace
from schedproof.specs.recording.events import CallSite, Frame
from schedproof.specs.text.prose import encodable

_OURS = str(Path(__file__).parent)
_STANDARD = sysconfig.get_path("stdlib")
#: Files that only pass a call on.
_PLUMBING = (
    "/torch/_compile.py",
    "/torch/_ops.py",
    "/torch/autograd/graph.py",
    "/torch/distributed/c10d_logger.py",
    "/torch/overrides.py",
    "/torch/utils/_contextlib.py",
    "/torch/utils/_device.py",
    "/nvtx.py",
    "/typing_extensions.py",
)
#: They stand between a compiled function's caller and its code.
_COMPILERS = re.compile(r"/torch/_(functorch/_?aot_autograd|inductor/|dynamo/)")
_MODULE_CALLS = ("Module._wrapped_call_impl", "Module._call_impl")
#: Of a deep stack, a site keeps this many frames at each end, and those that leave a package.
_ENDS = 6

#: By the `id` of a code object, since its hash is worked out anew each time.
_packages: dict[int, str | None] = {}
#: Holding the code keeps its `id` from passing to another.
_codes: list[CodeType] = []
_sites: dict[tuple[int, ...], int] = {}


@cache
def package_of(file: str) -> str | None:
    """Empty for the user's own code, and None for frames that say nothing to a reader."""
    if file.startswith((_OURS, "<")) or file.endswith(_PLUMBING) or _COMPILERS.search(file):
        return None
    path = Path(file).absolute()
    if (cache := os.environ.get("TORCHINDUCTOR_CACHE_DIR")) and path.parent.parent == Path(cache):
        return "Inductor's code"
    for index, part in enumerate(path.parts[:-1]):
        if part in ("site-packages", "dist-packages"):
            return path.parts[index + 1].removesuffix(".py")
    if file.startswith(_STANDARD):
        return None
    if any(path.is_relative_to(Path(home).absolute()) for home in (".", *sys.path[:1])):
        return ""
    # A package that lies elsewhere is a library, installed as editable or put on the path.
    package = ""
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        package = folder.name
    return package


def site() -> int:
    """The number of the caller's place. Its first use puts it in the trace."""
    places: list[int] = [_current_graph_task_id() != -1]
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = id(frame.f_code)
        try:
            package = _packages[code]
        except KeyError:
            package = _classify(frame.f_code)
        if package is not None:
            places += code, frame.f_lasti
            if not package:
                break
        frame = frame.f_back
    key = tuple(places)
    number = _sites.get(key)
    if number is None:
        number = fresh_number()
        trace.add(CallSite(number, _frames(sys._getframe(1)), bool(places[0])))
        _sites[key] = number
    return number


def _classify(code: CodeType) -> str | None:
    _codes.append(code)
    passes_on = code.co_qualname.startswith(_MODULE_CALLS)
    package = _packages[id(code)] = None if passes_on else package_of(code.co_filename)
    return package


def _frames(frame: FrameType | None) -> tuple[Frame, ...]:
    frames: list[Frame] = []
    while frame is not None and (not frames or frames[-1].package):
        code = frame.f_code
        if (package := _packages[id(code)]) is not None:
            file = encodable(code.co_filename)
            frames.append(Frame(file, frame.f_lineno or 0, code.co_name, encodable(package)))
        frame = frame.f_back
    if frames and (outermost := frames[-1].package) not in ("", "torch"):
        # The program is itself an installed package, as with `-m`. Its lines are the user's.
        own = next(index for index, found in enumerate(frames) if found.package == outermost)
        frames[own:] = [replace(frames[own], package="")]
    return tuple(
        found
        for index, found in enumerate(frames)
        if not _ENDS <= index < len(frames) - _ENDS or found.package != frames[index - 1].package
    )
