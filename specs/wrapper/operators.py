"""Calls of `torch.ops`, by the same effects as the nodes of a graph.

The functional collectives are listed here too, so that most wrappers are read without torch.
"""

import math
from collections.abc import Sequence

from schedproof.specs.fx.effects import Effects, Parameter, Result, unknown_effects
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.program import PEERS, Call, Computed, Launch, Payload, Wait
from schedproof.specs.wrapper.invocation import Invocation
from schedproof.specs.wrapper.issuer import InPlaceGather, reading, writing_to
from schedproof.specs.wrapper.step import NotUnderstood
from schedproof.specs.wrapper.values import (
    ResultList,
    RunTimeValue,
    TensorValue,
    device_of,
    item_size,
    tensor_of,
    tensors_in,
)

_FUNCTIONAL = "torch.ops._c10d_functional."
#: What stands between each collective's payload and its group's name.
_PARAMETERS = {
    **dict.fromkeys(("all_reduce", "all_reduce_"), "reduce_op"),
    **dict.fromkeys(("all_reduce_coalesced", "all_reduce_coalesced_"), "reduce_op"),
    **{f"all_gather_into_tensor{end}": "group_size" for end in ("", "_out", "_coalesced")},
    **{f"reduce_scatter_tensor{end}": "reduce_op group_size" for end in ("", "_out", "_coalesced")},
    "all_to_all_single": "output_split_sizes input_split_sizes",
    **dict.fromkeys(("broadcast", "broadcast_"), "src"),
    "isend": "dst tag",
    "irecv": "src tag",
}
#: Out of place, these clone their input at the launch, and then work on the clone.
_CLONING = ("all_reduce", "all_reduce_coalesced", "broadcast")
_COPIES = ("copy", "copy_", "_foreach_copy", "_foreach_copy_", "to", "_to_copy", "device_put")
#: Of one operator, in a wrapper with streams.
_MOST_RESULTS = 16


def call_operator(target: str, call: Invocation) -> object:
    name = target.removeprefix(_FUNCTIONAL).removesuffix(".default")
    if name == "batch_p2p_ops":
        return _batch(call)
    node = NodeRecord(call.step.label, "call_function", target, tuple(call.args), dict(call.kwargs))
    if name == "wait_tensor":
        effects = Effects(wait=True)
    else:
        effects = functional_effects(name) if name in _PARAMETERS else _effects_from_torch(node)
    if effects.declared:
        call.issuer.assumptions[f"all that {call.step.operator} does is declared"] = None
    if effects.wait:
        call.issuer.wait(call.of_kind("wait"), call.tensor())
        return call.tensor()
    if effects.launch is not None:
        return _launch(call, node, effects)
    return _computed(call, node, effects)


def functional_effects(name: str) -> Effects:
    names = ["input", *_PARAMETERS[name].split(), "group_name"]
    launch = tuple(Parameter(each, position) for position, each in enumerate(names))
    writes = launch[:1] if name.endswith("_") or name == "irecv" else ()
    if name.endswith("_out"):
        writes = (Parameter("out", None),)
    return Effects(
        Result.SAME if writes else Result.FRESH,
        writes,
        writes=writes,
        many="coalesced" in name,
        launch=launch,
        collective=name.removesuffix("_out").removesuffix("_"),
        packs=not writes and name != "isend",
    )


def _effects_from_torch(node: NodeRecord) -> Effects:
    try:
        from schedproof.specs.fx.node_effects import effects_of
    except ImportError:
        raise NotUnderstood("its operator's schema needs the extra schedproof[torch]") from None
    effects = effects_of(node)
    if effects.unmodelled or (effects.barrier and not effects.opaque):
        raise NotUnderstood("its operator cannot be modelled yet")
    if effects.opaque:
        raise NotUnderstood(f"it calls {unknown_effects([node.target.removeprefix('torch.ops.')])}")
    return effects


def _given(node: NodeRecord, parameters: Sequence[Parameter]) -> list[TensorValue]:
    return tensors_in([each.of(node) for each in parameters])


def _computed(call: Invocation, node: NodeRecord, effects: Effects) -> object:
    given = call.tensors()
    written = _given(node, effects.writes) if effects.active(node) else []
    # `out=` is resized only if it does not fit, and Inductor allocates it to fit.
    if any(each.position is not None and each.name != "out" for each in effects.reshapes):
        raise NotUnderstood("it changes the layout of a tensor in place")
    aliased = given if effects.aliases is None else _given(node, effects.aliases)
    placed = call.args[1:2] if _copy_blocks(call) is not None else ()
    device = device_of(call.kwargs.get("device", next(iter(placed), None))) or next(
        (t.storage.device for t in given), None
    )

    def result(name: str) -> TensorValue:
        if effects.result in (Result.VIEW, Result.RESTRIDED) and len(aliased) == 1:
            [base] = aliased
            cause = f"which bytes of {base.storage.name} the result of {node.name} has"
            narrow = base.place.part if effects.result is Result.VIEW else base.place.elsewhere
            # A variable may hold several views in turn, and an item may go to no variable at all.
            place = narrow(call.issuer.unique(f"the view {name}"), cause)
            return TensorValue(base.storage, place, base.dtype, offset=None)
        tensor = call.issuer.allocate(call.step, name, None, device)
        if effects.result is not Result.FRESH:
            bases = (each for t in aliased for each in (t.storage, *t.storage.perhaps))
            tensor.storage.perhaps = tuple(dict.fromkeys(bases))
            tensor.storage.doubt = f"whether {node.name} returns a copy or its argument"
        return tensor

    issuer = call.issuer
    stream = issuer.stream_for(given)
    accesses = [*reading(given if effects.reads else ()), *writing_to(written)]

    def filled(name: str) -> TensorValue:
        tensor = result(name)
        if tensor.offset is not None:
            accesses.append(Access(tensor.place, Mode.WRITE))
        return tensor

    value: object
    if effects.many:
        # With streams, it matters that all results are allocated and written here.
        made = range(_MOST_RESULTS if issuer.has_streams else 0)
        items = {index: filled(f"{call.step.result or node.name}[{index}]") for index in made}
        value = ResultList(_too_many if items else result, items)
    elif effects.result is Result.SAME and len(aliased) == 1:
        value = aliased[0]
    else:
        value = filled(call.step.result or node.name)
        stream = issuer.stream_for([*given, value])
    if (blocks := _copy_blocks(call)) is None:
        issuer.issue(call.step, stream=stream, accesses=accesses)
    else:
        issuer.issue_copy(call.step, [*given, *tensors_in(value)], accesses, blocks=blocks)
    return value


