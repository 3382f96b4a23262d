"""Follows a wrapper's statements along one path through its branches and loops."""

import ast
import re
from collections.abc import Sequence
from copy import copy
from typing import Any

from schedproof.specs.wrapper.callees import read_on_host
from schedproof.specs.wrapper.expressions import RUNNER, Evaluator, has_unread_results
from schedproof.specs.wrapper.invocation import Invocation
from schedproof.specs.wrapper.issuer import Issuer
from schedproof.specs.wrapper.module import ExampleInput, WrapperModule
from schedproof.specs.wrapper.step import NotUnderstood
from schedproof.specs.wrapper.values import (
    DeviceGuard,
    ResultList,
    RunTimeValue,
    StorageValue,
    StreamValue,
    TensorValue,
    tensors_in,
)

#: Of one rank, over all its calls.
MAX_STATEMENTS = 200_000
_MAX_DEPTH = 32
_SYMBOL = re.compile(r"(s|u|zuf|zf)\d+")


class _Returned(Exception):
    """Leaves a function with its result."""


class Course:
    """The way that one reading of a rank takes at each branch. Past `given`, every test holds."""

    def __init__(self, given: Sequence[bool]) -> None:
        self._given = given
        self.taken: list[bool] = []
        self.words: list[str] = []
        self.branch = ""
        self.statements = 0

    def choose(self, file: str, line: int) -> bool:
        self.branch = f"{file}:{line}"
        way = self._given[len(self.taken)] if len(self.taken) < len(self._given) else True
        self.taken.append(way)
        self.words.append(f"{str(way).lower()} at line {line}")
        return way


