"""What a generated kernel does to each of its tensors, from its signature."""

import ast
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.region import Region
from schedproof.specs.wrapper.values import tensors_in

_SIGNATURE = re.compile(r"^def (\w+)\(([^()]*)\):", re.MULTILINE)
_MUTATED = re.compile(r"'mutated_arg_names': \[([^\[\]]*)\]")


class PointerUse(Enum):
    READS_PART = auto()
    WRITES_PART = auto()
    WRITES_ALL = auto()
    #: It reads or writes some of it.
    EITHER = auto()


class KernelValue(NamedTuple):
    name: str
    #: For its first arguments. Any further one is `EITHER`.
    uses: Sequence[PointerUse]
    on_host: bool

    def accesses(self, label: str, args: Sequence[object]) -> Iterator[Access]:
        """A kernel gets only pointers, so it may touch any byte from a view's first to its last."""
        for position, argument in enumerate(args):
            use = self.uses[position] if position < len(self.uses) else PointerUse.EITHER
            for place in (p for tensor in tensors_in(argument) for p in tensor.places()):
                if use is PointerUse.WRITES_ALL:
                    yield Access(place, Mode.WRITE)
                    continue
                start, stop = place.region.start, place.region.stop
                part = place.part(label, f"which bytes of {place.buffer} {label} touches")
                part = part._replace(region=Region(start, stop - start))
                yield Access(part, Mode.WRITE if use is PointerUse.WRITES_PART else Mode.READ)
                if use is PointerUse.EITHER:
                    cause = (
                        f"whether {label} writes {place.buffer}, which its signature leaves open"
                    )
                    yield Access(part.or_nothing(cause), Mode.WRITE)


def kernel_of(name: str, compiler: str, args: Sequence[ast.expr]) -> KernelValue | None:
    """For `name = async_compile.compiler(*args)`."""
    match compiler, args:
        case "cpp_pybinding", [ast.List(elts=types), *_]:
            return KernelValue(name, [_of_cpp(each) for each in types], on_host=True)
        case "triton", [ast.Constant(value=str(inner)), ast.Constant(value=str(source)), *_]:
            return KernelValue(name, _of_triton(inner, source), on_host=False)
    return None


def _of_cpp(ctype: ast.expr) -> PointerUse:
    match ctype:
        case ast.Constant(value=str(text)):
            return PointerUse.READS_PART if text.startswith("const ") else PointerUse.WRITES_PART
    return PointerUse.EITHER


def _of_triton(name: str, source: str) -> list[PointerUse]:
    """The names of parameters mean something only if Inductor chose them."""
    signature = dict(_SIGNATURE.findall(source)).get(name)
    listed = _MUTATED.search(source)
    if signature is None or listed is None or "user_autotune" in source:
        return []
    mutated = set(re.findall(r"\w+", listed[1]))
    uses = []
    for parameter in (each.partition(":")[0].strip() for each in signature.split(",")):
        if parameter in mutated or parameter.startswith("in_out_ptr"):
            uses.append(PointerUse.WRITES_PART)
        elif parameter.startswith("in_ptr"):
            uses.append(PointerUse.READS_PART)
        else:
            whole = parameter.startswith("out_ptr")
            uses.append(PointerUse.WRITES_ALL if whole else PointerUse.EITHER)
    return uses
