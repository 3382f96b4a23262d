"""An option is written once. Its keyword, its flag and its key in `pyproject.toml` follow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Generic, Literal, TypeVar, cast

ValueT = TypeVar("ValueT")

#: The options that a caller has set, by keyword. The code that takes a value checks it.
Given = Mapping[str, Any]

_LARGEST = 2**63 - 1  # of TOML's integers
_PATH = r"\A[^\x00]+\Z"


class Option(Generic[ValueT]):
    """A keyword of `verify`. With `needs_baseline`, it says nothing of one schedule alone."""

    def __init__(self, name: str, default: ValueT, *, needs_baseline: bool = False) -> None:
        self.name, self.default, self.needs_baseline = name, default, needs_baseline

    def of(self, given: Given) -> ValueT:
        return cast(ValueT, given.get(self.name, self.default))

    def asks(self, given: Given) -> bool:
        return self.name in given and given[self.name] is not None


class Flag(Option[ValueT], ABC):
    """An option that text can give: a flag, and with `in_project` a key of `[tool.schedproof]`."""

    def __init__(
        self,
        name: str,
        default: ValueT,
        help: str,
        *,
        metavar: str | None = None,
        in_project: bool = True,
        needs_baseline: bool = False,
    ) -> None:
        super().__init__(name, default, needs_baseline=needs_baseline)
        self.help, self.metavar, self.in_project = help, metavar, in_project
        self.key = name.replace("_", "-")

    @abstractmethod
    def schema(self) -> object:
        """The type of the key's value, for msgspec."""

    @abstractmethod
    def wanted(self) -> str:
        """The same in words, to follow "must be"."""


class Switch(Flag[bool]):
    def asks(self, given: Given) -> bool:
        """A switch at its default asks for nothing, and needs no note in reports of other kinds."""
        return self.of(given) is not self.default

    def schema(self) -> object:
        return bool

    def wanted(self) -> str:
        return "true or false"


class Denial(Switch):
    """A keyword that is true by default. Its flag and its key have another name, and deny it."""

    def __init__(self, name: str, key: str, help: str, *, needs_baseline: bool = False) -> None:
        super().__init__(name, True, help, needs_baseline=needs_baseline)
        self.key = key


class Choice(Flag[ValueT]):
    """`names` is called only when they are needed, so it may import the code that defines them."""

    def __init__(
        self, name: str, default: ValueT, help: str, *, names: Callable[[], Collection[ValueT]]
    ) -> None:
        super().__init__(name, default, help)
        self.names = names

    def schema(self) -> object:
        return Literal[tuple(self.names())]

    def wanted(self) -> str:
        return f"one of {', '.join(map(str, self.names()))}"


class Count(Flag[int]):
    def schema(self) -> object:
        from msgspec import Meta

        return Annotated[int, Meta(gt=0, le=_LARGEST)]

    def wanted(self) -> str:
        return "a positive whole number"


class Seconds(Flag[float | None]):
    def schema(self) -> object:
        from msgspec import Meta

        return Annotated[float, Meta(gt=0)]

    def wanted(self) -> str:
        return "a positive number"


class Share(Flag[float | None]):
    def schema(self) -> object:
        from msgspec import Meta

        return Annotated[float, Meta(ge=0, le=_LARGEST)]

    def wanted(self) -> str:
        return "a share of at least 0, such as 0.05"


class OnePath(Flag[str | None]):
    def schema(self) -> object:
        from msgspec import Meta

        return Annotated[str, Meta(pattern=_PATH)]

    def wanted(self) -> str:
        return "a path"


class Paths(Flag[tuple[str, ...]]):
    def schema(self) -> object:
        from msgspec import Meta

        return list[Annotated[str, Meta(pattern=_PATH)]]

    def wanted(self) -> str:
        return "a list of paths"
