"""Clipping for a shard, and the hooks that fit torch's training calls to it.

Generated modules get a copy, so the rule of `runtime` holds here too.
"""

import functools
import warnings
import weakref
from typing import Any

import torch

from schedproof.core.inline.collectives import all_gather
from schedproof.core.inline.training_state import (
    ModelSharding,
    called_within,
    mark_shard,
    names_a_rank,
    sharding_of,
    to_own_part,
)
from schedproof.core.inline.training_whole import save_whole_model


def prepare_training(model: Any, groups: Any, layout: Any) -> None:
    """Make a shard's stock calls right, or loud. `layout` is the model's `shard_layout`."""
    sharding = model.inline_sharding = ModelSharding(model, groups, layout)
    for module in model.modules():
        if hasattr(module, "save_pretrained"):
            module.save_pretrained = functools.partial(save_whole_model, sharding, module)
            module.resize_token_embeddings = functools.partial(resize_vocabulary, sharding, module)
    if not sharding.cuts:
        return  # Every rank has the whole model and the same gradients.
    for name, owner in sharding.owners.items():
        attribute = name.rpartition(".")[2]
        owner.register_state_dict_post_hook(
            functools.partial(after_state_dict, sharding, name, attribute)
        )
        owner.register_load_state_dict_pre_hook(
            functools.partial(before_load_state_dict, sharding, name, attribute)
        )
    watched_shards().add(model)


def clip_grad_norm_(model: Any, max_norm: float, *, norm_type: float = 2.0) -> torch.Tensor:
    """Clip by the whole model's gradient norm, and return that norm. Every rank must call this."""
    sharding = sharding_of(model)
    if not norm_type > 0:
        raise ValueError(f"norm_type must be above 0, and is {norm_type}")
    parameters = list(sharding.model().parameters())  # A tied parameter is listed once.
    names = sharding.cut_parameters()
    # The zero keeps a rank without gradients in the collectives, with the others' dtype.
    dtype = functools.reduce(torch.promote_types, [p.dtype for p in parameters], torch.float32)
    norms = [parameters[0].new_zeros((), dtype=dtype)]
    with torch.no_grad():
        for parameter in parameters:
            if parameter.grad is not None and sharding.is_first_holder(names.get(parameter)):
                norms.append(torch.linalg.vector_norm(parameter.grad, norm_type, dtype=dtype))
        total: torch.Tensor = torch.linalg.vector_norm(torch.stack(norms), norm_type)
        # Gathered and not reduced, so that all ranks add the same numbers in the same order.
        for axis in sharding.axes:
            parts = all_gather(total.reshape(1), sharding.groups[axis])
            total = torch.linalg.vector_norm(parts, norm_type)
        torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, total)
    return total


