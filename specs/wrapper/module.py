"""A wrapper's text as a module: its functions, kernels and constants, and its inputs' types."""

import ast
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at
from schedproof.specs.text.prose import clipped
from schedproof.specs.wrapper.kernels import kernel_of
from schedproof.specs.wrapper.values import Dotted, device_of

#: Python's parser takes about a hundred times the text's size in memory.
MAX_CHARACTERS = 2**25

_MARK = re.compile(r"^async_compile = AsyncCompile\(\)", re.MULTILINE)
_SOURCE_NODES = re.compile(r"# (?:Topologically Sorted )?Source Nodes: \[([^\[\]]*)\]")
#: These make example inputs, and `call` never runs them.
_HARNESS = ("get_args", "benchmark_compiled_module")
_COMMUNICATING = ("torch.ops.", "torch.distributed.")


class ExampleInput(NamedTuple):
    """What the wrapper's benchmark says of an input. Its sizes are only hints, and are left out."""

    is_number: bool = False
    dtype: str | None = None
    device: str | None = None
    #: The name of a storage that it shares with other inputs.
    base: str = ""


class ModuleConstant(NamedTuple):
    """A tensor that Inductor puts into the module when it loads it."""

    name: str


def is_wrapper(head: str) -> bool:
    return _MARK.search(head.replace("\r", "\n")) is not None


def _is_main(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return False


class WrapperModule:
    def __init__(self, text: str, file: str, lines: Sequence[int] | None) -> None:
        """`lines` gives each line's number in the file, if that holds more than this text."""
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"the wrapper is longer than the limit of {MAX_CHARACTERS:,} characters"
            )
        self.file, self._numbers = file, lines
        self._lines = re.split(r"\r\n|\r|\n", text)
        self.names: dict[str, object] = {}
        self.examples: dict[str, ExampleInput] = {}
        #: The first statement whose effect on the module is not known.
        self.strange: ast.stmt | None = None
        self.partitions: list[object] = []
        self._method: ast.FunctionDef | None = None
        for statement in self._parsed(text).body:
            entry = self.names.get("call")
            # A second `call` would hide the first, as where two wrappers were pasted together.
            if not self._bind(statement) or entry not in (None, self.names.get("call")):
                self.strange = self.strange or statement

    def line(self, number: int) -> int:
        """The file's line for one of the text."""
        return self._numbers[min(number, len(self._numbers)) - 1] if self._numbers else number

    def source_lines(self) -> dict[str, str]:
        """Each line's text, by `file:line`."""
        lines = enumerate(self._lines[: len(self._numbers) if self._numbers else None], 1)
        return {f"{self.file}:{self.line(number)}": text.strip() for number, text in lines}

    def quoted(self, node: ast.stmt) -> str:
        return f"`{clipped(self._lines[node.lineno - 1].strip(), 100)}`"

    def is_reuse(self, node: ast.stmt) -> bool:
        return self._lines[node.lineno - 1].rstrip().endswith("# reuse")

    def source_nodes(self, node: ast.stmt) -> str:
        """A Triton kernel's comment stands above the lines that find its sizes and its stream."""
        for line in reversed(self._lines[max(node.lineno - 9, 0) : node.lineno - 1]):
            if found := _SOURCE_NODES.match(line := line.strip()):
                return found[1]
            if not (line.startswith("#") or "get_raw_stream(" in line or "numel = " in line):
                break
        return ""

    def _parsed(self, text: str) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):  # of escapes in kernels' sources
                return ast.parse(text)
        except SyntaxError as error:
            cause = f"the wrapper is no valid Python ({error.msg}); is it cut short?"
            raise error_at(self.line(error.lineno or 1), cause) from None
        except ValueError as error:
            raise InputError(f"the wrapper is no valid Python ({error})") from None
        except (RecursionError, MemoryError):
            raise InputError("the wrapper is nested too deeply to be parsed") from None

    def _bind(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Import(names=aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    self.names[alias.asname or top] = Dotted(alias.name if alias.asname else top)
            case ast.ImportFrom(module=home, names=aliases) if aliases[0].name != "*":
                for alias in aliases:
                    self.names[alias.asname or alias.name] = Dotted(f"{home}.{alias.name}")
            case ast.FunctionDef(name=name, decorator_list=[]):
                self.names[name] = statement
                if name in _HARNESS:
                    self._read_examples(statement)
            case ast.ClassDef(name="Runner", body=body, decorator_list=[]):
                methods = {each.name: each for each in body if isinstance(each, ast.FunctionDef)}
                self._method = methods.get("call")
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self.names[name] = self._value(name, value)
                return not self._runs_code(value)
            case ast.Expr(value=ast.Constant()) | ast.Delete(targets=[ast.Name("async_compile")]):
                pass
            case ast.Expr(value=ast.Call(func=ast.Attribute(ast.Name("async_compile"), "wait"))):
                pass
            case ast.If(test=test, orelse=[]) if _is_main(test):
                pass
            case _:
                return False
        return True

    def _runs_code(self, value: ast.expr) -> bool:
        """Whether it calls an operator, torch.distributed or a function of this module."""
        for call in (each for each in ast.walk(value) if isinstance(each, ast.Call)):
            callee = self._dotted(call.func) or self.names.get(getattr(call.func, "id", ""))
            if isinstance(callee, ast.FunctionDef) or (
                isinstance(callee, Dotted) and callee.name.startswith(_COMMUNICATING)
            ):
                return True
        return False

    def _value(self, name: str, value: ast.expr) -> object:
        """None for what may not be used."""
        match value:
            case ast.Constant(value=None):
                return ModuleConstant(name)
            case ast.Attribute(ast.Name("runner"), "call"):
                return self._method
            case ast.Call(ast.Name("Runner"), [], [ast.keyword("partitions", ast.List(parts))]):
                self.partitions = [self.names.get(getattr(part, "id", "")) for part in parts]
            case ast.Call(func=ast.Attribute(ast.Name("async_compile"), compiler), args=args):
                return kernel_of(name, compiler, args)
            case ast.Attribute():
                return self._dotted(value)
        return None

    def _dotted(self, value: ast.expr) -> Dotted | None:
        path: list[str] = []
        while isinstance(value, ast.Attribute):
            path.append(value.attr)
            value = value.value
        root = self.names.get(getattr(value, "id", ""))
        return Dotted(".".join([root.name, *path[::-1]])) if isinstance(root, Dotted) else None

    def _read_examples(self, harness: ast.FunctionDef) -> None:
        for statement in harness.body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Constant(int() | float())):
                    self.examples[name] = ExampleInput(is_number=True)
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name("rand_strided"), _, keywords)):
                    given = {each.arg: each.value for each in keywords}
                    self.examples[name] = ExampleInput(
                        dtype=getattr(given.get("dtype"), "attr", None),
                        device=device_of(getattr(given.get("device"), "value", None)),
                    )
                case ast.Assign(
                    [ast.Name(name)], ast.Call(ast.Attribute(_, "as_strided"), [ast.Name(base), *_])
                ):
                    self.examples[name] = self.examples.get(base, ExampleInput())._replace(
                        base=base
                    )
