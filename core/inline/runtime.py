"""The code that generated modules call. Each gets a copy of the definitions that it uses.

So nothing here may use a name other than those that `preamble` imports or copies.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from schedproof.core.inline.collectives import all_gather, all_reduce, all_to_all, reduce_scatter
from schedproof.core.inline.replicas import replicate
from schedproof.core.inline.training import prepare_training
from schedproof.specs.inline.steps import block_in_shard, block_in_whole, shard_start, shard_stop

PARALLEL_PLAN: list[dict[str, Any]] = []  # Each generated module has its own.


class SumForward(torch.autograd.Function):
    """Sum partial results over the group. Every rank then gets the same gradient."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> Any:
        return all_reduce(tensor, group)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


class SumBackward(torch.autograd.Function):
    """Pass on a replicated tensor, and sum the ranks' partial gradients of it."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> Any:
        ctx.group = group
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return all_reduce(gradient, ctx.group), None


class GatherSequence(torch.autograd.Function):
    """Join the ranks' slices of a [batch, heads, sequence, width] tensor."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> Any:
        ctx.group = group
        return all_gather(tensor.movedim(2, 0), group).movedim(0, 2).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return reduce_scatter(gradient.movedim(2, 0), ctx.group).movedim(0, 2), None


def all_features(tensor: torch.Tensor, group: Any) -> Any:
    return torch.cat(all_gather(tensor.unsqueeze(0), group).unbind(), -1)


def own_features(tensor: torch.Tensor, group: Any) -> Any:
    place = tensor.shape[-1], group.rank(), group.size()
    part = tensor[..., shard_start(*place) : shard_stop(*place)]
    return part.clone(memory_format=torch.contiguous_format)


class GatherFeatures(torch.autograd.Function):
    """Join the ranks' features. Every rank then gets the same gradient, and keeps its part."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> Any:
        ctx.group = group
        return all_features(tensor, group)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return own_features(gradient, ctx.group), None


class SplitFeatures(torch.autograd.Function):
    """Keep this rank's features of a replicated tensor, and join the ranks' gradients of them."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> Any:
        ctx.group = group
        return own_features(tensor, group)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return all_features(gradient, ctx.group), None


class ExchangeRows(torch.autograd.Function):
    """Send `sent[r]` rows to rank r and take `received[r]` from it. Gradients go the other way."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, sent: Any, received: Any, group: Any) -> Any:
        ctx.way_back = received, sent, group
        return all_to_all(rows, sent, received, group)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return all_to_all(gradient, *ctx.way_back), None, None, None


@contextmanager
def substituted(module: torch.nn.Module, parameters: dict[str, Any]) -> Iterator[None]:
    """Let the stock code see other values for some parameters, under their usual names."""
    advice = "apply FSDP to the whole model only, or under TP alone to whole layers too"
    places = []
    try:
        for path, value in parameters.items():
            parent, _, name = path.rpartition(".")
            owner = module.get_submodule(parent)
            # FSDP1 sets plain attributes, which hide the parameters of the same names.
            tables = [table for table in (owner.__dict__, owner._parameters) if name in table]
            if not tables:
                raise ValueError(f"a wrapper hides {path} from the parallel code: {advice}")
            for table in tables:
                places.append((path, table, name, table[name], value))
                table[name] = value
        yield
        # FSDP around an inner module sets that module's parameters anew when it is called.
        for path, table, name, _, value in places:
            if name not in table or table[name] is not value:
                raise ValueError(
                    f"{path} was replaced in forward, so the result is wrong: {advice}"
                )
    finally:
        for _, table, name, original, value in reversed(places):
            if name in table and table[name] is value:
                table[name] = original


def with_summed_gradients(model: torch.nn.Module, group: Any) -> dict[str, Any]:
    """Stand-ins for all parameters but the split experts', whose gradients are summed."""
    if not torch.is_grad_enabled():
        return {}
    summed, stand_ins = {}, {}
    for path, module in model.named_modules():
        checkpoint = getattr(module, "_gradient_checkpointing_func", None)
        active = module.training and getattr(module, "gradient_checkpointing", False)
        if active and getattr(checkpoint, "keywords", {}).get("use_reentrant", True):
            raise ValueError("reentrant checkpointing would skip the sum of gradients over ranks")
        if not getattr(module, "_fsdp_use_orig_params", True):
            raise ValueError("FSDP1 needs use_orig_params=True for the sum of gradients over ranks")
        if module is not model and getattr(module, "ep_group", None) is not None:
            continue
        for name, parameter in module.named_parameters(path, recurse=False):
            if id(parameter) not in summed:  # Tied parameters are summed once.
                summed[id(parameter)] = SumBackward.apply(parameter, group)  # type: ignore[no-untyped-call]
            stand_ins[name] = summed[id(parameter)]
    return stand_ins