def _copy_blocks(call: Invocation) -> bool | None:
    """None for an operator that takes no `non_blocking`, which is the first flag of each copy."""
    name = call.step.operator.split(".")[1]
    if "non_blocking" not in call.kwargs and name not in _COPIES:
        return None
    flags = (each for each in call.args if isinstance(each, bool | RunTimeValue))
    return call.kwargs.get("non_blocking", next(flags, False)) is False


def _too_many(name: str) -> TensorValue:
    raise NotUnderstood(f"with streams, an operator may have at most {_MOST_RESULTS} results")


def _launch(call: Invocation, node: NodeRecord, effects: Effects, batch: str = "") -> object:
    assert effects.launch is not None
    issuer, step = call.issuer, call.of_kind("launch")
    payload = effects.launch[0].of(node)
    sent = [tensor_of(each) for each in (payload if isinstance(payload, list) else [payload])]
    written = _given(node, effects.writes)
    if not sent or (effects.declared and effects.many):
        raise NotUnderstood("the tensors of its transfer are not known")
    if effects.result is Result.FRESH:
        like = sent if effects.many else sent[:1]
        results = [call.new(None if effects.declared else t.dtype, t.storage.device) for t in like]
    elif not (results := _given(node, effects.aliases or ())):
        raise NotUnderstood("it is given no tensor to fill")
    read = [t for t in call.tensors() if not any(t is each for each in written)]
    filled = [*written, *results] if effects.result is Result.FRESH else written
    clones = effects.packs and effects.collective in _CLONING
    transfer = [*reading(() if clones else read), *writing_to(filled)]
    if not effects.packs:
        cause = f"how {step.label} treats a tensor that is not contiguous"
        transfer = [Access(place.or_gaps(cause), mode) for place, mode in transfer]
    arguments = {each.name: _argument(each.of(node)) for each in effects.launch[1:]}
    payloads = tuple(
        Payload(t.dtype or "", t.shape if t.shape is not None else (None,)) for t in sent
    )
    stream = issuer.stream_for(sent)
    launch = issuer.issue(
        step,
        Launch,
        stream=stream,
        accesses=reading(read if clones else ()),
        call=Call(effects.collective, arguments, payloads),
        transfer=transfer,
        device=sent[0].storage.device,
        batch=batch,
    )
    assert isinstance(launch, Launch)
    if effects.blocking:
        issuer.issue(call.of_kind("wait"), Wait, stream=stream, awaits=[launch.name])
    else:
        issuer.list_work(launch, results, read)
    if effects.collective == "all_gather_into_tensor" and sent[0].storage is results[0].storage:
        issuer.gathers.append(InPlaceGather(launch, _part_of(sent[0], results[0])))
    if any(each.dtype is None for each in sent):
        issuer.assumptions["the ranks agree on the types that their wrappers do not state"] = None
    return results if effects.many else results[0]


def _part_of(sent: TensorValue, out: TensorValue) -> float | None:
    if sent.offset is None or out.offset is None:
        return None
    if sent.offset == out.offset:
        return 0
    if sent.shape is None or not all(sent.shape):
        return None
    size = math.prod(filter(None, sent.shape)) * item_size(sent.dtype)
    return (sent.offset - out.offset) / size


def _batch(call: Invocation) -> list[object]:
    columns = [call.argument(position) for position in range(4)]
    if not all(isinstance(each, list) and len(each) == len(columns[0]) for each in columns):
        raise NotUnderstood("its lists differ in length")
    batch, results = call.issuer.unique(f"the batch at line {call.step.line}"), []
    for name, peer, tag, tensor in zip(*columns, strict=True):
        if not isinstance(name, str) or name not in PEERS:
            raise NotUnderstood("a batch holds only isend and irecv")
        args = (tensor, peer, tag, call.argument(4))
        node = NodeRecord(call.step.label, "call_function", _FUNCTIONAL + name, args)
        results.append(_launch(call._replace(args=args), node, functional_effects(name), batch))
    return results


def _argument(value: object) -> object:
    return [_scalar(each) for each in value] if isinstance(value, list) else _scalar(value)


def _scalar(value: object) -> object:
    if isinstance(value, int | str):
        return value
    return Computed(value.text if isinstance(value, RunTimeValue) else "a value")
