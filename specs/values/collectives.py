"""The collectives whose elements are followed, and async TP's operators, which contain one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from schedproof.specs.values.moves import cat, narrowed, require, reshaped
from schedproof.specs.values.program import Apply, Exchange, View
from schedproof.specs.values.tape import Tape, may_overlap

_KINDS = {
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_reduce": "all_reduce",
    "broadcast": "broadcast",
    "all_to_all_single": "all_to_all",
}
#: Multiplies two matrices as `aten.mm` does.
Multiply = Callable[[View, View], View]


def collective(tape: Tape, name: str, given: Mapping[str, Any], targets: Sequence[View]) -> Any:
    """`given` starts with the payload. `targets` are the arguments that the call fills, if any."""
    kind: Any = _KINDS.get(name.removesuffix("_coalesced"))
    payload = next(iter(given.values()))
    sources = [payload] if isinstance(payload, View) else list(payload)
    size, reduction, root = given.get("group_size"), given.get("reduce_op", ""), given.get("src", 0)
    require(kind and type(reduction) is str and type(root) is int and root >= 0)
    require(size is None or (type(size) is int and size > 0))
    require(len(targets) in (0, len(sources)) and all(type(each) is View for each in sources))
    if kind == "all_to_all":
        splits, theirs = given["input_split_sizes"], given["output_split_sizes"]
        require(splits and all(type(each) is int for each in splits) and len(set(splits)) == 1)
        require(list(splits) == list(theirs or ()) and payload.shape[:1] == (sum(splits),))
        size = len(splits)
    # Gloo fills a target as if it were contiguous, and a coalesced call fills all at once.
    require(all(target.dtype and target.is_contiguous() for target in targets))
    require(len({target.storage for target in targets}) == len(targets))
    template = Exchange(tape.node, kind, str(given["group_name"]), payload, payload, size)
    template = template._replace(reduction=reduction, root=root)
    shapes = [_result_shape(template, source) for source in sources]
    for source, target, shape in zip(sources, targets, shapes, strict=False):
        require(shape is not None and source.is_contiguous() and source.dtype == target.dtype)
        require(source._replace(shape=shape).numel == target.numel)
        require(kind == "all_gather" or source == target or not may_overlap(source, target))
    results = tuple(
        _exchanged(tape, template, source, targets[index] if targets else None)
        for index, source in enumerate(sources)
    )
    return results[0] if isinstance(payload, View) else results


def gather_then_multiply(
    tape: Tape,
    multiply: Multiply,
    sizes: Mapping[str, int],
    shard: View,
    weights: Sequence[View],
    gather_dim: int,
    group_name: str,
    *,
    return_A: bool = True,
) -> tuple[View | None, tuple[View, ...]]:
    require(group_name in sizes and -len(shard.shape) <= gather_dim < len(shard.shape))
    call = Exchange(tape.node, "all_gather", group_name, shard, shard, sizes[group_name])
    whole = _exchanged(tape, call, shard)
    if gather_dim % len(shard.shape):
        whole = cat(tape, _chunks(whole, 0, sizes[group_name]), gather_dim)
    products = tuple(_product(tape, multiply, whole, weight) for weight in weights)
    return whole if return_A else None, products


def multiply_then_scatter(
    tape: Tape,
    multiply: Multiply,
    sizes: Mapping[str, int],
    left: View,
    right: View,
    reduce_op: str,
    scatter_dim: int,
    group_name: str,
) -> View:
    require(group_name in sizes and -len(left.shape) <= scatter_dim < len(left.shape))
    product = _product(tape, multiply, left, right)
    if axis := scatter_dim % len(left.shape):
        product = cat(tape, _chunks(product, axis, sizes[group_name]))
    size = sizes[group_name]
    call = Exchange(tape.node, "reduce_scatter", group_name, product, product, size, reduce_op)
    return _exchanged(tape, call, product)


FUSED: dict[str, Callable[..., Any]] = {
    "symm_mem.fused_all_gather_matmul": gather_then_multiply,
    "symm_mem.fused_matmul_reduce_scatter": multiply_then_scatter,
}


def _product(tape: Tape, multiply: Multiply, left: View, right: View) -> View:
    require(len(left.shape) >= 2 and len(right.shape) == 2)
    rows = left if len(left.shape) == 2 else reshaped(tape, left, [-1, left.shape[-1]])
    return reshaped(tape, multiply(rows, right), [*left.shape[:-1], right.shape[1]])


def _chunks(whole: View, axis: int, count: int) -> list[View]:
    length, rest = divmod(whole.shape[axis], count)
    require(not rest)
    return [narrowed(whole, axis, index * length, length) for index in range(count)]


def _result_shape(call: Exchange, source: View) -> Any:
    """None for a cell."""
    if not source.dtype:
        return None
    if call.kind not in ("all_gather", "reduce_scatter"):
        return source.shape
    require(source.shape and call.size)
    assert call.size is not None
    rows, *rest = source.shape
    if call.kind == "all_gather":
        return (rows * call.size, *rest)
    require(rows % call.size == 0)
    return (rows // call.size, *rest)


def _exchanged(tape: Tape, call: Exchange, source: View, target: View | None = None) -> View:
    shape = _result_shape(call, source)
    if shape is None:
        # One text for a tensor of symbolic size, whether it travels alone or with others.
        target = tape.cell()
        function = f"{call.kind}({call.size}, {call.reduction!r}, {call.root})"
        tape.add(Apply(tape.node, function, (source,), (target,), call.group), [source], [target])
        return target
    target = target or tape.dense(source, shape)
    tape.add(call._replace(source=source, target=target), [source], [target])
    return target
