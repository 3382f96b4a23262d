"""Looks for a witness by running both graphs on small seeded data, with simulated collectives.

It reads the graphs' records and not their programs, so a fault in the reader cannot make a false
witness. It runs only listed operators of PyTorch's, on the CPU, and never the user's code.
"""

import operator
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from schedproof.proofs.values.evaluation import Members
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.records import Constant, NodeRecord, Records, Ref
from schedproof.specs.values.calls import GENERATOR
from schedproof.specs.values.operators import callee_of, dtype_named, thawed
from schedproof.specs.values.program import ValueProgram
from schedproof.specs.values.sources import labelled

_MOST_BYTES, _MOST_STEPS = 2**28, 50_000
#: Integers are drawn below each of these in turn, since they may be indices.
_INTEGER_BOUNDS = (64, 2)
_REDUCTIONS: dict[str, Any] = {
    "sum": lambda rows: rows.sum(0, dtype=rows.dtype),
    "avg": lambda rows: rows.mean(0),
    "product": lambda rows: rows.prod(0, dtype=rows.dtype),
    "max": lambda rows: rows.amax(0),
    "min": lambda rows: rows.amin(0),
}
#: By label, what one rank lets be seen.
_Seen = dict[str, torch.Tensor]
#: The name of a collective, its arguments and one payload.
_Offer = tuple[str, Mapping[str, Any], torch.Tensor]


class _CannotRunError(Exception):
    pass


class WrongResult(NamedTuple):
    label: str
    text: str


def tried(
    graphs: Sequence[Records],
    against: Sequence[Records],
    programs: Sequence[tuple[ValueProgram, ValueProgram]],
    members: Members,
) -> list[list[WrongResult]]:
    """For each rank, what came out differently. Nothing does if the graphs cannot be run."""
    every = [program for pair in programs for program in pair]
    views = [view for _, old in programs for view in old.inputs.values()]
    if (
        sum(storage.nbytes for program in every for storage in program.storages) > _MOST_BYTES
        or sum(len(program.steps) for program in every) > _MOST_STEPS
        or not all(program.sized for program in every)
        or len({view.device for view in views}) > 1
        or any(p.storages[v.storage].kind != "input" for p in every for v in p.inputs.values())
    ):
        return []
    olds = [old for _, old in programs]
    with _disable_current_modes(), torch.random.fork_rng(devices=[]), torch.no_grad():
        for bound in _INTEGER_BOUNDS:
            try:
                # What differs between the first two runs rests on uninitialised memory.
                before, again, after = (
                    _run(side, olds, members, bound, garbage)
                    for side, garbage in ((against, 3), (against, 0), (graphs, 3))
                )
            except _CannotRunError:
                break
            except Exception:  # Each operator refuses its arguments in its own way.
                continue
            return [_mismatches(*each) for each in zip(after, before, again, strict=True)]
    return []


def _mismatches(after: _Seen, before: _Seen, again: _Seen) -> list[WrongResult]:
    found = []
    for label, then in before.items():
        now = after.get(label)
        if now is None or (now.shape, now.dtype) != (then.shape, then.dtype) or not then.numel():
            continue
        wrong = (now != then) & (again[label] == then)
        if then.is_floating_point():  # A difference that rounding could explain is no witness.
            ours, theirs = now.double(), then.double()
            scale = theirs.nan_to_num(0, 0, 0).abs().max().item()
            tolerance = min(torch.finfo(then.dtype).eps * 2**9, 2**-5) * max(scale, 1e-3)
            wrong &= ~((ours - theirs).abs() <= tolerance)
        if not wrong.any():
            continue
        index = tuple(wrong.nonzero()[0].tolist())
        name = f"element {list(index)} of {label}" if index else label
        text = f"{name} is {now[index].item():.6g}, and was {then[index].item():.6g}"
        found.append(
            WrongResult(label, f"{label} ends up different" if label == GENERATOR else text)
        )
    return found


def _run(
    graphs: Sequence[Records],
    programs: Sequence[ValueProgram],
    members: Members,
    bound: int,
    garbage: int,
) -> list[_Seen]:
    seen: list[_Seen] = [{} for _ in graphs]
    running, states = [], []
    for rank, (graph, program) in enumerate(zip(graphs, programs, strict=True)):
        torch.default_generator.manual_seed(rank)
        running.append(_rank(graph, _inputs(program, bound), garbage, seen[rank]))
        states.append(torch.get_rng_state())
    waiting: dict[object, dict[int, _Offer]] = defaultdict(dict)
    ready: list[tuple[int, Any]] = [(rank, None) for rank in range(len(graphs))]
    while ready:
        rank, answer = ready.pop()
        torch.set_rng_state(states[rank])
        try:
            offer = running[rank].send(answer)
        except StopIteration:
            continue
        states[rank] = torch.get_rng_state()
        group = members[rank][name := str(offer[1]["group_name"])]
        arrived = waiting[name, group]
        arrived[rank] = offer
        if len(arrived) == len(group):
            ready += zip(group, _collective([arrived.pop(each) for each in group]), strict=True)
    if any(waiting.values()):
        raise _CannotRunError
    return seen


