"""A user's index function with its size and conditions, callable on ints and on symbols."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from schedproof.proofs.smt.symbolic import Bool, Int, as_bool, as_int, variables
from schedproof.proofs.smt.tracing import Traced, trace
from schedproof.specs.errors import InputError
from schedproof.specs.report import Finding

_POSITIONS_SHOWN = 16
_Parameter = inspect.Parameter


class IndexMap:
    def __init__(self, function: Any, size: Any, given: Any) -> None:
        self._functions = {
            "function": function,
            "size": (lambda: size) if isinstance(size, int | np.integer) else size,
            "given": (list) if given is None else given,
        }
        takes = {role: _signature(role, f) for role, f in self._functions.items()}
        if not takes["function"] or takes["function"][0].kind is _Parameter.KEYWORD_ONLY:
            raise InputError("function: its first argument must be the position")
        del takes["function"][0]
        # A parameter with a default keeps it, unless `size` or `given` asks for it.
        needed = {p.name for ps in takes.values() for p in ps if p.default is _Parameter.empty}
        self.names = [p.name for p in takes["function"] if p.name in needed]
        self.name: str = getattr(function, "__name__", "function").replace("<lambda>", "function")
        self.symbols = variables(" ".join(f"parameter{k}" for k in range(len(self.names))))
        self._passed = {role: self._match(role, ps) for role, ps in takes.items()}

    def _match(self, role: str, takes: Sequence[_Parameter]) -> list[tuple[_Parameter, int]]:
        """Which of our parameters each of theirs is: by name, or else all of them in order."""
        wanted = [p for p in takes if p.default is _Parameter.empty or p.name in self.names]
        named = [(p, self.names.index(p.name)) for p in wanted if p.name in self.names]
        if len(named) == len(wanted):
            return named
        if len(wanted) == len(self.names) and all(wanted[k] is p for p, k in named):
            return list(zip(wanted, count()))
        ours, theirs = ", ".join(self.names), ", ".join(p.name for p in wanted)
        raise InputError(f"{role}: it takes ({theirs}), but the parameters are ({ours})")

    def values(self, parameters: Sequence[int]) -> dict[str, int]:
        """`parameters` as values of `symbols`."""
        return {f"parameter{k}": value for k, value in enumerate(parameters)}

    def parameters(self, values: Mapping[str, int]) -> list[int]:
        return [values.get(f"parameter{k}", 0) for k in range(len(self.names))]

    def traced_at(self, position: Int) -> Traced:
        with _blamed("function"):
            traced = self._call(trace, "function", self.symbols, position)
            return Traced(as_int(traced.value), traced.defined)

    def traced_size(self) -> Traced:
        with _blamed("size"):
            traced = self._call(trace, "size", self.symbols)
            return Traced(as_int(traced.value), traced.defined)

    def traced_given(self) -> list[Bool]:
        """Where `given` itself divides by zero, it does not hold."""
        with _blamed("given"):
            traced = self._call(trace, "given", self.symbols)
            return [traced.defined, *map(as_bool, _conditions(traced.value))]

    def allows(self, parameters: Sequence[int]) -> bool:
        result = self._call(_run, "given", parameters)
        return result is not None and all(_conditions(result))

    def size(self, parameters: Sequence[int]) -> int | None:
        """None if it divides by zero."""
        size = self._call(_run, "size", parameters)
        return None if size is None else int(size)

    def at(self, position: int, parameters: Sequence[int]) -> int | None:
        """None if it divides by zero."""
        value = self._call(_run, "function", parameters, position)
        return None if value is None else int(value)

    def fault(self, parameters: Sequence[int], positions: Sequence[int]) -> Finding | None:
        """The first thing that goes wrong among `positions`, on plain ints."""
        size = self.size(parameters)
        if size is None:
            return self._finding("division-by-zero", "the size divides by zero", parameters, 0)
        seen: dict[int, int] = {}
        for position in (p for p in positions if 0 <= p < size):
            value = self.at(position, parameters)
            if value is None:
                code, what = "division-by-zero", f"position {position} divides by zero"
            elif not 0 <= value < size:
                code = "extra-task"
                what = f"position {position} maps to {value}, outside range({size})"
            elif seen.setdefault(value, position) != position:
                code = "repeated-task"
                what = f"positions {seen[value]} and {position} both map to {value}"
            else:
                continue
            return self._finding(code, what, parameters, size)
        return None

    def _finding(self, code: str, what: str, parameters: Sequence[int], size: int) -> Finding:
        values = dict(zip(self.names, parameters, strict=True))
        setting = ", ".join(f"{name} = {value}" for name, value in values.items())
        witness = []
        if 0 < size <= _POSITIONS_SHOWN:
            mapped = (self.at(position, parameters) for position in range(size))
            row = " ".join("?" if value is None else str(value) for value in mapped)
            witness = [f"range({size}) maps to {row}"]
        return Finding(
            code=code,
            claim="permutation",
            message=f"with {setting}, {what}" if setting else what,
            witness=witness,
            counterexample=values,
        )

    def _call(self, run: Any, role: str, parameters: Sequence[Any], *first: Any) -> Any:
        passed = self._passed[role]
        args = [parameters[k] for p, k in passed if p.kind is p.POSITIONAL_ONLY]
        keywords = {p.name: parameters[k] for p, k in passed if p.kind is not p.POSITIONAL_ONLY}
        return run(self._functions[role], *first, *args, **keywords)


def small_parameters(length: int) -> Iterator[tuple[int, ...]]:
    """All tuples of integers, by rising sum of absolute values."""
    for norm in count() if length else [0]:
        yield from _with_norm(length, norm)


def _with_norm(length: int, norm: int) -> Iterator[tuple[int, ...]]:
    if length == 0:
        yield ()
        return
    for first in range(norm + 1) if length > 1 else [norm]:
        for rest in _with_norm(length - 1, norm - first):
            yield first, *rest
            if first:
                yield -first, *rest


def _run(function: Callable[..., Any], /, *args: int, **keywords: int) -> Any:
    try:
        with np.errstate(divide="raise"):
            return function(*args, **keywords)
    except (ZeroDivisionError, FloatingPointError):
        return None
    except Exception as error:
        raise InputError(
            f"on plain ints {args or ''}{keywords}, a call raised {error!r}"
        ) from error


def _conditions(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


def _signature(role: str, function: Any) -> list[_Parameter]:
    try:
        takes = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise InputError(f"{role}: expected a function, not a {type(function).__name__}") from None
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in takes):
        raise InputError(f"{role}: name each parameter, without *args or **kwargs")
    return takes


@contextmanager
def _blamed(role: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{role}: {error}") from error.__cause__
