"""Joins the ranks' shards into the whole model.

Generated modules get a copy, so the rule of `runtime` holds here too.
"""

import datetime
import itertools
import types
from typing import Any

import torch

from schedproof.core.inline.collectives import all_gather, all_reduce
from schedproof.core.inline.training_state import mark_shard, sharding_of


def full_state_dict(model: Any, *, rank0_only: bool = False) -> Any:
    """A copy of the whole model's state on the CPU. Every rank must call this.

    With `rank0_only`, only the first rank of each replica gets it, and the others an empty dict.
    """
    sharding = sharding_of(model)
    return joined_state(sharding, sharding.model().state_dict(), rank0_only, copy=True)


def joined_state(sharding: Any, state: Any, rank0_only: bool, *, copy: bool) -> Any:
    """Gathers one tensor at a time, so that no device ever holds the whole model."""
    keeps = not rank0_only or all(sharding.groups[axis].rank() == 0 for axis in sharding.axes)
    joined, tied = {}, {}
    for key, tensor in state.items():
        identity = tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape
        if identity not in tied:
            if hasattr(tensor, "place"):
                tied[identity] = joined_tensor(sharding, tensor, rank0_only, keeps)
            else:
                tied[identity] = tensor.to("cpu", copy=copy) if keeps else None
        joined[key] = tied[identity]
    return joined if keeps else {}


def joined_tensor(sharding: Any, shard: Any, rank0_only: bool, keeps: bool) -> Any:
    name, shape, axes, _ = shard.place
    parts = shard.as_subclass(torch.Tensor).contiguous()
    for axis in reversed(axes):  # Each axis adds a leading dimension.
        group = sharding.groups[axis]
        if not rank0_only:
            parts = all_gather(parts[None], group)
        elif group.rank() == 0:
            own, parts = parts, parts.new_empty(group.size(), *parts.shape)
            torch.distributed.gather(own, list(parts), group=group, group_dst=0)
        else:
            torch.distributed.gather(parts, group=group, group_dst=0)
            return None
    if not keeps:
        return None
    whole = parts.new_empty(shape, device="cpu")
    for ranks in itertools.product(*map(range, parts.shape[: len(axes)])):
        peer = {
            axis: types.SimpleNamespace(rank=lambda rank=rank: rank)
            for axis, rank in zip(axes, ranks, strict=True)
        }
        for in_whole, in_shard in sharding.layout(name, shape, peer)[2]:
            whole[in_whole] = parts[ranks][in_shard]
    return whole


def save_whole_model(
    sharding: Any,
    model: Any,
    save_directory: Any,
    is_main_process: bool = True,
    state_dict: Any = None,
    *args: Any,
    timeout: float = 60,
    **options: Any,
) -> None:
    """A shard's `save_pretrained`. Every rank must call it, unless it is given a whole state."""

    def save(state: Any) -> None:
        writer = stock_twin(model)
        arguments = save_directory, is_main_process, state, *args
        type(writer).save_pretrained(writer, *arguments, **options)

    own = model.state_dict()
    state = dict(own if state_dict is None else state_dict)
    shards = [key for key in state if hasattr(own.get(key), "place")]
    shards = [key for key in shards if state[key].shape == own[key].shape]
    if not shards:
        return save(state)
    state |= {key: mark_shard(state[key], own[key].place) for key in shards}
    groups = [sharding.groups[axis] for axis in sharding.axes]
    wait_for_savers(groups, timeout)

    def on_any_rank(fact: bool) -> bool:
        count = torch.tensor([int(fact)], device=own[shards[0]].device)
        for group in groups:
            count = all_reduce(count, group)
        return bool(count.item())

    # transformers writes on the world's rank 0 alone, so other replicas need gather nothing.
    writes = torch.distributed.get_rank() == 0
    if not on_any_rank(writes):
        if all(group.rank() == 0 for group in sharding.groups.values()):
            sharding.warn_once(
                "save_pretrained writes only on the world's rank 0, which holds no part of this "
                "model. To save from these ranks, call torch.save on full_state_dict(model)."
            )
        return None
    whole = joined_state(sharding, state, rank0_only=True, copy=False)
    try:
        if writes:
            save(whole)
    except Exception:
        on_any_rank(True)
        raise
    if on_any_rank(False):  # This also holds the others until the files are there.
        raise RuntimeError(f"rank 0 could not save the model to {save_directory}")
    return None


def stock_twin(model: Any) -> Any:
    """The stock model without weights, or `model` itself if transformers has none like it.

    transformers restores the published names and layouts of tensors only for its own classes.
    """
    import copy

    import transformers

    kind = getattr(transformers, type(model).__name__, None)
    if kind is None or not type(model.config).__module__.startswith("transformers."):
        return model
    with torch.device("meta"):
        twin = kind._from_config(copy.deepcopy(model.config), dtype=model.dtype)
    if twin.state_dict().keys() != model.state_dict().keys():  # As with adapters.
        return model
    if model.can_generate():
        twin.generation_config = model.generation_config
    return twin


def wait_for_savers(groups: Any, timeout: float) -> None:
    """Raise on a first rank whose peers do not come.

    They meet in the store, since a collective could pair up with whatever the peers do instead.
    """
    if any(type(group) is not torch._C._distributed_c10d.ProcessGroup for group in groups):
        return  # A stand-in, as under `schedproof run`, which itself reports a missing rank.
    turns = []
    for group in groups:
        store, key = group.get_group_store(), f"save_pretrained/{group.rank()}"
        turns.append(store.add(key, 1))
        store.set(f"{key}/{turns[-1]}", "here")
    try:
        for group, turn in zip(groups, turns, strict=True):
            if group.rank() == 0:
                keys = [f"save_pretrained/{rank}/{turn}" for rank in range(group.size())]
                group.get_group_store().wait(keys, datetime.timedelta(seconds=timeout))
    except RuntimeError as error:
        for group in groups:  # The next call is this turn again.
            group.get_group_store().add(f"save_pretrained/{group.rank()}", -1)
        raise RuntimeError(
            f"every rank must call save_pretrained, and some did not within timeout={timeout} "
            "seconds. Or call full_state_dict(model) on every rank, and pass it as state_dict."
        ) from error
