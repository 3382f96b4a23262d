"""A pretrained model's tensors, under the model's own names, and not yet read."""

import copy
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch.distributed.checkpoint._hf_utils import CUSTOM_METADATA_KEY, SAVED_OFFSETS_KEY
from transformers import GenerationConfig, modeling_utils
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.distributed.checkpoint import is_sharded_checkpoint
from transformers.utils.hub import cached_file

from schedproof.core.inline.stock import cause
from schedproof.core.inline.stored import Stored, from_pieces, in_memory
from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import METADATA

#: The conversions that do nothing to their tensors but what `Stored` can put off.
_LAZY = (loading.MergeModulelist, loading.Concatenate, loading.Chunk, loading.Transpose)


class Pretrained:
    """The weights in a folder, or under a hub name. `stock` is their model, on the meta device."""

    def __init__(self, name: str | os.PathLike[str] | None, stock: Any) -> None:
        if name is None:
            raise InputError("the model has no pretrained weights on record: pass a state_dict")
        if Path(name).is_absolute() and not Path(name).is_dir():
            raise InputError(
                f'the weights\' folder {name} is gone: pass a state_dict, or correct "model" in '
                f"{METADATA}"
            )
        self.name, self._stock = os.fspath(name), stock
        self._saved: dict[str, Stored] = {}
        with self.reading():
            self._in_pieces = is_sharded_checkpoint(self.name)
            files = [] if self._in_pieces else self._files()
        if self._in_pieces:
            self._saved = self._joined_pieces()
        for file in files:
            with self.reading(f" from {Path(file).name}"):
                self._saved |= _opened(file)

    @contextmanager
    def reading(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The hub, the formats and the conversions each have their own.
            raise InputError(
                f"{self.name}: no weights could be read{place}: {cause(error)}"
            ) from error

    def dtype(self) -> torch.dtype:
        """That of the first floating-point tensor, as transformers takes it."""
        with self.reading():
            samples = (each.read((slice(0, 1),) * len(each.shape)) for each in self._saved.values())
            return next((t.dtype for t in samples if t.is_floating_point()), torch.float32)

    def generation_config(self) -> Any:
        with self.reading():
            try:
                return GenerationConfig.from_pretrained(self.name)
            except OSError:  # Older models keep these settings in their config.
                return GenerationConfig.from_pretrained(
                    self.name, config_file_name="config.json", _from_model_config=True
                )

    def tensors(self) -> Iterator[tuple[str, Stored]]:
        """As `from_pretrained` would convert them. Drop each before asking for the next."""
        if self._in_pieces:  # These have the model's own names and layouts.
            yield from self._saved.items()
            return
        for first, (converter, sources) in self._sources().items():
            if converter is None:
                yield first, sources[-1][1]
                continue
            converter = copy.deepcopy(converter)
            lazy = all(type(operation) in _LAZY for operation in converter.operations)
            for pattern, stored in sources:
                converter.collected_tensors[pattern].append(stored if lazy else stored.whole())
            converted = converter.convert(first, model=self._stock, config=self._stock.config)
            for name, value in converted.items():
                value = value[0] if isinstance(value, list) else value
                yield name, value if lazy else in_memory(value)

    def _joined_pieces(self) -> dict[str, Stored]:
        """What `save_pretrained(distributed_checkpoint=True)` wrote: a file for each rank."""
        pieces: dict[str, dict[tuple[int, ...], Stored]] = {}
        for file in sorted(Path(self.name).glob("shard-*.safetensors")):
            with self.reading(f" from {file.name}"):
                opened: Any = safe_open(file, framework="pt")
                places = json.loads(opened.metadata()[CUSTOM_METADATA_KEY])
                for key, piece in _opened(str(file)).items():
                    if math.prod(piece.shape):  # An uneven split leaves some ranks nothing.
                        pieces.setdefault(key, {})[tuple(places[key][SAVED_OFFSETS_KEY])] = piece
        joined = {}
        for key, grid in pieces.items():
            with self.reading(f" for {key}"):
                joined[key] = from_pieces(grid)
        return joined

    def _files(self) -> list[str]:
        config = self._stock.config
        files, _ = modeling_utils._get_resolved_checkpoint_files(
            self.name,
            variant=None,
            gguf_file=None,
            use_safetensors=None,
            user_agent=None,
            is_remote_code=self._stock.is_remote_code(),
            transformers_explicit_filename=getattr(config, "transformers_weights", None),
        )
        extra = (
            cached_file(self.name, file, _raise_exceptions_for_missing_entries=False)
            for file in getattr(config, "extra_files", ())
        )
        return [*(files or ()), *filter(None, extra)]

    def _sources(self) -> dict[str, tuple[Any, list[tuple[str | None, Stored]]]]:
        """By the first tensor that they make: a converter or None, and what it is given."""
        # The stock class, because transformers converts old checkpoints only for its own classes.
        transforms = get_model_conversion_mapping(self._stock)
        renamings = [each for each in transforms if isinstance(each, loading.WeightRenaming)]
        converters = [each for each in transforms if isinstance(each, loading.WeightConverter)]
        by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
        prefix, state = self._stock.base_model_prefix, self._stock.state_dict()
        sources: dict[str, tuple[Any, list[tuple[str | None, Stored]]]] = {}
        for key in sorted(self._saved, key=loading.dot_natural_key):  # Expert 2 comes before 10.
            name, pattern = loading.rename_source_key(key, renamings, converters, prefix, state)
            if name not in state and key in state:
                name, pattern = key, None
            if name in state:
                converter = None if pattern is None else by_pattern[pattern]
                sources.setdefault(name, (converter, []))[1].append((pattern, self._saved[key]))
        return sources


def _opened(file: str) -> dict[str, Stored]:
    """Both formats are mapped into memory, so only what is sliced is read."""
    if not file.endswith(".safetensors"):
        state = modeling_utils.load_state_dict(file, weights_only=True)
        return {key: in_memory(tensor) for key, tensor in state.items()}
    opened: Any = safe_open(file, framework="pt")
    slices = {key: opened.get_slice(key) for key in opened.keys()}  # noqa: SIM118
    return {key: Stored(tuple(part.get_shape()), part.__getitem__) for key, part in slices.items()}
