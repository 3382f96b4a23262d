"""The terms in which the effects of a node are stated."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.text.prose import listed


class Parameter(NamedTuple):
    name: str
    #: None if it is keyword-only.
    position: int | None
    default: Any = None
    #: What the callee calls it, if that is not `name`.
    keyword: str | None = None

    def of(self, node: NodeRecord) -> Any:
        """The argument that `node` passes for it."""
        if self.position is not None and self.position < len(node.args):
            return node.args[self.position]
        return node.kwargs.get(self.keyword or self.name, self.default)


class Result(Enum):
    """How a result stands to the arguments in `Effects.aliases`."""

    FRESH = auto()
    SAME = auto()
    #: Part of the argument's elements.
    VIEW = auto()
    #: Any part of the argument's storage.
    RESTRIDED = auto()
    #: One element of a tuple or list.
    ITEM = auto()
    #: A copy or an alias.
    EITHER = auto()


class Effects(NamedTuple):
    result: Result = Result.FRESH
    #: None stands for every argument.
    aliases: tuple[Parameter, ...] | None = ()
    #: False if it looks only at its arguments' shapes.
    reads: bool = True
    writes: tuple[Parameter, ...] = ()
    #: Arguments whose shape or strides it changes.
    reshapes: tuple[Parameter, ...] = ()
    random: bool = False
    #: If this argument is 0 or False, it neither draws nor writes.
    switch: Parameter | None = None
    #: Its result is a tuple or a list.
    many: bool = False
    #: For a launch, all its parameters. Its reads and writes are then its transfer's.
    launch: tuple[Parameter, ...] | None = None
    wait: bool = False
    #: It changes how other nodes run, as autocast does.
    barrier: bool = False
    #: Nothing is known of it: it may write and alias its arguments, and do anything unseen.
    opaque: bool = False
    #: That the result may be an alias is a guess.
    guessed: bool = False
    #: It is known to do what the model cannot express, so no order around it is proved.
    unmodelled: bool = False
    #: For a launch, what its peers must match: "isend", "irecv", "all_reduce" and so on. Its
    #: parameters have the names that `_c10d_functional` gives them, and the payload is the first.
    collective: str = ""
    #: A launch that works on contiguous copies. Any other may ignore strides, as gloo does.
    packs: bool = False
    #: A launch that returns only once its transfer has ended.
    blocking: bool = False
    #: The nodes whose results it touches, if those are not all of its inputs.
    operands: tuple[str, ...] | None = None
    #: For a barrier that is known to do nothing else, the mode that it switches.
    switches: str = ""
    #: These are its user's word.
    declared: bool = False
    #: The class of an argument, if that is why nothing is known of it.
    subclass: str = ""
    #: A collective, or a node that may run a body, that autograd may record where it stands.
    differentiable: bool = False

    def callee(self, node: NodeRecord) -> str:
        """What to call the node's target where its effects are in doubt."""
        return f"{node.operator} on a {self.subclass}" if self.subclass else node.operator

    def active(self, node: NodeRecord) -> bool:
        return self.switch is None or self.switch.of(node) not in (0, False)

    def touched(self, node: NodeRecord) -> tuple[str, ...]:
        return node.inputs if self.operands is None else self.operands


def bound(name: str, argument: Any) -> Parameter:
    """A parameter that stands for `argument`, whatever the node passes."""
    return Parameter(name, None, argument, keyword="no keyword")


def unknown_effects(operators: Sequence[str]) -> str:
    """The cause of a widening that rests on a guess at what these do."""
    return (
        f"{listed(operators)}, whose effects are not known; "
        "state them with schedproof.declare_effects"
    )


FIRST = (Parameter("self", 0),)
INERT = Effects(reads=False)
OPAQUE = Effects(Result.EITHER, None, opaque=True, guessed=True)
