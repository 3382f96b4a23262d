"""The device's random generators. A draw on the device leaves the host's generator alone.

CUDA's state is a seed and an offset, in 16 bytes, which DTensor reads and writes. A draw here
comes from a CPU generator that is seeded with both. So equal states give equal numbers, though
not CUDA's.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakValueDictionary

import torch

from schedproof.recorder.blocks import quietly
from schedproof.recorder.cuda.devices import as_device, index_of, own_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.job import Job

_REAL: Any = torch.Generator
_STATE = struct.Struct("=QQ")
_DEFAULT_SEED = 67280421310721
#: CUDA's offsets are multiples of this.
_STRIDE = 4
#: The dispatcher hands back another Python object for the same C++ generator.
_by_address: "WeakValueDictionary[int, DeviceGenerator]" = WeakValueDictionary()


class DeviceGenerator(_REAL):  # type: ignore[misc]
    def __new__(cls, index: int) -> Self:
        return super().__new__(cls)  # type: ignore[no-any-return]

    def __init__(self, index: int) -> None:
        self._index = index
        self._move(_DEFAULT_SEED, 0)
        _by_address[self._cdata] = self

    def _move(self, seed: int, offset: int) -> Self:
        self._seed, self._offset = seed % 2**64, offset % 2**64
        super().manual_seed(hash((self._seed, self._offset)))
        return self

    @property
    def device(self) -> torch.device:
        return as_device(self._index)

    def manual_seed(self, seed: int) -> Self:
        return self._move(seed, 0)

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        return self._move(self._seed, offset)

    def get_state(self) -> torch.Tensor:
        with quietly():
            state = list(_STATE.pack(self._seed, self._offset))
            return torch.tensor(state, dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: torch.Tensor) -> Self:
        if new_state.dtype != torch.uint8 or new_state.numel() != _STATE.size:
            raise RuntimeError(f"RNG state must be {_STATE.size} bytes of torch.uint8")
        return self._move(*_STATE.unpack(bytes(new_state.tolist())))

    def clone_state(self) -> "DeviceGenerator":
        return DeviceGenerator(self._index)._move(self._seed, self._offset)

    def graphsafe_get_state(self) -> "DeviceGenerator":
        """As on CUDA, the two share their state until one is given another."""
        return self

    def graphsafe_set_state(self, state: "DeviceGenerator") -> Self:
        return self._move(state._seed, state._offset)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (self._index,), (self._seed, self._offset)

    def __setstate__(self, state: tuple[int, int]) -> None:
        self._move(*state)


class _AnyGeneratorType(type(_REAL)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is _AnyGenerator:
            return isinstance(instance, _REAL)
        return type.__instancecheck__(cls, instance)


class _AnyGenerator(_REAL, metaclass=_AnyGeneratorType):  # type: ignore[misc]
    """`torch.Generator`, whose own constructor refuses "cuda"."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if as_device(device).type == "cuda":
            return DeviceGenerator(index_of(device))
        return _REAL.__new__(_REAL if cls is _AnyGenerator else cls, device)


@contextmanager
def drawing_on_device(kwargs: dict[str, Any]) -> Iterator[None]:
    """Goes around a random operator on the device, with that operator's keywords."""
    given = kwargs.get("generator")
    if given is not None:
        yield
        if (generator := _by_address.get(given._cdata)) is not None:
            generator.set_offset(generator.get_offset() + _STRIDE)
        return
    # Some operators, such as dropout, take no generator. So the host's is lent to the draw.
    default: Any = torch.cuda.default_generators[own_device().index]
    with quietly():
        host = torch.default_generator.get_state()
        torch.default_generator.set_state(_REAL.get_state(default))
    try:
        yield
    finally:
        with quietly():
            torch.default_generator.set_state(host)
        default.set_offset(default.get_offset() + _STRIDE)


def install(job: Job) -> None:
    # Unseeded, real ranks differ. So do these, in the same way in every recording.
    generators = tuple(
        DeviceGenerator(index).manual_seed(_DEFAULT_SEED + 1 + job.rank)
        for index in range(job.local_world_size)
    )
    patch(torch.cuda, default_generators=generators)
    patch(torch, Generator=_AnyGenerator)
