"""The effects that users declare for their own operators and functions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload, OpOverloadPacket

from schedproof.specs.errors import InputError
from schedproof.specs.fx.effects import Effects, Parameter, Result, bound
from schedproof.specs.fx.spelling import function_name
from schedproof.specs.ranks.program import PEERS, WORLD

#: By name: the callee, and its effects. A closure is known by its address, so it is kept alive.
_DECLARED: dict[str, tuple[Any, Effects]] = {}

#: The functional operator that each kind of message meets as.
_MESSAGES = {"send": "isend", "receive": "irecv"}


def declare_effects(
    target: Callable[..., Any],
    *,
    writes: Sequence[str] = (),
    aliases: Sequence[str] = (),
    resizes: Sequence[str] = (),
    random: bool = False,
    communicates: Literal["send", "receive", "collective"] | None = None,
    group: str | None = None,
    peer: str | None = None,
    blocking: bool = True,
) -> None:
    """States all that `target` does beside reading its arguments. Proofs take this on trust.

    `target` is an operator, an overload packet, a `torch.library.custom_op` or a Python function.
    A later declaration replaces an earlier one. A wrong name or option raises `InputError`.

    `writes` names the parameters whose tensors it writes, and `aliases` those whose memory its
    result may share. What an operator's schema marks so counts too. `resizes` names those whose
    shape it changes or whose storage it frees. `random` says that it draws random numbers.

    If it `communicates`, its first parameter is the payload, and a receive lists what it fills in
    `writes`. `group` names the parameter that holds the process group's name; without it, the
    default group is meant. `peer` names the one that holds the other end's rank in that group.
    With `blocking=False` it only launches the transfer, and `wait_tensor` on its result ends it.
    """
    if isinstance(target, CustomOpDef):
        target = target._opoverload
    if not callable(target) or isinstance(target, type):
        raise InputError(f"declare_effects takes an operator or a function, not {target!r}")
    for option, flag in (("random", random), ("blocking", blocking)):
        if not isinstance(flag, bool):
            raise InputError(f"{option} must be True or False, not {flag!r}")
    if communicates not in (None, "collective", *_MESSAGES):
        raise InputError(
            f"communicates must be 'send', 'receive' or 'collective', not {communicates!r}"
        )
    if (peer is None) == (communicates in _MESSAGES):
        raise InputError("a send or a receive needs peer=, and nothing else takes it")
    if communicates is None and (group is not None or not blocking):
        raise InputError("group= and blocking= need communicates=")
    if communicates and (random or resizes):
        raise InputError("an operator that communicates can neither draw nor resize")

    packet = isinstance(target, OpOverloadPacket)
    callees = [getattr(target, o) for o in target.overloads()] if packet else [target]  # type: ignore[attr-defined]
    found = {}
    for callee in callees:
        signature = _Signature(callee)
        effects = signature.effects(writes, aliases, resizes)._replace(random=random)
        if communicates:
            effects = signature.launch(effects, communicates, group, peer)
        effects = effects._replace(blocking=bool(communicates) and blocking)
        found[signature.name] = (callee, effects)
    # A call through a packet is known only if it can mean one overload.
    whole = callees[0].overloadpacket if isinstance(callees[0], OpOverload) else None
    if whole is not None and len(whole.overloads()) == 1:
        found[function_name(whole)] = (whole, effects)
    _DECLARED.update(found)


def declared(target: str) -> Effects | None:
    if target not in _DECLARED:
        return None
    callee, effects = _DECLARED[target]
    # The name may have passed to another function since, as when a notebook's cell is run again.
    return effects if function_name(callee) == target else None


def declared_operators() -> list[tuple[str, Effects]]:
    """By name. Python functions are left out, since no compiled graph calls one."""
    declarations = sorted(_DECLARED.items())
    return [(name, said) for name, (callee, said) in declarations if isinstance(callee, OpOverload)]


class _Signature:
    def __init__(self, callee: Any) -> None:
        self.name = function_name(callee)
        self.parameters: dict[str, Parameter] = {}
        self.written: list[str] = []
        self.aliased: list[str] = []
        if isinstance(callee, OpOverload):
            self._read_schema(callee._schema)
            return
        try:
            listed = inspect.signature(callee).parameters.values()
        except ValueError:
            return
        for position, p in enumerate(listed):
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                place = None if p.kind is p.KEYWORD_ONLY else position
                default = None if p.default is p.empty else p.default
                self.parameters[p.name] = Parameter(p.name, place, default)

    def _read_schema(self, schema: Any) -> None:
        returns_alias = any(returned.alias_info for returned in schema.returns)
        for position, a in enumerate(schema.arguments):
            place = None if a.kwarg_only else position
            self.parameters[a.name] = Parameter(a.name, place, a.default_value)
            if a.alias_info and a.alias_info.is_write:
                self.written.append(a.name)
            if a.alias_info and returns_alias:
                self.aliased.append(a.name)

    def named(self, option: str, names: Any) -> tuple[Parameter, ...]:
        if isinstance(names, str) or not isinstance(names, Sequence):
            raise InputError(f"{option} must be a list of parameter names, not {names!r}")
        for name in names:
            if not isinstance(name, str) or name not in self.parameters:
                raise InputError(
                    f"{option} names {name!r}, but the named parameters of {self.name} are "
                    f"{list(self.parameters)}"
                )
        return tuple(self.parameters[name] for name in names)

    def effects(self, writes: Any, aliases: Any, resizes: Any) -> Effects:
        resized = self.named("resizes", resizes)
        written = (*self.named("writes", writes), *self.named("writes", self.written), *resized)
        aliased = (*self.named("aliases", aliases), *self.named("aliases", self.aliased))
        result = Result.EITHER if aliased else Result.FRESH
        return Effects(result, aliased, writes=written, reshapes=resized, declared=True)

    def launch(self, effects: Effects, kind: str, group: str | None, peer: str | None) -> Effects:
        def role(name: str, option: str, given: str | None) -> Parameter:
            return self.named(option, [given])[0]._replace(name=name, keyword=given)

        if not self.parameters:
            raise InputError(f"{self.name} has no named parameter to be its payload")
        payload = next(iter(self.parameters))
        launch = [role("input", "the payload", payload)]
        if group is None:
            launch.append(bound("group_name", WORLD))
        else:
            launch.append(role("group_name", "group", group))
        # Not by address, which differs between ranks, and never a functional collective's name.
        collective = "declared " + self.name.partition(" at 0x")[0].removeprefix("torch.ops.")
        if kind in _MESSAGES:
            collective = _MESSAGES[kind]
            launch += [role(PEERS[collective], "peer", peer), bound("tag", 0)]
        if len({p.name for p in effects.aliases or ()}) > 1:
            raise InputError("an operator that communicates can alias only one parameter")
        return effects._replace(
            result=Result.SAME if effects.aliases else Result.FRESH,
            launch=tuple(launch),
            collective=collective,
        )
