"""Python source for live values, with the imports and definitions that it needs.

Strings enter the source through `repr` alone, so a name in a schedule cannot become code.
"""

import ast
import dataclasses
import dis
import inspect
import math
import pickle
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any


class Unwritable(Exception):
    """No source gives this value."""


class ReproducerScript:
    def __init__(self) -> None:
        self._folders: dict[str, None] = {}
        self._imports: set[str] = set()
        self._definitions: list[str] = []
        #: The program defines the first two itself.
        self._names: dict[str, object] = {"build": object(), "reproduce": object()}

    def text(self, body: Sequence[str]) -> str:
        paths = [f"sys.path.insert(0, {folder!r})" for folder in self._folders]
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        blocks = [["import sys", *paths] if paths else [], imports]
        blocks += [*([definition] for definition in self._definitions), list(body)]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def need(self, *imports: str) -> None:
        self._imports.update(imports)

    def call(self, function: str, *args: object, **keywords: object) -> str:
        named = [f"{key}={self.value(value)}" for key, value in keywords.items()]
        return f"{function}({', '.join([*map(self.value, args), *named])})"

    def value(self, value: Any) -> str:
        """An expression that gives `value`."""
        kind = type(value)
        if kind is Verbatim:
            return value.text  # type: ignore[no-any-return]
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or value is ... or kind in (bool, int, float, str, bytes):
            return repr(value)
        if isinstance(value, list) or kind is tuple:
            items = ", ".join(map(self.value, value))
            if kind is not tuple:
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if kind is dict or kind.__name__ == "immutable_dict":
            pairs = (f"{self.value(key)}: {self.value(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if kind is slice:
            return self.call("slice", value.start, value.stop, value.step)
        if kind is partial:
            return self.call(self.value(partial), value.func, *value.args, **value.keywords)
        if isinstance(value, ModuleType):
            return self._module(value)
        if kind.__module__.partition(".")[0] == "torch" and (source := _torch_name(value)):
            self.need("import torch")
            self._import(_home_of_operator(value))
            return source
        if inspect.ismethod(value):
            return f"{self.value(value.__self__)}.{value.__name__}"
        if inspect.isroutine(value) or inspect.isclass(value):
            return self._named(value)
        return self._instance(value)

    def _instance(self, value: Any) -> str:
        if dataclasses.is_dataclass(value) and all(f.init for f in dataclasses.fields(value)):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self.call(self.value(type(value)), **fields)
        if type(value).__init__ is object.__init__ and getattr(value, "__dict__", None) == {}:
            return self.call(self.value(type(value)))
        try:
            data = pickle.dumps(value)
        except Exception as error:  # pickle raises whatever the value's own hooks do
            raise Unwritable(f"a {type(value).__name__} cannot be pickled") from error
        self.value(type(value))  # defines the class, or makes its module importable
        self.need("import pickle")
        return f"pickle.loads({data!r})"

    def _named(self, value: Any) -> str:
        """Imports a function or a class if it can, so that the program sees later fixes of it."""
        name: str = value.__name__
        module = sys.modules.get(value.__module__ or "")
        if module and getattr(module, name, None) is value and self._reach(module):
            if self._is_new(name, value):
                self.need(f"from {module.__name__} import {name}")
            return name
        if name != "<lambda>" and not self._is_new(name, value):
            return name
        source = _source(value)
        scope = _scope(value)
        for used in dict.fromkeys(_global_names(compile(source, "<pass>", "exec"))):
            if used in scope and used != "__name__":
                self._bind(used, scope[used])
        for reached in _attributes_of_modules(ast.parse(source), scope):
            self._import(reached if isinstance(reached, ModuleType) else _home_of_operator(reached))
        if name == "<lambda>":
            return f"({source})"
        self._definitions.append(source)
        return name

    def _bind(self, name: str, value: object) -> None:
        if self._names.get(name, self) is value:
            return
        if isinstance(value, ModuleType) and self._can_import(value):
            alias = "" if name == value.__name__ else f" as {name}"
            self._is_new(name, value)
            self.need(f"import {value.__name__}{alias}")
            return
        source = self.value(value)
        if source != name and self._is_new(name, value):
            self._definitions.append(f"{name} = {source}")

    def _module(self, module: ModuleType) -> str:
        """Some modules, such as those of `torch.ops`, are only attributes of another one."""
        parts = module.__name__.split(".")
        for length in range(len(parts), 0, -1):
            home = sys.modules.get(".".join(parts[:length]))
            found = reduce(lambda owner, part: getattr(owner, part, None), parts[length:], home)
            if found is module and self._import(home):
                return module.__name__
        raise Unwritable(f"the module {module.__name__} cannot be imported")

    def _import(self, module: ModuleType | None) -> bool:
        if module is None or not self._can_import(module):
            return False
        self.need(f"import {module.__name__}")
        return True

    def _can_import(self, module: ModuleType) -> bool:
        return sys.modules.get(module.__name__) is module and self._reach(module)

    def _is_new(self, name: str, value: object) -> bool:
        new = name not in self._names
        if self._names.setdefault(name, value) is not value:
            raise Unwritable(f"two things are named {name}")
        return new

    def _reach(self, module: ModuleType) -> bool:
        """Whether the program can import `module`, with its folder on the path if need be."""
        parts, file = module.__name__.split("."), getattr(module, "__file__", None)
        if parts == ["__main__"]:
            return False
        if parts[0] == "schedproof" or parts[0] in sys.stdlib_module_names:
            return True
        if not file:
            return False
        path = Path(file).absolute()
        path = path.parent if path.stem == "__init__" else path.with_name(path.name.split(".")[0])
        if list(path.parts[-len(parts) :]) != parts:
            return False
        folder = path.parents[len(parts) - 1]
        if folder.name not in ("site-packages", "dist-packages"):
            self._folders[str(folder)] = None
        return True


@dataclasses.dataclass(frozen=True)
class Verbatim:
    """An expression that is written already."""

    text: str


def _torch_name(value: Any) -> str:
    kind = type(value).__name__
    if kind in ("OpOverload", "OpOverloadPacket"):
        return f"torch.ops.{value}"
    if _is_higher_order(value):
        return f"torch.ops.higher_order.{value.name()}"
    if kind == "device":
        return f"torch.device({str(value)!r})"
    return str(value) if kind in ("dtype", "layout", "memory_format") else ""


def _is_higher_order(value: object) -> bool:
    return any(each.__name__ == "HigherOrderOperator" for each in type(value).__mro__)


def _home_of_operator(value: Any) -> ModuleType | None:
    """The module that has to be imported before `torch.ops` has this operator."""
    if _is_higher_order(value):
        return sys.modules.get(type(value).__module__)
    if type(value).__name__ not in ("OpOverload", "OpOverloadPacket"):
        return None
    from torch._library.custom_ops import OPDEFS

    definition = OPDEFS.get("::".join(str(value).split(".")[:2]))
    return sys.modules.get(definition._init_fn.__module__) if definition else None


def _attributes_of_modules(tree: ast.AST, scope: Mapping[str, object]) -> Iterator[object]:
    """What the source reaches through a module. Importing a package imports none of its parts."""

    def reached(node: ast.AST) -> object:
        if isinstance(node, ast.Name):
            return scope.get(node.id)
        if isinstance(node, ast.Attribute) and isinstance(owner := reached(node.value), ModuleType):
            return getattr(owner, node.attr, None)
        return None

    return (reached(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute))


def _source(value: Any) -> str:
    try:
        if value.__name__ != "<lambda>":
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(value))))
        tree = ast.parse("".join(inspect.findsource(value)[0]))
    except (OSError, TypeError, SyntaxError) as error:
        raise Unwritable(f"the source of {value.__name__} is not at hand") from error
    # A line may hold several lambdas. This one's body is the innermost around its instructions.
    spots = [(line, col) for line, _, col, end in value.__code__.co_positions() if line and end]
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda)
        and node.lineno == value.__code__.co_firstlineno
        and all(
            (node.body.lineno, node.body.col_offset)
            <= spot
            < (node.body.end_lineno, node.body.end_col_offset)
            for spot in spots
        )
    ]
    if not around or (len(around) > 1 and not spots):
        raise Unwritable("the source of the lambda is not at hand")
    return ast.unparse(around[-1])


def _scope(value: Any) -> Mapping[str, object]:
    """What the free names in the source of a function or a class stand for."""
    members = vars(value).values() if inspect.isclass(value) else [inspect.unwrap(value)]
    scope = dict(getattr(sys.modules.get(value.__module__), "__dict__", {}))
    for function in members:
        if isinstance(function, FunctionType):
            scope |= function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    return scope | {base.__name__: base for base in getattr(value, "__bases__", ())}


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)
