"""Evaluates a wrapper's expressions, and issues the calls among them."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from schedproof.specs.wrapper.callees import call_function, call_kernel, call_method
from schedproof.specs.wrapper.invocation import Invocation
from schedproof.specs.wrapper.issuer import Issuer
from schedproof.specs.wrapper.kernels import KernelValue
from schedproof.specs.wrapper.module import ExampleInput, ModuleConstant, WrapperModule
from schedproof.specs.wrapper.step import NotUnderstood, WrapperStep
from schedproof.specs.wrapper.streams import call_on_event
from schedproof.specs.wrapper.values import (
    Dotted,
    EventValue,
    ResultList,
    RunTimeValue,
    TensorValue,
    tensors_in,
)

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
_LARGEST = 2**63
_LONGEST_LIST = 2**16
_BUILTINS = ("max", "min", "abs", "int", "float", "bool", "round", "isinstance")
#: Stands for `self` in `Runner.call`.
RUNNER = Dotted("self")


class Evaluator(ABC):
    def __init__(self, module: WrapperModule, issuer: Issuer) -> None:
        self.module, self.issuer = module, issuer
        #: The variables of each function that is running, the innermost last.
        self.frames: list[dict[str, Any]] = []
        self.statement: ast.stmt = ast.Pass(lineno=1, col_offset=0)
        #: The variable that the statement assigns.
        self.assigned = ""
        self.constants: dict[str, TensorValue] = {}

    @abstractmethod
    def run_function(self, function: ast.FunctionDef, args: list[Any]) -> Any: ...

    def step(self, operator: str, result: str = "", buffers: tuple[str, ...] = ()) -> WrapperStep:
        module, node = self.module, self.statement
        line, sources = module.line(node.lineno), module.source_nodes(node)
        return WrapperStep(operator, module.file, line, "operator", result, buffers, sources)

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return self._variable(name)
            case ast.Constant(value=constant):
                return _bounded(constant)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return [self.value(item) for item in items]
            case ast.Call():
                return self._call(node)
            case ast.Attribute(value=owner, attr=name):
                if (base := self.value(owner)) is RUNNER and name == "partitions":
                    return list(self.module.partitions)
                if isinstance(base, Dotted):
                    return Dotted(f"{base.name}.{name}")
            case ast.Subscript(value=owner, slice=index):
                return self.item(self.value(owner), self.value(index), self.assigned)
            case ast.BinOp(left=left, op=op, right=right):
                return _binary(node, type(op), self.value(left), self.value(right))
            case ast.UnaryOp(op=op, operand=operand):
                number = self.value(operand)
                negated = isinstance(op, ast.USub) and type(number) is int
                return -number if negated else _computed(node, [number])
            case ast.Compare(left=left, comparators=[right, *rest]):
                return self._lazy(node, [left, right], rest)
            case ast.BoolOp(values=[first, *rest]):
                return self._lazy(node, [first], rest)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self._lazy(node, [test], [body, orelse])
        raise NotUnderstood("this kind of expression is not known")

    def item(self, container: object, index: object, name: str) -> Any:
        if isinstance(container, RunTimeValue):
            return RunTimeValue(self.issuer.unique(name or "a size"))
        if type(index) is int:
            if isinstance(container, list) and -len(container) <= index < len(container):
                return container[index]
            if isinstance(container, ResultList) and index >= 0:
                if index not in container.items:
                    container.items[index] = container.make(name)
                return container.items[index]
        raise NotUnderstood("this item is not known")

    def _lazy(self, node: ast.expr, first: list[ast.expr], rest: list[ast.expr]) -> RunTimeValue:
        """Only the first parts surely run, so the others may issue nothing."""
        values = [self.value(part) for part in first]
        issued = len(self.issuer.instructions)
        values += [self.value(part) for part in rest]
        if len(self.issuer.instructions) > issued:
            raise NotUnderstood("it makes a call that may or may not run")
        return _computed(node, values)

    def _variable(self, name: str) -> Any:
        if name in self.frames[-1]:
            return self.frames[-1][name]
        found = self.module.names.get(name)
        if isinstance(found, ModuleConstant):
            if name not in self.constants:
                example = self.module.examples.get(name, ExampleInput())
                self.constants[name] = self.issuer.external(name, example.dtype, example.device)
            return self.constants[name]
        if found is not None:
            return found
        if name in _BUILTINS and name not in self.module.names:
            return Dotted(f"builtins.{name}")
        raise NotUnderstood(f"it is not known what {name} holds here")

    def _call(self, node: ast.Call) -> Any:
        method, callee = "", node.func
        if isinstance(callee, ast.Attribute):
            method, callee = callee.attr, callee.value
        owner = self.value(callee)
        args = [self.value(each) for each in node.args]
        kwargs = {each.arg or "": self.value(each.value) for each in node.keywords}
        if "" in kwargs:
            raise NotUnderstood("its keywords are not known")
        if has_unread_results([*args, *kwargs.values()]):
            raise NotUnderstood("it passes on an operator's results as a whole")
        match owner:
            case Dotted(name=name):
                name = f"{name}.{method}" if method else name
                return call_function(name, self._invocation(node, _shown(name), args, kwargs))
            case KernelValue() if method == ("" if owner.on_host else "run"):
                return call_kernel(owner, self._invocation(node, owner.name, args, kwargs))
            case TensorValue() if method:
                return call_method(method, self._invocation(node, method, [owner, *args], kwargs))
            case EventValue():
                call = self._invocation(node, method, [owner, *args], kwargs)
                return call_on_event(owner, method, call)
            case ast.FunctionDef() if not (method or kwargs):
                return self.run_function(owner, args)
            case list() if method == "clear":
                return owner.clear()
        raise NotUnderstood("it is not known what this call does")

    def _invocation(
        self, node: ast.Call, operator: str, args: list[Any], kwargs: dict[str, Any]
    ) -> Invocation:
        out = [each.value for each in node.keywords if each.arg == "out"]
        others = [node.func, *node.args, *(k.value for k in node.keywords if k.arg != "out")]
        result = next(iter(self._buffers(out)), self.assigned)
        return Invocation(
            self.issuer, self.step(operator, result, self._buffers(others)), args, kwargs
        )

    def _buffers(self, nodes: list[ast.expr]) -> tuple[str, ...]:
        names = []
        for node in nodes:
            match node:
                case ast.Name(id=name):
                    held = self.frames[-1].get(name, self.constants.get(name))
                    names += [name] if isinstance(held, TensorValue) else []
                case ast.List(elts=items) | ast.Tuple(elts=items):
                    names += self._buffers(items)
                case ast.Attribute(value=owner):
                    names += self._buffers([owner])
                case ast.Call(func=callee, args=args):
                    names += self._buffers([callee, *args[:1]])
        return tuple(names)


def has_unread_results(args: list[Any]) -> bool:
    """Only those of a `ResultList` that have been asked for are known."""
    items = (each for arg in args for each in (arg if isinstance(arg, list) else [arg]))
    return any(isinstance(each, ResultList) for each in items)


def _shown(name: str) -> str:
    if name.startswith("torch.ops."):
        return name.removeprefix("torch.ops.")
    return (
        name[name.index("extern_kernels.") :] if "extern_kernels." in name else name.split(".")[-1]
    )


def _bounded(constant: object) -> object:
    too_large = type(constant) is int and abs(constant) >= _LARGEST
    return RunTimeValue("a large number") if too_large else constant


def _binary(node: ast.expr, kind: type, left: object, right: object) -> object:
    if type(left) is int and type(right) is int and kind in _ARITHMETIC:
        return _bounded(_ARITHMETIC[kind](left, right))
    if kind is ast.Mult and isinstance(left, list) and type(right) is int:
        if len(left) * right > _LONGEST_LIST:
            raise NotUnderstood(f"it makes a list of more than {_LONGEST_LIST:,} items")
        return left * right
    return _computed(node, [left, right])


def _computed(node: ast.expr, operands: list[object]) -> RunTimeValue:
    if tensors_in(operands) or any(isinstance(each, list | ResultList) for each in operands):
        raise NotUnderstood("it computes with a tensor or a list in Python")
    return RunTimeValue(ast.unparse(node))