def _inputs(program: ValueProgram, bound: int) -> _Seen:
    storages, tensors = {}, {}
    for label, view in program.inputs.items():
        dtype = dtype_named(view.dtype)
        if view.storage not in storages:
            size = (-(-program.storages[view.storage].nbytes // view.itemsize),)
            most = 2 if dtype is torch.bool else bound
            data = torch.randn(size) if dtype.is_floating_point else torch.randint(most, size)
            storages[view.storage] = data.to(dtype)
        data = storages[view.storage]
        if data.dtype != dtype:
            raise _CannotRunError
        tensors[label] = data.as_strided(view.shape, view.strides, view.offset)
    return tensors


def _rank(
    graph: Records, inputs: _Seen, garbage: int, seen: _Seen
) -> Generator[_Offer, torch.Tensor, None]:
    values = {node.name: inputs[label] for label, node in labelled(graph)}

    def resolve(value: Any) -> Any:
        if isinstance(value, Ref | Constant):
            return values[value.name] if isinstance(value, Ref) else thawed(value, "cpu")
        if isinstance(value, Mapping):
            return {key: resolve(item) for key, item in value.items()}
        return type(value)(map(resolve, value)) if isinstance(value, tuple | list) else value

    for node in graph:
        if node.kind == "output":
            outputs = [each for each in tree_leaves(resolve(node.args)) if torch.is_tensor(each)]
            seen |= {f"output {index}": each for index, each in enumerate(outputs)} | inputs
            seen[GENERATOR] = torch.get_rng_state()
        if not node.kind.startswith("call"):
            continue
        effects = effects_of(node)
        if effects.opaque or effects.declared or effects.blocking:
            raise _CannotRunError
        result: Any
        if effects.wait:
            result = resolve(node.args[0])
        elif effects.launch is None:
            result = _call(node, resolve(node.args), resolve(node.kwargs), garbage)
        else:
            given = {each.name: resolve(each.of(node)) for each in effects.launch}
            payload, result = next(iter(given.values())), []
            for each in tree_leaves(payload):
                result.append((yield effects.collective.removesuffix("_coalesced"), given, each))
            if targets := tree_leaves([resolve(each.of(node)) for each in effects.writes]):
                if not all(target.is_contiguous() for target in targets):
                    raise _CannotRunError
                result = [t.copy_(r.view_as(t)) for t, r in zip(targets, result, strict=True)]
            result = result[0] if torch.is_tensor(payload) else result
        values[node.name] = result


def _call(node: NodeRecord, args: Any, kwargs: Any, garbage: int) -> Any:
    callee = callee_of(node.kind, node.target)
    if callee.name == "getitem":
        return operator.getitem(*args)
    if not callee.runnable or callee.function is None:
        raise _CannotRunError
    if "device" in kwargs:  # It may be spelt as a text or a number, which `thawed` never sees.
        kwargs = kwargs | {"device": "cpu"}
    result = callee.function(*args, **kwargs)
    return result.fill_(garbage) if "empty" in callee.name else result


def _collective(offers: Sequence[_Offer]) -> list[torch.Tensor]:
    name, given, _ = offers[0]
    payloads, size = [payload for _, _, payload in offers], len(offers)
    agreed = {(o[0], *map(o[1].get, ("reduce_op", "src", "group_size"))) for o in offers}
    if len(agreed) > 1 or given.get("group_size", size) != size:
        raise _CannotRunError
    if name == "all_to_all_single":
        sent = [payload.split(own["input_split_sizes"]) for _, own, payload in offers]
        arrived = [[parts[member] for parts in sent] for member in range(size)]
        # Copies of a lone rank need not fit each other, and a run that cannot happen shows nothing.
        takes = [list(own["output_split_sizes"]) for _, own, _ in offers]
        if takes != [list(map(len, parts)) for parts in arrived]:
            raise _CannotRunError
        results = list(map(torch.cat, arrived))
    elif name == "all_gather_into_tensor":
        results = [torch.cat(payloads)] * size
    elif name == "broadcast":
        results = [payloads[given["src"]]] * size
    elif name in ("all_reduce", "reduce_scatter_tensor"):
        reduced = _REDUCTIONS[given["reduce_op"]](torch.stack(payloads))
        results = [reduced] * size if name == "all_reduce" else list(reduced.chunk(size))
    else:
        raise _CannotRunError
    return [each.clone(memory_format=torch.contiguous_format) for each in results]