def check_slice(tokens: torch.Tensor, group: Any, **given: Any) -> None:
    """Refuse what would be silently wrong on one slice of a sequence."""
    for name in ("cache", "past_key_values", "position_ids"):
        if given.get(name) is not None:
            raise ValueError(f"context parallelism takes no {name}, so it cannot generate")
    if given.get("use_cache"):
        raise ValueError("context parallelism takes no cache (use_cache), so it cannot generate")
    keep = given.get("logits_to_keep", 0)
    if not isinstance(keep, int) or keep:
        raise ValueError("context parallelism takes no logits_to_keep, so it cannot generate")
    if given.get("labels") is not None and given.get("shift_labels") is None:
        raise ValueError("under context parallelism labels cross slices: also pass shift_labels")
    mask = given.get("attention_mask")
    padded = mask is not None and not (torch.is_tensor(mask) and mask.dim() == 2 and mask.all())
    # One rank may be the only one at fault, and the others must not wait for it.
    facts = all_gather(torch.tensor([[*tokens.shape[:2], padded]], device=tokens.device), group)
    torch._assert_async((facts[:, 2] == 0).all(), "context parallelism takes no padding mask")
    torch._assert_async((facts == facts[0]).all(), "context parallelism needs equal slices")


def shard_layout(name: str, shape: Any, groups: Any) -> Any:
    """Where this rank's part of a tensor lies: `(whole shape, axes that cut it, boxes)`.

    `name` is a key of the state dict, `shape` is the whole tensor's or the shard's, and `groups`
    maps axes to groups. A box is two tuples of slices, `(in_whole, in_shard)`, and the boxes tile
    the shard. A tensor that is not cut has one box.
    """
    whole, axes = list(shape), []
    boxes = [([slice(0, size) for size in shape], [slice(0, size) for size in shape])]
    for entry in PARALLEL_PLAN:
        for path, cut in entry["split"].items():
            if not name.endswith(f".{path}") or name[: -len(path) - 1] not in entry["modules"]:
                continue
            dim, rank, degree = cut["dim"], groups[entry["axis"]].rank(), entry["degree"]
            pieces, passed = [], 0
            for size in cut["blocks"]:
                start = block_in_whole(passed, size, rank, degree)
                held, count = block_in_shard(passed, degree), size // degree
                pieces.append((slice(start, start + count), slice(held, held + count)))
                passed += size
            boxes = [
                ([*outer[:dim], there, *outer[dim + 1 :]], [*inner[:dim], here, *inner[dim + 1 :]])
                for outer, inner in boxes
                for there, here in pieces
            ]
            whole[dim] = passed
            axes.append(entry["axis"])
    return tuple(whole), tuple(axes), [(tuple(outer), tuple(inner)) for outer, inner in boxes]


def local_part(name: str, tensor: torch.Tensor, groups: Any) -> torch.Tensor:
    """This rank's part of a whole tensor: a view, unless it is packed."""
    whole, axes, boxes = shard_layout(name, tensor.shape, groups)
    if whole != tuple(tensor.shape):
        raise ValueError(f"{name} has the shape {list(tensor.shape)}, and not {list(whole)}")
    if len(boxes) == 1:
        return tensor[boxes[0][0]] if axes else tensor
    part = tensor.new_empty([span.stop for span in boxes[-1][1]])
    for in_whole, in_shard in boxes:
        part[in_shard] = tensor[in_whole]
    return part


def shard_state_dict(state_dict: Any, **groups: Any) -> dict[str, torch.Tensor]:
    """This rank's part of a whole state dict. `groups` are those given to `parallelize`."""
    return {name: local_part(name, tensor, groups) for name, tensor in state_dict.items()}


def parallelize(model: Any, **groups: Any) -> Any:
    """Cut a model of this file down to this rank's shard, in place: `parallelize(m, tp=group)`."""
    for entry in PARALLEL_PLAN:
        axis, degree = entry["axis"], entry["degree"]
        if axis not in groups or groups[axis].size() != degree:
            raise ValueError(f"this file needs a {axis} group of {degree} ranks")
        for module in map(model.get_submodule, entry["modules"]):
            if getattr(module, f"{axis}_group", None) is not None:
                raise ValueError("this model is a shard already")
            setattr(module, f"{axis}_group", groups[axis])
            if "class" in entry:
                # A subclass, such as an embedding that scales its rows, calls ours as its base.
                ours, stock = globals()[entry["class"]], type(module)
                plain = issubclass(ours, stock)
                module.__class__ = ours if plain else type(stock.__name__, (stock, ours), {})
            for name in entry["divide"]:
                setattr(module, name, getattr(module, name) // degree)
    shards = {}  # Tied parameters stay tied.
    for name, whole in list(model.named_parameters(remove_duplicate=False)):
        if not shard_layout(name, whole.shape, groups)[1]:
            continue
        if whole not in shards:
            part = local_part(name, whole.detach(), groups)
            part = part.clone(memory_format=torch.contiguous_format)
            shards[whole] = torch.nn.Parameter(part, whole.requires_grad)
            whole.replaced_by_shard = True  # An optimizer that holds it says so.
        path, _, attribute = name.rpartition(".")
        owner = model.get_submodule(path)
        setattr(owner, attribute, shards[whole])
        if type(owner) is torch.nn.Linear:  # The layers with a class of ours still look whole.
            owner.out_features, owner.in_features = owner.weight.shape
    if "dp" in groups:
        replicate(model, groups["dp"])
    prepare_training(model, groups, shard_layout)
    return model
