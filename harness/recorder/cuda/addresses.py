"""Addresses of device and pinned memory, through which foreign code could use it unseen.

Most callers of `data_ptr()` only ask whether two tensors are one. An address is a plain integer
that nothing can follow, so the caller's source decides. The user's own code must plainly do no more
than compare or print it. A library is trusted unless that file imports a way to call foreign code.
"""

import ast
import linecache
import sys
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import torch

from schedproof.recorder.blocks import ATTRIBUTE, local
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.placement import is_truthful
from schedproof.recorder.cuda.unmodelled import report_unmodelled
from schedproof.recorder.sites import package_of

_METHODS = ("data_ptr", "const_data_ptr")
_FOREIGN = frozenset({"ctypes", "cffi", "cuda", "cupy", "numba", "pycuda", "warp"})
#: Their own uses of an address have stand-ins. None is for the recorder and the standard library.
_COVERED = (None, "torch", "safetensors")


def install() -> None:
    patch(torch.Tensor, **{name: _watched(getattr(torch.Tensor, name)) for name in _METHODS})
    patch(torch.UntypedStorage, data_ptr=_watched(torch.UntypedStorage.data_ptr))


def _watched(method: Callable[[Any], int]) -> Callable[[Any], int]:
    def address(owner: Any) -> int:
        if not is_truthful() and _may_escape(sys._getframe(1)) and _is_streamed(owner):
            report_unmodelled("memory whose address is handed on (data_ptr)")
        return method(owner)

    address.__name__ = method.__name__
    return address


def _is_streamed(owner: Any) -> bool:
    if isinstance(owner, torch.Tensor):
        with torch._C.DisableTorchFunction():
            plain = local(owner)
            owner = plain.untyped_storage() if torch._C._has_storage(plain) else None
    return bool((block := getattr(owner, ATTRIBUTE, None)) and block.memory)


def _may_escape(caller: FrameType) -> bool:
    if caller.f_code.co_name == "__cuda_array_interface__":
        return True
    if caller.f_globals.get("__name__") == "torch.storage" and caller.f_back:
        return _may_escape(caller.f_back)  # a typed storage passes the call on
    file = caller.f_code.co_filename
    if (package := package_of(file)) in _COVERED:
        return False
    lines = _escaping_lines(file, own=not package)
    return not package if lines is None else caller.f_lineno in lines


@cache
def _escaping_lines(file: str, *, own: bool) -> set[int] | None:
    """None if there is no source to go by."""
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # it has been edited since it was loaded
        return None
    if len(nodes) == 1:
        return None
    if not (own or any(map(_imports_foreign, nodes))):
        return set()
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    loads = [x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]

    def is_harmless(value: ast.AST, names: frozenset[str] = frozenset()) -> bool:
        match parent := parents[value]:
            case ast.Compare() | ast.FormattedValue() | ast.Expr() | ast.BinOp(op=ast.Mod()):
                return True
            case ast.Set() | ast.SetComp():
                return True
            case ast.Subscript(slice=key):
                return key is value
            case ast.Call(ast.Name("print")):
                return True
            case ast.Call(ast.Attribute(attr="add"), [only]) if only is value:
                return True
            case ast.Call(func) if func is value or getattr(func, "id", "") == "hex":
                return isinstance(value, ast.Attribute | ast.Call) and is_harmless(parent, names)
            case ast.BinOp() | ast.Tuple():
                return is_harmless(parent, names)
            case ast.Assign([ast.Name(name)]) if name not in names:
                return all(is_harmless(x, names | {name}) for x in loads if x.id == name)
        return False

    return {
        line
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr in _METHODS and not is_harmless(node)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }


def _imports_foreign(node: ast.AST) -> bool:
    match node:
        case ast.Import(names):
            return any(alias.name.partition(".")[0] in _FOREIGN for alias in names)
        case ast.ImportFrom(str(module), level=0):
            return module.partition(".")[0] in _FOREIGN
    return False
