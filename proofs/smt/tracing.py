"""Runs an index function on symbolic integers, so that the result speaks for its runs on ints.

That holds only if the function cannot tell the two apart. Symbolic integers refuse whatever needs
a concrete value, but they never hear of `type(i)`, `i is n`, a caught exception or a counter kept
between calls. So a copy of the function runs: the same code, refused if it has such instructions,
with read-only surroundings in which it can call only Python functions (copied in turn) and the
built-ins of `_STAND_INS`. This guards against mistakes. It is no sandbox.
"""

import builtins
import dis
import inspect
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType
from typing import Any, NoReturn

import numpy as np

from schedproof.proofs.smt import symbolic
from schedproof.proofs.smt.symbolic import Bool, Int, all_of, any_of, as_int, choice
from schedproof.specs.errors import InputError
from schedproof.specs.numbers.integers import where

_REFUSED_INSTRUCTIONS = {
    "IS_OP": "`is`",
    "MATCH_CLASS": "a class pattern",
    "PUSH_EXC_INFO": "`try` or `with`",
    "IMPORT_NAME": "an import inside the function",
    "STORE_GLOBAL": "a change to a global",
    "DELETE_GLOBAL": "a change to a global",
    "STORE_ATTR": "a change to an attribute",
}


@dataclass(frozen=True, eq=False)
class Traced:
    value: Any
    #: True where the call divides by zero nowhere.
    defined: Bool


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Traced:
    """Raises `InputError` if the function does something that symbolic integers cannot follow."""
    with symbolic.recorded_divisors() as divisors:
        try:
            value = _Copier().copy(function)(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"cannot follow it: {type(error).__name__}: {error}") from error
    return Traced(value, all_of(divisor != 0 for divisor in divisors))


def _extreme(better: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*values: Any) -> Any:
        candidates = values[0] if len(values) == 1 else values
        return reduce(lambda a, b: _pick(better(b, a), b, a), candidates)

    return extreme


def _pick(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if not isinstance(condition, Bool):
        return chosen if condition else otherwise
    picked = choice(condition, chosen, otherwise)
    # On ints the result is one of the two objects itself, and so may be an array with other names.
    may_be_array = isinstance(chosen, _Array) or isinstance(otherwise, _Array)
    return _Array(picked.terms) if may_be_array else picked


class _Array(Int):
    """On ints, numpy.where gives an array, where `+=` would change every name for it."""

    def _refuse(self, other: Any) -> NoReturn:
        raise InputError("cannot follow an update in place of where's result: write x = x + ...")

    __iadd__ = __isub__ = __imul__ = __ifloordiv__ = __imod__ = __ipow__ = _refuse
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _refuse


def _array_where(condition: Any, chosen: Any, otherwise: Any) -> Int:
    return _Array(choice(condition, chosen, otherwise).terms)


def _scalar(value: Any) -> Any:
    """For a call that makes a new number of an array."""
    return Int(value.terms) if isinstance(value, _Array) else value


def _eager(join: Callable[[Any], Bool]) -> Callable[[Any], Bool]:
    def eager(conditions: Any) -> Bool:
        if not isinstance(conditions, list | tuple):  # on ints it might stop before a division
            raise InputError("cannot follow all() or any() over a generator: pass a list")
        return join(conditions)

    return eager


def _int(value: Any) -> Any:
    return _scalar(as_int(value)) if isinstance(value, Int | Bool) else int(value)


_min, _max = _extreme(operator.lt), _extreme(operator.gt)
_SAFE = (abs, divmod, enumerate, len, list, pow, range, reversed, sum, tuple, zip, math.prod)
_STAND_INS: dict[int, Any] = {
    id(original): stand_in
    for original, stand_in in [
        *zip(_SAFE, _SAFE, strict=True),
        (min, _min),
        (max, _max),
        (int, _int),
        (all, _eager(all_of)),
        (any, _eager(any_of)),
        (where, _array_where),
        (np.where, _array_where),
        (np.minimum, lambda a, b: _scalar(_min(a, b))),
        (np.maximum, lambda a, b: _scalar(_max(a, b))),
        (np.abs, abs),
        (np.divmod, divmod),
    ]
}


class _Copier:
    def __init__(self) -> None:
        self._functions: dict[FunctionType, FunctionType] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in _STAND_INS:
            return _STAND_INS[id(value)]
        kind = type(value)
        if value is None or kind in (int, bool, float, str, range):
            return value
        if isinstance(value, np.signedinteger):
            return int(value)
        if kind is tuple:
            return tuple(map(self.copy, value))
        if kind is list:
            return _ReadOnlyList(map(self.copy, value))
        if kind is dict:
            return MappingProxyType({key: self.copy(item) for key, item in value.items()})
        if kind is partial:
            keywords = self.copy(value.keywords)
            return partial(self.copy(value.func), *self.copy(value.args), **keywords)
        if kind is MethodType:
            return partial(self.copy(value.__func__), self.copy(value.__self__))
        if kind is FunctionType:
            return self._functions.get(value) or self._function(value)
        return _view(value, self)

    def _function(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        scope: dict[str, Any] = {"__builtins__": {}}
        cells = tuple(CellType() for _ in code.co_freevars)
        # Known before its surroundings are copied, since it may be among them.
        twin = self._functions[function] = FunctionType(code, scope, closure=cells)
        visible = vars(builtins) | function.__globals__
        for name in _vetted_globals(code, frozenset(code.co_freevars)):
            if name in visible and name not in scope:
                scope[name] = self.copy(visible[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.copy(original.cell_contents)
        twin.__defaults__ = self.copy(function.__defaults__)
        twin.__kwdefaults__ = dict(self.copy(function.__kwdefaults__ or {}))
        return twin


def _vetted_globals(code: CodeType, outer: frozenset[str]) -> Iterator[str]:
    """The globals that `code` reads. `outer` names the variables that outlive a call."""
    after_none = False
    for step in dis.get_instructions(code):
        refused = _REFUSED_INSTRUCTIONS.get(step.opname)
        if step.opname == "IS_OP" and after_none and not step.is_jump_target:
            refused = None
        elif step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in outer:
            refused = "a change to a nonlocal variable"
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval.startswith("__"):
            refused = f"`{step.argval}`"
        if refused:
            raise InputError(f"cannot follow {refused} in {code.co_name}")
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        after_none = step.opname == "LOAD_CONST" and step.argval is None
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _vetted_globals(constant, outer.intersection(constant.co_freevars))


class _ReadOnlyList(list[Any]):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("cannot follow a change to a list that outlives the call")

    append = extend = insert = pop = remove = clear = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse


def _view(value: Any, copier: _Copier) -> Any:
    """Stands for a module, a class or an object: its attributes can be read, and little else."""
    name = getattr(value, "__name__", f"a {type(value).__name__}")

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise InputError(f"cannot follow this use of {name}")

    class View:
        __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __getitem__ = refuse

        def __getattr__(self, attribute: str) -> Any:
            stored = inspect.getattr_static(value, attribute, None)
            if isinstance(stored, property) and not isinstance(value, type):
                return copier.copy(stored.fget)(self)
            return copier.copy(getattr(value, attribute))

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            call = inspect.getattr_static(type(value), "__call__", None)
            if not isinstance(call, FunctionType):
                refuse()
            return copier.copy(call)(self, *args, **kwargs)

    return View()
