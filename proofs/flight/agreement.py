"""What must be alike in the entries of ranks that meet."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from schedproof.specs.flight.dump import Logged

#: Torch's other names for a collective. NCCL runs the same kernel for them.
_SPELLINGS = {
    "all_gather": ("_all_gather_base", "all_gather_single", "all_gather_into_tensor_coalesced"),
    "reduce_scatter": (
        "_reduce_scatter_base",
        "reduce_scatter_single",
        "reduce_scatter_tensor_coalesced",
    ),
    "all_reduce": ("allreduce_coalesced",),
    "all_to_all": ("all_to_all_single", "all_to_all_v_single"),
    "broadcast": ("_broadcast_oop",),
    "reduce": ("_reduce_oop",),
    "barrier": ("all_reduce_barrier",),
}
_COLLECTIVE = {name: collective for collective, names in _SPELLINGS.items() for name in names}
_ALIKE_INPUTS = ("all_reduce", "all_gather", "broadcast", "reduce", "gather", "send")


class LoggedTensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


def collective_of(entry: Logged) -> str:
    return _COLLECTIVE.get(entry.operation, entry.operation)


def tensors_of(entry: Logged) -> list[LoggedTensor]:
    """Those that each rank must give alike. An all-to-all has none, nor has an unknown name."""
    collective = collective_of(entry)
    # Versions of torch differ in which side of NCCL's scatter they log as its output.
    if collective in ("reduce_scatter", "recv") or entry.profiling_name == "gloo:scatter":
        dtypes, shapes = entry.output_dtypes, entry.output_sizes
    elif collective in _ALIKE_INPUTS:
        dtypes, shapes = entry.input_dtypes, entry.input_sizes
    else:
        return []
    return list(map(LoggedTensor, dtypes or [""] * len(shapes), shapes))


def sides(calls: dict[int, list[Logged]]) -> dict[int, Logged]:
    """Each rank's entry at the first point of these calls where some differ. Empty if none do.

    A dump may end inside a coalesced call, so only the entries that all have are compared.
    """
    for entries in zip(*calls.values(), strict=False):
        if len(set(map(essence, entries))) > 1:
            return dict(zip(calls, entries, strict=True))
    return {}


def essence(entry: Logged) -> tuple[str, Sequence[tuple[str, int]]]:
    """Shapes may differ, since only the elements travel."""
    collective = collective_of(entry)
    contents = tuple((each.dtype, prod(each.shape)) for each in tensors_of(entry))
    return "message" if collective in ("send", "recv") else collective, contents