class WrapperCall(Evaluator):
    """One call of one wrapper."""

    def __init__(self, module: WrapperModule, issuer: Issuer, course: Course) -> None:
        super().__init__(module, issuer)
        self._course = course
        self._truths: dict[RunTimeValue, bool] = {}
        #: The caller's list. It is filled where the wrapper unpacks it, which names the inputs.
        self._args: list[object] = []
        self._inputs: list[TensorValue] = []
        self._shared: dict[str, StorageValue] = {}

    def run(self) -> None:
        entry = self.module.names.get("call")
        if self.module.strange:
            self.statement = self.module.strange
            raise NotUnderstood("its effect on the module is not known")
        if not isinstance(entry, ast.FunctionDef):
            raise NotUnderstood("there is no function `call`: it is cut short, or a C++ wrapper")
        self.statement = entry
        args = [RUNNER, self._args] if len(entry.args.args) == 2 else [self._args]
        if has_unread_results([results := self._returned_by(entry, args)]):
            raise NotUnderstood("it returns an operator's results as a whole")
        held = [*tensors_in(results), *self.constants.values(), *self._inputs]
        self.issuer.hand_over(self.step("return"), held)

    def run_function(self, function: ast.FunctionDef, args: list[Any]) -> Any:
        statement, assigned = self.statement, self.assigned
        result = self._returned_by(function, args)
        self.statement, self.assigned = statement, assigned
        return result

    def _returned_by(self, function: ast.FunctionDef, args: list[Any]) -> Any:
        names = [each.arg for each in function.args.args]
        if len(names) != len(args) or function.decorator_list or len(self.frames) == _MAX_DEPTH:
            raise NotUnderstood(f"this call of {function.name} cannot be followed")
        self.frames.append(dict(zip(names, args, strict=True)))
        try:
            self._block(function.body)
        except _Returned as returned:
            self.frames.pop()
            return returned.args[0]
        raise NotUnderstood(f"{function.name} ends here with no return; is it cut short?")

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.statement, self.assigned = statement, ""
            self._course.statements += 1
            if self._course.statements > MAX_STATEMENTS:
                raise NotUnderstood(f"a rank may run at most {MAX_STATEMENTS:,} statements")
            if self.issuer.has_streams:
                held = [list(each.values()) for each in (*self.frames, self.constants)]
                self.issuer.free_all_but(tensors_in(held))
            self._run(statement)

    def _run(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[target], value=value):
                self.assigned = getattr(target, "id", "")
                self._assign(target, self.value(value))
            case ast.Expr(value=value):
                self.value(value)
            case ast.Assert(test=test):
                self._guard(test, raises_if=False)
            case ast.Delete(targets=targets):
                self._delete(targets)
            case ast.Return(value=value):
                raise _Returned(self.value(value) if value else None)
            case ast.With(items=[ast.withitem(context_expr=context, optional_vars=None)]):
                self._within(self.value(context), statement.body)
            case ast.If(test=test, body=[ast.Raise()], orelse=[]):
                self._guard(test, raises_if=True)
            case ast.If(test=test, body=body, orelse=orelse):
                self._block(body if self._holds(test) else orelse)
            case ast.While(orelse=[]):
                self._loop(statement)
            case ast.For(target=target, iter=ast.Name() as items, body=body, orelse=[]):
                if not isinstance(values := self.value(items), list) or values is self._args:
                    raise NotUnderstood("it loops over what is no known list")
                for each in list(values):
                    self._assign(target, each)
                    self._block(body)
            case ast.Pass():
                pass
            case _:
                raise NotUnderstood("this kind of statement is not known")

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                if isinstance(value, TensorValue) and self.module.is_reuse(self.statement):
                    reuse = (len(self.issuer.instructions), self.step("reuse", name))
                    self.issuer.reuses[value.storage.name].append(reuse)
                is_input = isinstance(value, TensorValue) and value.storage.external
                is_size = is_input and value.dtype is None and _SYMBOL.fullmatch(name)
                self.frames[-1][name] = RunTimeValue(name) if is_size else value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                names = [getattr(each, "id", "") for each in targets]
                if value is self._args and not self._inputs:
                    value += map(self._input, names)
                if isinstance(value, list) and len(value) != len(targets):
                    raise NotUnderstood("it unpacks a list of another length")
                items = [self.item(value, index, name) for index, name in enumerate(names)]
                for each, item in zip(targets, items, strict=True):
                    self._assign(each, item)
            case ast.Subscript(value=owner, slice=position):
                items, index = self.value(owner), self.value(position)
                if not (isinstance(items, list) and type(index) is int and 0 <= index < len(items)):
                    raise NotUnderstood("it assigns to an item that is not known")
                items[index] = value
            case _:
                raise NotUnderstood("this kind of assignment is not known")

    def _input(self, name: str) -> object:
        example = self.module.examples.get(name, ExampleInput())
        if example.is_number:
            return RunTimeValue(name)
        tensor = self.issuer.external(name, example.dtype, example.device)
        if example.base:
            if example.base not in self._shared:
                self._shared[example.base] = StorageValue(self.issuer.unique(example.base), None)
            tensor.storage.perhaps = (self._shared[example.base],)
            tensor.storage.doubt = f"where {name} lies in the storage that it shares with an input"
        self._inputs += tensor, copy(tensor)  # After `set_`, the caller may have both storages.
        return tensor

    def _delete(self, targets: Sequence[ast.expr]) -> None:
        for target in targets:
            if not isinstance(target, ast.Name) or target.id not in self.frames[-1]:
                raise NotUnderstood("it deletes what is no variable here")
            del self.frames[-1][target.id]

    def _within(self, context: object, body: Sequence[ast.stmt]) -> None:
        issuer = self.issuer
        before = issuer.stream, issuer.guarded
        if isinstance(context, StreamValue):
            issuer.stream = context.name
        elif not isinstance(context, DeviceGuard) or type(context.index) is not int:
            raise NotUnderstood("this context is not known")
        elif issuer.device_index not in (None, context.index):
            raise NotUnderstood("it enters a second device")
        else:
            issuer.guarded, issuer.device_index = True, context.index
        try:
            self._block(body)
        finally:
            issuer.stream, issuer.guarded = before

    def _tested(self, test: ast.expr) -> object:
        """Asking whether a tensor is true reads it."""
        if isinstance(value := self.value(test), TensorValue):
            return read_on_host(Invocation(self.issuer, self.step("item"), [value], {}))
        return value

    def _guard(self, test: ast.expr, *, raises_if: bool) -> None:
        """A check of run-time values is taken to pass."""
        if isinstance(value := self._tested(test), int) and bool(value) == raises_if:
            raise NotUnderstood("it always raises")

    def _holds(self, test: ast.expr, *, choosing: bool = True) -> bool | None:
        """Without `choosing` it opens no further path, and gives None for a test that is open."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            inner = self._holds(test.operand, choosing=choosing)
            return None if inner is None else not inner
        if isinstance(value := self._tested(test), int):
            return bool(value)
        if not isinstance(value, RunTimeValue):
            raise NotUnderstood("its condition is not known")
        if choosing and value not in self._truths:
            line = self.module.line(test.lineno)
            self._truths[value] = self._course.choose(self.module.file, line)
        return self._truths.get(value)

    def _loop(self, loop: ast.While) -> None:
        """Follows no round, one round and two, which stand for any number.

        That holds if each round ends all that it launches, and if the second leaves the variables
        as the first did, apart from the names of new storages. A third round would then do what the
        second has done, to memory that stands in the same way to all that is in flight.
        """
        if self.issuer.has_streams:
            raise NotUnderstood("a loop is not followed in a wrapper with streams")
        works = self.issuer.listed_works()
        older = {each.storage for each in tensors_in(list(self.frames[-1].values()))}
        states = []
        for _ in range(2):
            if not self._holds(loop.test):
                return
            self._block(loop.body)
            self.statement = loop
            states.append(self._state(older))
            if self.issuer.listed_works() != works:
                raise NotUnderstood("a transfer is in flight from one round of it to another")
            if states[0] != states[-1]:
                raise NotUnderstood("its rounds differ in which variables share memory")
        if self._holds(loop.test, choosing=False):
            raise NotUnderstood("its rounds leave its condition as it was, so it may never end")

    def _state(self, older: set[StorageValue]) -> list[object]:
        numbers: dict[StorageValue, int] = {}
        lists: dict[int, int] = {}

        def described(value: object) -> object:
            if isinstance(value, list):
                if id(value) in lists:
                    return "list", lists[id(value)]
                lists[id(value)] = len(lists)
                return [described(each) for each in value]
            if isinstance(value, ResultList):
                return {index: described(each) for index, each in value.items.items()}
            if not isinstance(value, TensorValue):
                return RunTimeValue if isinstance(value, RunTimeValue) else value
            storages = [
                each if each in older else numbers.setdefault(each, len(numbers))
                for each in (value.storage, *value.storage.perhaps)
            ]
            return storages, value.place.region, value.offset, value.dtype, value.shape

        return [(name, described(value)) for name, value in sorted(self.frames[-1].items())]
