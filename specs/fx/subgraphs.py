"""The effects of a higher-order operator, from the graphs or the operator that it is handed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from schedproof.specs.fx.aliases import places_of, values_of
from schedproof.specs.fx.effects import OPAQUE, Effects, Parameter, Result, bound
from schedproof.specs.fx.overrides import READS_PAST_VIEW, calls
from schedproof.specs.fx.records import Constant, NodeRecord, Records, Ref, refs, substituted
from schedproof.specs.fx.rng_calls import REPLAYS, SAVES, InnerCall, inner_call
from schedproof.specs.fx.schemas import overloads_of

HIGHER_ORDER = "torch.ops.higher_order."

EffectsOf = Callable[[NodeRecord], Effects]

#: These run one body once. Its inputs are their arguments from this position on.
_CALLS = {
    "wrap": 1,
    "tag_activation_checkpoint": 1,
    "wrap_activation_checkpoint": 1,
    "control_deps": 2,
    "invoke_subgraph": 2,
    "wrap_with_set_grad_enabled": 2,
    "wrap_with_autocast": 5,
}
_LOOPS = ("while_loop", "map_impl", "scan", "associative_scan")


def of_higher_order(node: NodeRecord, effects_of: EffectsOf) -> Effects:
    name = node.target.removeprefix(HIGHER_ORDER)
    if name in ("auto_functionalized", "auto_functionalized_v2"):
        return _functionalized(node, effects_of)
    if call := inner_call(name, node.args, node.kwargs):
        return _around_a_draw(node, name, call, effects_of)
    if name in _CALLS and len(node.bodies) == 1:
        operands = node.args[_CALLS[name] :]
        effects = _communication(node.bodies[0], operands, effects_of)
        effects = effects or _summary(node.bodies, operands, effects_of)
        if name == "control_deps" and not effects.opaque:
            # Its first argument only orders it, and may well be in flight.
            return effects._replace(operands=tuple(refs(operands)))
        return effects
    if name == "cond" and len(node.bodies) == 2 and len(node.args) == 4:
        return _summary(node.bodies, node.args[3], effects_of)
    if name in _LOOPS and len(node.bodies) == (2 if name == "while_loop" else 1):
        # What one round returns is the next one's input, so no input keeps its place.
        rounds = [_summary([b], [None] * len(_inputs(b)), effects_of) for b in node.bodies]
        if any(effects.opaque or effects.writes or effects.reshapes for effects in rounds):
            return _unknown(rounds)
        return Effects(Result.EITHER, None, random=any(e.random for e in rounds), guessed=True)
    return of_unknown_caller(node.bodies, effects_of)


def of_unknown_caller(bodies: Sequence[Records], effects_of: EffectsOf) -> Effects:
    """As an unknown call, with the modes that its bodies switch and the transfers they leave."""
    inner = []
    for body in bodies:
        effects = {node.name: effects_of(node) for node in body}
        inner += [effects[name] for name in _unended(body, effects)]
    return _unknown(inner)


def operands_of(node: NodeRecord) -> Sequence[Any] | None:
    """What it hands to a body by position, if it hands that its own arguments and nothing else."""
    if node.body:
        return node.args
    name = node.target.removeprefix(HIGHER_ORDER)
    if name == "cond" and len(node.args) == 4 and isinstance(node.args[3], tuple | list):
        return node.args[3]
    return node.args[_CALLS[name] :] if name in _CALLS else None


def _around_a_draw(node: NodeRecord, name: str, call: InnerCall, effects_of: EffectsOf) -> Effects:
    """A saved state is a result, so saving keeps its place among the draws even if none follows.

    A replay puts the generator back as it was. That does not cover one that the operator is given.
    """
    if not isinstance(call.operator, Constant):
        return OPAQUE
    inner = node._replace(target=call.operator.text, args=call.args, kwargs=call.kwargs)
    effects = effects_of(inner)
    if not _is_local(effects):
        return _unknown([effects])
    writes, reshapes = (
        tuple(bound(p.name, p.of(inner)) for p in parameters)
        for parameters in (effects.writes, effects.reshapes)
    )
    own_generator = any(
        Parameter("generator", None if argument.kwarg_only else position).of(inner) is not None
        for overload in overloads_of(inner.target, tuple(inner.kwargs))
        for position, argument in enumerate(overload._schema.arguments)
        if argument.name == "generator"
    )
    stock = inner.target.startswith("torch.ops.aten.")
    replayed = name == REPLAYS and (not effects.random or (stock and not own_generator))
    around = Effects(
        writes=writes, reshapes=reshapes, random=not replayed, many=effects.many or name == SAVES
    )
    if effects.result is Result.FRESH:
        return around
    return around._replace(result=Result.EITHER, aliases=None, guessed=True)


def _functionalized(node: NodeRecord, effects_of: EffectsOf) -> Effects:
    """It runs an operator on copies of what that would write."""
    if not node.args or not isinstance(node.args[0], Constant):
        return OPAQUE
    inner = effects_of(NodeRecord(node.name, node.kind, node.args[0].text, inputs=node.inputs))
    if not _is_local(inner):
        return _unknown([inner])
    # Only what the schema marks is copied. Any other declared write reaches the original.
    copied = {
        argument.name
        for overload in overloads_of(node.args[0].text, ())
        for argument in overload._schema.arguments
        if argument.is_write
    }
    writes, reshapes = (
        tuple(Parameter(p.name, None) for p in parameters if p.name not in copied)
        for parameters in (inner.writes, inner.reshapes)
    )
    effects = Effects(writes=writes, reshapes=reshapes, random=inner.random, many=True)
    if inner.result is Result.FRESH:
        return effects
    return effects._replace(result=Result.EITHER, aliases=None, guessed=True)


def _communication(body: Records, operands: Sequence[Any], effects_of: EffectsOf) -> Effects | None:
    """A body that is one launch or wait acts as that node."""
    inputs, rest = _inputs(body), [node for node in body if node.kind != "placeholder"]
    if len(rest) != 2 or rest[1].args != (Ref(rest[0].name),) or len(inputs) != len(operands):
        return None
    inner, effects = rest[0], effects_of(rest[0])
    if effects.launch is None and not effects.wait:
        return None
    outer = dict(zip(inputs, operands, strict=True))

    def lifted(parameters: Sequence[Parameter] | None) -> tuple[Parameter, ...]:
        return tuple(bound(p.name, substituted(p.of(inner), outer)) for p in parameters or ())

    return effects._replace(
        aliases=lifted(effects.aliases),
        writes=lifted(effects.writes),
        launch=lifted(effects.launch) or None,
    )


def _summary(bodies: Sequence[Records], operands: Any, effects_of: EffectsOf) -> Effects:
    """All that any of the bodies does to the operands."""
    found: dict[str, list[Parameter]] = {"writes": [], "reshapes": [], "aliases": []}
    random = guessed = entangled = False
    for body in bodies:
        effects = {node.name: effects_of(node) for node in body}
        if (
            not isinstance(operands, tuple | list)
            or len(_inputs(body)) != len(operands)
            or not all(map(_is_local, effects.values()))
            # These can reach memory outside the operands.
            or any(e.result is Result.RESTRIDED for e in effects.values())
            or any(calls(node, READS_PAST_VIEW) for node in body)
            or any(node.state for node in body)
            or any(node.kind == "get_attr" and (node.meta or node.is_tensor) for node in body)
        ):
            return of_unknown_caller(bodies, effects_of)
        values = values_of(body, effects)
        returned = [name for node in body if node.kind == "output" for name in refs(node.args)]
        touched: dict[str, list[str]] = {"writes": [], "reshapes": [], "aliases": returned}
        for node in body:
            inner = effects[node.name]
            touched["reshapes"] += refs([p.of(node) for p in inner.reshapes])
            if inner.active(node):
                touched["writes"] += refs([p.of(node) for p in inner.writes])
                random |= inner.random
        for role, names in touched.items():
            storages = {place.buffer for place in places_of(names, values)}
            found[role] += [
                bound(name, operand)
                for name, operand in zip(_inputs(body), operands, strict=True)
                if any(place.buffer in storages for place in values[name].places)
            ]
        results = [place.buffer for place in places_of(returned, values)]
        entangled |= len(set(results)) < len(results)
        unsure = any(inner.guessed for inner in effects.values())
        if unsure and (found["writes"] or found["reshapes"]):
            return OPAQUE
        guessed |= unsure or len(returned) > 1
    shares = entangled or bool(found["aliases"])
    return Effects(
        Result.EITHER if shares else Result.FRESH,
        tuple(found["aliases"]),
        writes=tuple(found["writes"]),
        reshapes=tuple(found["reshapes"]),
        random=random,
        guessed=shares and guessed,
    )


def _unended(body: Records, effects: Mapping[str, Effects]) -> list[str]:
    """Its nodes, without the launches that surely end inside. Its own check covers those."""
    waits = [node for node in body if effects[node.name].wait]
    waited = set(refs([p.of(node) for node in waits for p in effects[node.name].aliases or ()]))
    ended = {name for name, own in effects.items() if own.launch is not None and not own.many}
    return [name for name in effects if name not in ended or name not in waited]


def _inputs(body: Records) -> list[str]:
    return [node.name for node in body if node.kind == "placeholder"]


def _is_local(effects: Effects) -> bool:
    return not (effects.opaque or effects.barrier or effects.wait) and effects.launch is None


def _unknown(inner: Sequence[Effects]) -> Effects:
    """A transfer that is launched inside may still be in flight when the operator returns."""
    unmodelled = any(e.unmodelled or e.launch is not None for e in inner)
    return OPAQUE._replace(barrier=any(e.barrier for e in inner), unmodelled=unmodelled)
