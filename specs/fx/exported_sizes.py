"""The memory of each result in a `.pt2` archive, which records layouts but no storages."""

from collections.abc import Iterator, Mapping, Sequence

from schedproof.specs.fx.effects import Result
from schedproof.specs.fx.memory import Storage
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.overrides import keeps_elements
from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, TensorMeta
from schedproof.specs.text.prose import listed


class ExportedSizes:
    def __init__(
        self, records: Sequence[NodeRecord], hinted: Mapping[str, Meta], hints: Mapping[str, int]
    ) -> None:
        """`hinted` has each node's meta with every symbolic number replaced by its hint."""
        self._records, self._hinted, self._hints = records, hinted, hints

    def of(self, node: str) -> list[Storage] | tuple[list[Storage], ...] | None:
        meta = self._hinted[node]
        parts = [_storages(item) for item in (meta if isinstance(meta, tuple) else [meta])]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        return tuple(known) if isinstance(meta, tuple) else known[0]

    def assumptions(self) -> Iterator[str]:
        yield "a storage ends with the last element of the tensor that it was made for"
        if self._hints:
            values = [f"{name} = {self._hints[name]:,}" for name in sorted(self._hints)]
            yield f"symbolic sizes take their hints: {listed(values, most=8)}"
        unsure = [
            record.operator
            for record in self._records
            if (effects := effects_of(record)).result is Result.EITHER
            and not (effects.writes or keeps_elements(record) or record.meta is SCALAR)
        ]
        if unsure:
            yield f"the results of {listed(list(dict.fromkeys(unsure)))} are new tensors"


def _storages(meta: Meta) -> list[Storage] | None:
    if isinstance(meta, TensorMeta):
        found = meta.region()
        return found and [Storage(meta.storage, found[0].stop if found[0].length else 0)]
    if isinstance(meta, tuple):
        parts = [_storages(item) for item in meta]
        return None if None in parts else [storage for part in parts for storage in part or ()]
    return [] if meta is SCALAR else None
