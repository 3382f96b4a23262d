"""What an operator does to its arguments: from its schema, the override table, or a guess.

Only the schemas of `aten`, `prims` and the functional collectives are believed. Any other callee
could communicate or keep state whatever its schema says, so it gets the conservative rule.
"""

from enum import Enum, auto
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload, OpOverloadPacket

from schedproof.specs.fx.overrides import Rule, override
from schedproof.specs.fx.records import NodeRecord


class Parameter(NamedTuple):
    name: str
    #: None if it is keyword-only.
    position: int | None
    default: Any = None

    def of(self, node: NodeRecord) -> Any:
        """The argument that `node` passes for it."""
        if self.position is not None and self.position < len(node.args):
            return node.args[self.position]
        return node.kwargs.get(self.name, self.default)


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
    #: It changes how every other node runs, as autocast does.
    barrier: bool = False
    #: Nothing is known of it: it may write and alias its arguments, and do anything unseen.
    opaque: bool = False
    #: That the result may be an alias is a guess.
    guessed: bool = False
    #: It is known to do what the model cannot express, so no order around it is proved.
    unmodelled: bool = False

    def active(self, node: NodeRecord) -> bool:
        return self.switch is None or self.switch.of(node) not in (0, False)


_FIRST = (Parameter("self", 0),)
_INERT = Effects(reads=False)
_OPAQUE = Effects(Result.EITHER, None, opaque=True, guessed=True)
#: The rules that need no schema.
_FIXED = {
    Rule.PURE: Effects(),
    Rule.SHAPE_ONLY: _INERT,
    Rule.VIEW: Effects(Result.VIEW, _FIRST, reads=False),
    Rule.RESTRIDED: Effects(Result.RESTRIDED, _FIRST, reads=False),
    Rule.SAME: Effects(Result.SAME, _FIRST, reads=False),
    Rule.ITEM: Effects(Result.ITEM, _FIRST, reads=False),
    Rule.COPY_OR_SAME: Effects(Result.EITHER, _FIRST),
    Rule.IN_PLACE: Effects(Result.EITHER, _FIRST, writes=_FIRST),
    Rule.WAIT: Effects(Result.SAME, (Parameter("tensor", 0),), reads=False, wait=True),
    Rule.BARRIER: _OPAQUE._replace(barrier=True),
    Rule.OPAQUE: _OPAQUE,
    Rule.UNMODELLED: _OPAQUE._replace(unmodelled=True),
}


def effects_of(node: NodeRecord) -> Effects:
    if node.kind == "call_function":
        effects = _of_target(node.target, tuple(node.kwargs))
        # A function of no tensor is there for what it does to the process.
        return _FIXED[Rule.BARRIER] if effects is _OPAQUE and not node.inputs else effects
    return _OPAQUE if node.kind in ("call_method", "call_module") else _INERT


@lru_cache(maxsize=4096)
def _of_target(target: str, keywords: tuple[str, ...]) -> Effects:
    rule = override(target)
    overloads = _overloads(target, keywords)
    if not overloads:
        return _FIXED.get(rule, _OPAQUE)
    # A packet picks its overload at run time, so all that it could pick must agree.
    first, *others = (_of_overload(overload, rule) for overload in overloads)
    return first if all(other == first for other in others) else _OPAQUE


def _overloads(target: str, keywords: tuple[str, ...]) -> list[Any]:
    if not target.startswith("torch.ops."):
        return []
    try:
        found = reduce(getattr, target.split(".")[2:], torch.ops)
    except (AttributeError, RuntimeError):
        return []
    if not isinstance(found, OpOverloadPacket):
        return [found] if isinstance(found, OpOverload) else []

    def callable_so(schema: Any) -> bool:
        named = {a.name for a in schema.arguments if a.kwarg_only and not a.has_default_value()}
        return named <= set(keywords) <= {a.name for a in schema.arguments} and any(
            "Tensor" in str(part.type) for part in (*schema.arguments, *schema.returns)
        )

    overloads = (getattr(found, name) for name in found.overloads())
    return [overload for overload in overloads if callable_so(overload._schema)]


def _of_overload(operator: Any, rule: Rule) -> Effects:
    schema = operator._schema
    many = len(schema.returns) > 1 or any("List" in str(r.type) for r in schema.returns)
    if rule in _FIXED:
        return _FIXED[rule]._replace(many=True) if many else _FIXED[rule]
    parameters = {
        a.name: Parameter(a.name, None if a.kwarg_only else position, a.default_value)
        for position, a in enumerate(schema.arguments)
    }
    annotated = [a for a in schema.arguments if a.alias_info]
    writes = tuple(parameters[a.name] for a in annotated if a.alias_info.is_write)
    if rule is Rule.RECEIVE:
        writes = (parameters["tensor"],)
    if rule in (Rule.LAUNCH, Rule.RECEIVE):
        result = Result.SAME if writes else Result.FRESH
        return Effects(result, writes, writes=writes, many=many, launch=(*parameters.values(),))

    effects = Effects(writes=writes, many=many)
    composite = operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    if any(returned.alias_info for returned in schema.returns):
        aliases = tuple(parameters[a.name] for a in annotated)
        if len(aliases) == 1 and writes and len(schema.returns) == 1:
            effects = effects._replace(result=Result.SAME, aliases=aliases)
        elif len(aliases) == 1 and not writes and not composite:
            others = any("Tensor" in str(a.type) for a in schema.arguments if not a.alias_info)
            effects = effects._replace(result=Result.VIEW, aliases=aliases, reads=others)
        else:
            effects = effects._replace(result=Result.EITHER, aliases=aliases or None)
    elif rule is Rule.FRESH:
        pass
    elif torch.Tag.maybe_aliasing_or_mutating in operator.tags:
        effects = effects._replace(result=Result.EITHER, aliases=None)
    elif composite and any("Tensor" in str(returned.type) for returned in schema.returns):
        # Nothing holds a composite operator to its schema: `type_as` returns its argument.
        effects = effects._replace(result=Result.EITHER, aliases=None, guessed=True)
    elif not schema.returns and not writes:
        return _OPAQUE

    if torch.Tag.inplace_view in operator.tags:
        kept = writes if "resize" in schema.name else ()
        effects = effects._replace(reads=bool(kept), writes=kept, reshapes=writes)
    if outs := tuple(parameter for parameter in writes if parameter.position is None):
        effects = effects._replace(reshapes=outs)  # `out=` is resized to fit.
    if rule is Rule.RUNNING_STATISTICS and "running_mean" in parameters:
        hidden = (parameters["running_mean"], parameters["running_var"])
        switch = None if outs else parameters.get("training")
        effects = effects._replace(writes=(*writes, *hidden), switch=switch)
    if torch.Tag.nondeterministic_seeded in operator.tags or "generator" in parameters:
        switch = None if writes else parameters.get("dropout_p")
        effects = effects._replace(random=True, switch=switch)
    return effects
