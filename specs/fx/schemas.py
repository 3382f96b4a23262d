"""The effects of a `torch.ops` operator, from its schema and the override table.

Only the schemas of `aten`, `prims` and the operators that the table lists are believed. Any other
could communicate or keep state whatever its schema says, so it gets the conservative rule.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

from schedproof.specs.fx.effects import FIRST, INERT, OPAQUE, Effects, Parameter, Result
from schedproof.specs.fx.overrides import Rule, override

#: The legacy collectives give a group by its ranks.
_LEGACY_NAMES = {"reduceOp": "reduce_op", "ranks": "group_name"}
#: The rules that need no schema.
FIXED = {
    Rule.PURE: Effects(),
    Rule.SHAPE_ONLY: INERT,
    Rule.WRAPS: Effects(Result.EITHER, None),
    Rule.VIEW: Effects(Result.VIEW, FIRST, reads=False),
    Rule.RESTRIDED: Effects(Result.RESTRIDED, FIRST, reads=False),
    Rule.SAME: Effects(Result.SAME, FIRST, reads=False),
    Rule.ITEM: Effects(Result.ITEM, FIRST, reads=False),
    Rule.COPY_OR_SAME: Effects(Result.EITHER, FIRST),
    Rule.IN_PLACE: Effects(Result.EITHER, FIRST, writes=FIRST),
    Rule.FREE: Effects(writes=FIRST, reshapes=FIRST),
    Rule.WAIT: Effects(Result.SAME, (Parameter("tensor", 0),), reads=False, wait=True),
    Rule.OPAQUE: OPAQUE,
    Rule.UNMODELLED: OPAQUE._replace(unmodelled=True),
}


def of_operator(
    target: str, keywords: tuple[str, ...], *, bound_in_python: bool = False
) -> Effects:
    """`bound_in_python` leaves out the overloads that only TorchScript has."""
    overloads = overloads_of(target, keywords)
    if bound_in_python:
        overloads = [o for o in overloads if not only_in_torchscript(o)]
    if not overloads:
        return OPAQUE if bound_in_python else FIXED.get(override(target), OPAQUE)
    return reduce(_join, (_of_overload(o, override(f"torch.ops.{o}")) for o in overloads))


def _join(one: Effects, other: Effects) -> Effects:
    """A packet picks its overload at run time. Those that it could pick may differ in results."""
    if one == other:
        return one
    if len({e._replace(**_RESULT) for e in (one, other)}) > 1:
        return one if one.unmodelled else other if other.unmodelled else OPAQUE
    joined = one._replace(reads=one.reads or other.reads, many=one.many or other.many)
    if (one.result, one.aliases, one.guessed) == (other.result, other.aliases, other.guessed):
        return joined
    same = one.aliases == other.aliases
    guessed = one.guessed or other.guessed or not same
    aliases = one.aliases if same else None
    return joined._replace(result=Result.EITHER, aliases=aliases, guessed=guessed)


_RESULT: dict[str, Any] = dict.fromkeys(("result", "aliases", "reads", "many", "guessed"))


def overloads_of(target: str, keywords: tuple[str, ...]) -> list[Any]:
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


def only_in_torchscript(operator: Any) -> bool:
    return not torch._C._dispatch_has_kernel(operator.name())


def _of_overload(operator: Any, rule: Rule) -> Effects:
    schema = operator._schema
    many = len(schema.returns) > 1 or any("List" in str(r.type) for r in schema.returns)
    if rule in FIXED:
        return FIXED[rule]._replace(many=True) if many else FIXED[rule]
    parameters = {
        a.name: Parameter(a.name, None if a.kwarg_only else position, _hashable(a.default_value))
        for position, a in enumerate(schema.arguments)
    }
    annotated = [a for a in schema.arguments if a.alias_info]
    writes = tuple(parameters[a.name] for a in annotated if a.alias_info.is_write)
    if rule in (Rule.LAUNCH, Rule.RECEIVE, Rule.BLOCKING):
        return _launch(schema.name, list(parameters.values()), writes, rule)._replace(many=many)
    if only_in_torchscript(operator):
        return OPAQUE  # Their schemas leave out writes and draws.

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
        return OPAQUE

    if torch.Tag.inplace_view in operator.tags:
        kept = writes if "resize" in schema.name else ()
        effects = effects._replace(reads=bool(kept), writes=kept, reshapes=writes)
    if outs := tuple(p for p in writes if p.position is None or p.name == "out"):
        effects = effects._replace(reshapes=outs)  # `out=` is resized to fit.
    if rule is Rule.RUNNING_STATISTICS and "running_mean" in parameters:
        hidden = (parameters["running_mean"], parameters["running_var"])
        switch = None if outs else parameters.get("training", parameters.get("use_input_stats"))
        effects = effects._replace(writes=(*writes, *hidden), switch=switch)
    seeded = torch.Tag.nondeterministic_seeded in operator.tags or "generator" in parameters
    if seeded or rule is Rule.RANDOM:
        switch = None if writes else parameters.get("dropout_p", parameters.get("train"))
        effects = effects._replace(random=True, switch=switch)
    return effects


def _hashable(default: Any) -> Any:
    return tuple(default) if isinstance(default, list) else default


def _launch(
    name: str, parameters: Sequence[Parameter], writes: tuple[Parameter, ...], rule: Rule
) -> Effects:
    if rule is Rule.RECEIVE:
        writes = (parameters[0],)
    return Effects(
        Result.SAME if writes else Result.FRESH,
        writes,
        writes=writes,
        launch=tuple(
            p._replace(name=_LEGACY_NAMES.get(p.name, p.name), keyword=p.name) for p in parameters
        ),
        collective=name.partition("::")[2].removesuffix("_out").removesuffix("_"),
        packs=not writes and not name.endswith("isend"),
        blocking=rule is Rule.BLOCKING,
    )