def resize_vocabulary(sharding: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    cut = sharding.cut_parameters()
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    if any(end is not None and end.weight in cut for end in ends):
        raise ValueError(
            "this shard holds a part of the vocabulary: call resize_token_embeddings on the stock "
            "model, and generate the bundle from that"
        )
    return type(model).resize_token_embeddings(model, *args, **kwargs)


def after_state_dict(
    sharding: Any, name: str, attribute: str, _: Any, state: Any, prefix: str, *__: Any
) -> None:
    tensor = state.get(prefix + attribute)
    if tensor is not None and not isinstance(tensor, torch.nn.Parameter):
        state[prefix + attribute] = mark_shard(tensor, (name, *sharding.cuts[name]))
        warn_if_taken_for_whole(sharding)


def before_load_state_dict(
    sharding: Any, name: str, attribute: str, _: Any, state: Any, prefix: str, *__: Any
) -> None:
    if prefix + attribute in state:
        state[prefix + attribute] = to_own_part(state[prefix + attribute], *sharding.cuts[name])


def watched_shards() -> Any:
    """The live shards of all generated files in this process.

    torch has no hook for a new optimizer, for DDP, for clipping or for a checkpoint, so the first
    call wraps one function of each. They change no result, and act only on these shards.
    """
    from torch.distributed.checkpoint import planner_helpers
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    optimizer: Any = torch.optim.Optimizer
    if hasattr(optimizer, "inline_shards"):
        return optimizer.inline_shards
    shards: Any = weakref.WeakSet()
    clipping: Any = torch.nn.utils.clip_grad
    add_group = optimizer.add_param_group
    group_tensors = clipping._group_tensors_by_device_and_dtype
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    start_ddp = ddp.__init__
    planning: Any = planner_helpers
    plan_plain_tensor = planning._create_write_item_for_tensor
    stepped: Any = weakref.WeakSet()

    def plan_replica(fqn: str, tensor: torch.Tensor) -> Any:
        warn_of_plain_shard([model.inline_sharding for model in shards], fqn, tensor)
        return plan_plain_tensor(fqn, tensor)

    def before_any_step(stepping: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling() and stepping not in stepped:
            stepped.add(stepping)
            warn_of_replaced_parameters(stepping)

    @functools.wraps(start_ddp)
    def init_ddp(self: Any, *args: Any, **kwargs: Any) -> None:
        start_ddp(self, *args, **kwargs)
        for model in shards:
            warn_of_ddp(model.inline_sharding, self)

    @functools.wraps(add_group)
    def add_param_group(self: Any, param_group: Any) -> None:
        add_group(self, param_group)
        for model in shards:
            watch_optimizer(model.inline_sharding, self)

    # Both clip_grad_norm_ and get_total_norm come through here, however they were imported.
    def group_for_clipping(lists: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and shards:
            frames = called_within(clipping.__name__)
            if any(frame.f_code.co_name == "_get_total_norm" for frame in frames):
                for model in shards:
                    warn_of_stock_norm(model.inline_sharding, lists[0])
        return group_tensors(lists, *args, **kwargs)

    optimizer.inline_shards, optimizer.add_param_group = shards, add_param_group
    clipping._group_tensors_by_device_and_dtype = group_for_clipping
    ddp.__init__ = init_ddp
    planning._create_write_item_for_tensor = plan_replica
    register_optimizer_step_pre_hook(before_any_step)
    return shards


def warn_of_plain_shard(shardings: Any, key: str, tensor: torch.Tensor) -> None:
    """A shard that has lost its place is known by its name in the key, and by its shape."""
    message = (
        "A distributed checkpoint takes plain tensors for replicas, and keeps only one rank's "
        "shard. Give it those of model.state_dict() and optimizer.state_dict()."
    )
    if names_a_rank(key):
        return
    alike = [
        sharding
        for sharding in shardings
        for name, (_, _, boxes) in sharding.cuts.items()
        if f".{name}." in f".{key}." and list(tensor.shape) == [s.stop for s in boxes[-1][1]]
    ]
    if unwarned := [sharding for sharding in alike if message not in sharding.warned]:
        unwarned[0].warn_once(message)  # Nothing tells which of these models it came from.
        for sharding in unwarned:
            sharding.warned.add(message)


def warn_of_replaced_parameters(optimizer: Any) -> None:
    held = (parameter for group in optimizer.param_groups for parameter in group["params"])
    if any(hasattr(parameter, "replaced_by_shard") for parameter in held):
        warnings.warn(
            "This optimizer holds whole parameters that parallelize has replaced, so it does not "
            "train their shards. Create the optimizer after parallelize.",
            RuntimeWarning,
            stacklevel=2,
        )


def warn_of_ddp(sharding: Any, wrapper: Any) -> None:
    if sharding.cut_parameters().keys().isdisjoint(wrapper.parameters()):
        return
    ranks = torch.distributed.get_process_group_ranks
    copies = set(ranks(wrapper.process_group))
    if any(len(copies.intersection(ranks(sharding.groups[axis]))) > 1 for axis in sharding.axes):
        sharding.warn_once(
            "DistributedDataParallel takes different shards for copies, and overwrites them. "
            "Call load with a mesh that has a dp dimension and average_gradients=True, "
            "or parallelize with dp=group."
        )


def warn_of_stock_norm(sharding: Any, tensors: Any) -> None:
    given = set(map(id, tensors))
    if any(id(parameter.grad) in given for parameter in sharding.cut_parameters()):
        sharding.warn_once(
            "torch's clip_grad_norm_ and get_total_norm see only this rank's shard, so the norm is "
            "wrong and the ranks drift apart. Call clip_grad_norm_(model, max_norm), from "
            "schedproof.core.inline or the generated file."
        )


def watch_optimizer(sharding: Any, optimizer: Any) -> None:
    """Let an optimizer of cut parameters save and load its state as the model does."""
    held = {
        parameter for parameter in optimizer.param_groups[-1]["params"] if parameter.requires_grad
    }
    if (held & sharding.added_to_cut_modules()) - sharding.cut_parameters().keys():
        sharding.warn_once(
            "Parameters that were added inside a split module, such as adapters, get only this "
            "rank's part of their gradient. Mark that module as replicated in the overrides."
        )
    if optimizer in sharding.optimizers:
        return
    if sharding.cut_parameters().keys().isdisjoint(optimizer.param_groups[-1]["params"]):
        return
    sharding.optimizers.add(optimizer)
    optimizer.register_state_dict_post_hook(functools.partial(after_optimizer_state, sharding))
    optimizer.register_load_state_dict_pre_hook(functools.partial(before_optimizer_load, sharding))
    optimizer.register_step_pre_hook(functools.partial(before_optimizer_step, sharding))
    kind = type(optimizer).__name__
    if any(part in kind.lower() for part in ("adafactor", "muon", "lbfgs", "lamb", "shampoo")):
        sharding.warn_once(
            f"{kind} works on whole matrices or the whole model, but sees only this rank's shard. "
            "Use an optimizer that treats each element alone, such as torch.optim.AdamW."
        )


def before_optimizer_step(sharding: Any, *_: Any) -> None:
    if not torch.compiler.is_compiling() and called_within("torch.amp.grad_scaler"):
        sharding.warn_once(
            "GradScaler looks for overflow only in this rank's shard, so ranks may skip different "
            "steps. Use torch.autocast with bfloat16, which needs no scaler."
        )


def after_optimizer_state(sharding: Any, optimizer: Any, saved: Any) -> None:
    for index, parameter, name in states_of_cut_parameters(sharding, optimizer, saved):
        state = saved["state"][index] = dict(saved["state"][index])  # It was the optimizer's own.
        for key, value in state.items():
            if torch.is_tensor(value) and value.shape == parameter.shape:
                state[key] = mark_shard(value, (name, *sharding.cuts[name]))
            elif isinstance(value, list | dict) or (torch.is_tensor(value) and value.numel() > 1):
                sharding.warn_once(
                    "Some of the optimizer's state lacks its parameter's shape, so a distributed "
                    "checkpoint keeps only one rank's. Call torch.save on each rank."
                )
        warn_if_taken_for_whole(sharding)


def before_optimizer_load(sharding: Any, optimizer: Any, saved: Any) -> None:
    states = saved["state"] = dict(saved["state"])  # It was the caller's.
    for index, _, name in states_of_cut_parameters(sharding, optimizer, saved):
        cut = sharding.cuts[name]
        states[index] = {key: to_own_part(value, *cut) for key, value in states[index].items()}


def states_of_cut_parameters(sharding: Any, optimizer: Any, saved: Any) -> Any:
    """For each cut parameter in an optimizer's state dict: its key there, itself and its name."""
    names = sharding.cut_parameters()
    # Groups that differ in length are torch's to refuse.
    return [
        (index, parameter, names[parameter])
        for live, stored in zip(optimizer.param_groups, saved["param_groups"], strict=False)
        for parameter, index in zip(live["params"], stored["params"], strict=False)
        if parameter in names and index in saved["state"]
    ]


def warn_if_taken_for_whole(sharding: Any) -> None:
    """torch's `full_state_dict` option gathers only its own kinds of sharded tensor."""
    frames = called_within("torch.distributed.checkpoint.state_dict")
    if any(getattr(frame.f_locals.get("info"), "full_state_dict", False) for frame in frames):
        sharding.warn_once(
            "StateDictOptions(full_state_dict=True) leaves this model's shards as they are. "
            "Call full_state_dict(model), from schedproof.core.inline or the generated file."
        )
