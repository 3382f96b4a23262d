"""Finds the traced sizes that were true of one run only.

Fake tensors give a symbol to a size that depends on data, as that of `nonzero` does. Real ones
leave a plain number. Such a result is held in a cell, and so is all that is computed from it.
"""

from collections.abc import Sequence

from schedproof.specs.fx.overrides import calls
from schedproof.specs.fx.records import SCALAR, NodeRecord, refs
from schedproof.specs.values.layouts import Layouts, traced
from schedproof.specs.values.operators import Callee
from schedproof.specs.values.program import View, views_in
from schedproof.specs.values.tape import Tape

_ALWAYS = frozenset(
    {"nonzero", "nonzero_numpy", "argwhere", "masked_select", "bincount", "unique", "_unique"}
    | {"_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive", "_ctc_loss"}
    | {"linalg_lstsq", "_pack_padded_sequence"}
)
_INDEXING = frozenset({"index", "_unsafe_index", "getitem", "__getitem__"})
_SOMETIMES = _INDEXING | {"where", "one_hot", "repeat_interleave", "tensor_split"}
_NUMBERS = frozenset({"item", "_local_scalar_dense", "tolist"})


class DataSizes:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        #: The numbers that come from the elements of a tensor.
        self._counts: set[View] = set()

    def decide(self, node: NodeRecord, callee: Callee, given: Sequence[View]) -> bool:
        """Whether data may give the call's results other sizes than their metas have."""
        unsized = self._tape.unsized
        if unsized and any(view.storage in unsized and not view.dtype for view in given):
            return True
        counted = bool(self._counts) and not (callee.pointwise or self._counts.isdisjoint(given))
        return (counted or _looks_at_data(node, given)) and any(views_in(traced(node.meta)))

    def note(
        self, node: NodeRecord, given: Sequence[View], made: Sequence[View], *, decided: bool
    ) -> None:
        if decided:
            self._tape.unsized.update(view.storage for view in made)
        elif calls(node, _NUMBERS) or (node.meta is SCALAR and not self._counts.isdisjoint(given)):
            self._counts.update(made)


def as_cells(layouts: Layouts) -> Layouts:
    if layouts is None or isinstance(layouts, View):
        return None
    return tuple(map(as_cells, layouts))


def _looks_at_data(node: NodeRecord, given: Sequence[View]) -> bool:
    def passes(position: int, keyword: str) -> object:
        return node.args[position] if node.args[position:] else node.kwargs.get(keyword)

    if not calls(node, _SOMETIMES):
        return calls(node, _ALWAYS)
    if calls(node, _INDEXING):  # A mask picks as many elements as it has set.
        indexed = any(refs((node.args[1:], dict(node.kwargs))))
        indices = given[1:] if node.args else given  # Keywords come in any order.
        return indexed and any(view.dtype in ("bool", "uint8") for view in indices)
    if calls(node, frozenset({"where"})):
        return len(node.args) + len(node.kwargs) == 1
    if calls(node, frozenset({"one_hot"})):
        return passes(1, "num_classes") in (None, -1)
    if calls(node, frozenset({"repeat_interleave"})):
        return node.kwargs.get("output_size") is None and type(passes(1, "repeats")) is not int
    return len(given) > 1  # `tensor_split` at the places that a tensor lists
