"""Find the attentions and MLPs that TP splits as a whole, with one sum at their end."""

from typing import Any

from torch import nn

from schedproof.core.inline import styles as st
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s

_HEAD_COUNTS = ("num_heads", "num_attention_heads", "num_key_value_heads", "num_kv_heads")
_PAIRED = (st.COLUMN, st.PACKED, st.ROW, st.PACKED_LAST)


def tensor_regions(model: Any, plan: dict[str, str], degree: int) -> list[s.TensorRegion]:
    parents = dict.fromkeys(path.rpartition(".")[0] for path in plan if plan[path] in _PAIRED)
    for path, style in plan.items():
        inside = any(f"{path}.".startswith(f"{parent}.") for parent in parents)
        if style in (st.SUMMED, st.SPLIT_EXPERTS) and not inside:
            raise InputError(f"{path} is {style}, but lies in no module with split linears")
    return [_region(model, parent, plan, degree) for parent in parents]


def cuts(region: s.TensorRegion) -> dict[str, tuple[int, tuple[int, ...]]]:
    """Each split parameter's dimension, and the whole sizes of its blocks along that."""
    found = {}
    for column in region.columns:
        blocks = column.blocks or (column.out_features,)
        found[weight_of(column)] = (2 if column.stacked else 0, blocks)
        if column.bias:
            found[f"{column.name}.bias"] = (0, blocks)
    found[weight_of(region.row)] = (1, (region.row.in_features,))
    if region.heads:
        found |= dict.fromkeys(region.per_head, (0, (region.heads.query,)))
    return found


def weight_of(linear: s.Linear) -> str:
    return linear.name if linear.stacked else f"{linear.name}.weight"


def head_counts(module: nn.Module, region: s.TensorRegion) -> list[str]:
    """The attributes in which an attention keeps its numbers of heads."""
    whole = (region.heads.query, region.heads.kv) if region.heads else ()
    return [name for name in _HEAD_COUNTS if vars(module).get(name) in whole]


def _region(model: Any, path: str, plan: dict[str, str], degree: int) -> s.TensorRegion:
    module = model.get_submodule(path)
    inside = {p.removeprefix(f"{path}."): plan[p] for p in plan if p.startswith(f"{path}.")}
    own = dict(module.named_parameters(recurse=False))
    columns: list[s.Linear] = []
    rows: list[s.Linear] = []
    per_head = []
    for name, style in inside.items():
        if style not in _PAIRED:
            continue
        if name in own and own[name].dim() == 3 and plan.get(path) == st.SPLIT_EXPERTS:
            # The styles name a Linear's dimensions, and these weights are [experts, in, out].
            _, inputs, outputs = own[name].shape
            blocks = _halves(outputs, f"{path}.{name}") if style == st.PACKED_LAST else ()
            stacked = s.Linear(name, inputs, outputs, False, blocks, stacked=True)
            (columns if style in (st.ROW, st.PACKED_LAST) else rows).append(stacked)
        elif name in own and style == st.COLUMN:
            per_head.append(name)
        elif style == st.PACKED_LAST:
            raise InputError(f"{path}.{name} is {style}, which suits only stacked experts' weights")
        else:
            (rows if style == st.ROW else columns).append(_linear(module, path, name, style))
    if not columns or len(rows) != 1:
        raise InputError(
            f"{path} has {len(columns)} colwise and {len(rows)} rowwise linears; "
            "it needs at least one colwise and exactly one rowwise"
        )
    row, heads = rows[0], _heads(module, rows[0])
    for name in per_head:
        if heads is None or own[name].shape != (heads.query,):
            raise InputError(f"{path}.{name} is colwise, but has not one value for each query head")
    sizes = [("KV heads", heads.kv), ("query heads", heads.query)] if heads else []
    sizes += [(f"outputs of {c.name}", n) for c in columns for n in c.blocks or (c.out_features,)]
    for what, size in (*sizes, (f"inputs of {row.name}", row.in_features)):
        if size % degree:
            raise InputError(f"tp={degree} does not divide the {size} {what} in {path}")
    # Only the row's partial sum leaves the module, so whatever else is in it, before the columns
    # or after them, gets a partial gradient. It makes no difference whether the plan lists it.
    split = {*per_head, *(linear.name for linear in (*columns, row))}
    names = [name for name, _ in module.named_parameters()]
    replicated = tuple(name for name in names if name.partition(".")[0] not in split)
    steps: tuple[s.TensorStep, ...] = (
        s.SumInputGradient(),
        *([s.SumGradients()] if replicated else []),
        s.Compute(),
        s.SumOutput(),
        *([s.AddBias()] if row.bias else []),
    )
    name = type(module).__name__
    return s.TensorRegion(
        name, (path,), degree, tuple(columns), row, replicated, heads, steps, tuple(per_head)
    )


def _linear(module: nn.Module, path: str, name: str, style: str) -> s.Linear:
    layer = getattr(module, name, None)
    if type(layer) is not nn.Linear or not name.isidentifier():
        kind = type(layer).__name__ if layer is not None else "nested layer"
        raise InputError(f"{path}.{name} is a {kind}; only a Linear attribute can be split")
    blocks = _halves(layer.out_features, f"{path}.{name}") if style == st.PACKED else ()
    return s.Linear(name, layer.in_features, layer.out_features, layer.bias is not None, blocks)


def _halves(outputs: int, path: str) -> tuple[int, ...]:
    if outputs % 2:
        raise InputError(f"{path} is packed, but its {outputs} outputs are not two equal blocks")
    return (outputs // 2,) * 2


def _heads(module: nn.Module, row: s.Linear) -> s.Heads | None:
    widths = (getattr(module, name, None) for name in ("v_head_dim", "head_dim", "head_size"))
    if not (width := next(filter(None, widths), None)):
        return None
    query = row.in_features // width
    return s.Heads(query, query // getattr(module, "num_key_value_groups", 1), width)
