"""What a shard knows of its cuts, and tensors that tell a distributed checkpoint where they lie.

Generated modules get a copy, so the rule of `runtime` holds here too.
"""

import re
import sys
import warnings
import weakref
from typing import Any

import torch


class ModelSharding:
    """How one model is cut. `cuts` maps a cut parameter's name to its `shard_layout`."""

    def __init__(self, model: Any, groups: Any, layout: Any) -> None:
        self.model, self.groups, self.layout = weakref.ref(model), dict(groups), layout
        named = model.named_parameters(remove_duplicate=False)
        layouts = {name: layout(name, parameter.shape, groups) for name, parameter in named}
        self.cuts = {name: found for name, found in layouts.items() if found[1]}
        # On any other axis, ranks hold the same parameters and, after backward, the same gradients.
        self.axes = sorted({axis for _, axes, _ in self.cuts.values() for axis in axes})
        # Found through their modules, since a wrapper around a layer changes the names below it.
        self.owners = {name: model.get_submodule(name.rpartition(".")[0]) for name in self.cuts}
        self.known = weakref.WeakKeyDictionary(
            {module: set(module._parameters) for module in model.modules()}
        )
        self.optimizers: Any = weakref.WeakSet()
        self.warned: set[str] = set()

    def cut_parameters(self) -> Any:
        """Each cut parameter, with the name that it has in `cuts`."""
        found: dict[Any, str] = {}
        for name, owner in self.owners.items():
            attribute = name.rpartition(".")[2]
            if torch.nn.utils.parametrize.is_parametrized(owner, attribute):
                owner, attribute = owner.parametrizations[attribute], "original"
            if (parameter := owner._parameters.get(attribute)) is not None:
                found.setdefault(parameter, name)
        return found

    def is_first_holder(self, name: Any) -> bool:
        """Whether this is the first of the ranks that hold this same part of a parameter."""
        cut_on = self.cuts[name][1] if name in self.cuts else ()
        return all(self.groups[axis].rank() == 0 for axis in self.axes if axis not in cut_on)

    def added_to_cut_modules(self) -> Any:
        """Parameters such as adapters', of which the plan knows neither the cut nor the sum."""
        model = self.model()
        return {
            parameter
            for region in (model.modules() if model is not None else ())
            if region is not model
            and any(getattr(region, f"{axis}_group", None) is not None for axis in self.axes)
            for module in region.modules()
            for name, parameter in module.named_parameters(recurse=False)
            if name not in self.known.get(module, ())
        }

    def warn_once(self, message: str) -> None:
        if message not in self.warned:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            self.warned.add(message)


def sharding_of(model: Any) -> Any:
    if not hasattr(model, "inline_sharding"):
        raise TypeError(
            f"expected the model that load or parallelize returned, and got {type(model).__name__}"
        )
    return model.inline_sharding


class ShardOfWhole(torch.Tensor):
    """A state dict's view of a cut tensor, with the methods that distributed checkpoints ask for.

    It has the shard's shape, and `torch.save` stores it as a plain tensor. `place` is the
    parameter's name, followed by its `shard_layout`.
    """

    place: tuple[Any, ...]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            source = next((value for value in args if isinstance(value, cls)), None)
            if source is None or type(result) is not torch.Tensor:
                return result
            name = func.__name__.strip("_")
            # These leave each element where it is. An asynchronous save starts from new_empty.
            copies = "to cpu cuda clone detach contiguous pin_memory float double half bfloat16"
            others = "zeros_like empty_like add sub mul div lerp"
            kept = name in f"{copies} {others}".split() and result.shape == source.shape
            stager = "torch.distributed.checkpoint._state_dict_stager"
            if result is not args[0] and (kept or (name == "new_empty" and called_within(stager))):
                return mark_shard(result, source.place)
            return result

    def layout_under(self, key: str) -> Any:
        """The whole shape and the boxes. Under a key such as `rank1`, a shard is its own whole."""
        if names_a_rank(key):
            box = tuple(slice(0, size) for size in self.shape)
            return tuple(self.shape), [(box, box)]
        return self.place[1], self.place[3]

    def size(self, *args: Any, **kwargs: Any) -> Any:
        # The planner compares this with the saved tensor's size. torch's cache for staging would
        # copy shards into plain tensors, and fails instead when it is told the whole size.
        whole_for = ("checkpoint.default_planner", "_state_dict_utils")
        if sys._getframe(1).f_globals.get("__name__") in [
            f"torch.distributed.{module}" for module in whole_for
        ]:
            whole = self.layout_under(sys._getframe(1).f_locals.get("fqn", ""))[0]
            return torch.Size(whole) if not args else whole[args[0]]
        return super().size(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if called_within("torch.distributed.checkpoint._async_process_executor"):
            raise ValueError("shards cannot be saved by another process: use async_save's threads")
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __create_chunk_list__(self) -> Any:
        readers = called_within("torch.distributed.checkpoint.planner_helpers")
        return self.chunks_under(
            next((f.f_locals["fqn"] for f in readers if "fqn" in f.f_locals), "")
        )

    def chunks_under(self, key: str) -> Any:
        from torch.distributed.checkpoint.metadata import ChunkStorageMetadata

        return [
            ChunkStorageMetadata(
                torch.Size(span.start for span in in_whole),
                torch.Size(span.stop - span.start for span in in_whole),
            )
            for in_whole, _ in self.layout_under(key)[1]
        ]

    def __create_write_items__(self, fqn: str, _: Any) -> Any:
        from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
        from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

        properties = TensorProperties.create_from_tensor(self)
        size = torch.Size(self.layout_under(fqn)[0])
        return [
            WriteItem(
                MetadataIndex(fqn, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, size),
            )
            for chunk in self.chunks_under(fqn)
        ]

    def __get_tensor_shard__(self, index: Any) -> Any:
        frames = called_within("torch.distributed.checkpoint.filesystem")
        formats = [str(frame.f_locals.get("serialization_format")) for frame in frames]
        _, boxes = self.layout_under(index.fqn)
        if len(boxes) > 1 and any("SAFETENSORS" in each for each in formats):
            raise ValueError(
                f"torch's safetensors writer would keep one block of the packed {self.place[0]}: "
                "use its default format, or save_pretrained"
            )
        by_start = {tuple(span.start for span in outer): inner for outer, inner in boxes}
        return self.as_subclass(torch.Tensor)[by_start[tuple(index.offset)]]


def names_a_rank(key: str) -> bool:
    """Whether a program keeps its ranks' tensors apart in a distributed checkpoint."""
    return bool(re.search(r"(^|[./])rank[_-]?\d+[./]", key))


def mark_shard(tensor: torch.Tensor, place: Any) -> Any:
    marked = tensor.as_subclass(ShardOfWhole)
    marked.place = place
    return marked


def to_own_part(value: Any, whole: Any, axes: Any, boxes: Any) -> Any:
    """A stored value as this rank needs it: a plain tensor, and cut if it was whole."""
    if not torch.is_tensor(value):
        return value
    if tuple(value.shape) != whole:
        return value.as_subclass(torch.Tensor) if hasattr(value, "place") else value
    part = value.new_empty([span.stop for span in boxes[-1][1]])
    for in_whole, in_shard in boxes:
        part[in_shard] = value.detach()[in_whole]
    return part


def called_within(module: str) -> Any:
    """The running frames of a module's code."""
    frames = []
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") == module:
            frames.append(frame)
        frame = frame.f_back
    return frames
