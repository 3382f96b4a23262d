"""The memory of each result in a `.pt2` archive, which records layouts but no storages."""

import math
from collections.abc import Iterator, Mapping, Sequence

from schedproof.specs.fx.effects import Result
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.memory import Storage
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.overrides import keeps_elements
from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, TensorMeta
from schedproof.specs.fx.stale import recorded_disagreement
from schedproof.specs.text.prose import listed


class ExportedSizes:
    remedy = "export with static sizes, and call run_decompositions() before saving"

    def __init__(
        self,
        records: Sequence[NodeRecord],
        hinted: Mapping[str, Meta],
        hints: Mapping[str, int],
        bodies: Mapping[str, "ExportedSizes"],
    ) -> None:
        """`hinted` has each node's meta with every symbolic number replaced by its hint."""
        self._records = {record.name: record for record in records}
        self._hinted, self._hints, self._bodies = hinted, hints, bodies

    def of(self, node: str) -> list[Storage] | tuple[list[Storage], ...] | None:
        meta = self._hinted[node]
        parts = [_storages(item) for item in (meta if isinstance(meta, tuple) else [meta])]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or self._may_be_a_view(self._records[node]):
            return None
        return tuple(known) if isinstance(meta, tuple) else known[0]

    def tensors(self, node: str) -> list[TensorMeta]:
        return _tensors(self._hinted.get(node))

    def inside(self, node: str, footprints: Sequence[Footprint]) -> "ExportedSizes":
        return self._bodies[node]

    def contradiction(self) -> str:
        for record in self._records.values():
            if fault := recorded_disagreement(record, effects_of(record), self._hinted):
                return (
                    f"the layout of {record.name} or of an input of it is stale: {fault}. "
                    "Refresh meta['val'] before saving, as FakeTensorProp does"
                )
        return ""

    def assumptions(self) -> Iterator[str]:
        yield "a storage ends with the last element of the tensor that it was made for"
        if self._hints:
            values = [f"{name} = {self._hints[name]:,}" for name in sorted(self._hints)]
            yield f"symbolic sizes take their hints: {listed(values, most=8)}"

    def _may_be_a_view(self, record: NodeRecord) -> bool:
        """Whether the archive leaves open if a result is new memory.

        To call a view new would be no safe guess: it raises the baseline's peak too.
        """
        effects = effects_of(record)
        if effects.result is not Result.EITHER or keeps_elements(record):
            return False
        sources = [each for name in record.inputs for each in _tensors(self._hinted.get(name))]
        return any(
            _end(result) <= _end(source) and (result.dtype == source.dtype or not effects.guessed)
            for result in _tensors(self._hinted[record.name])
            for source in sources
        )


def _tensors(meta: Meta) -> list[TensorMeta]:
    if isinstance(meta, tuple):
        return [tensor for item in meta for tensor in _tensors(item)]
    return [meta] if isinstance(meta, TensorMeta) else []


def _end(tensor: TensorMeta) -> float:
    found = tensor.region()
    return found[0].stop if found else math.inf


def _storages(meta: Meta) -> list[Storage] | None:
    if isinstance(meta, TensorMeta):
        found = meta.region()
        return found and [Storage(meta.storage, found[0].stop, found[0].stop)]
    if isinstance(meta, tuple):
        parts = [_storages(item) for item in meta]
        return None if None in parts else [storage for part in parts for storage in part or ()]
    return [] if meta is SCALAR else None
