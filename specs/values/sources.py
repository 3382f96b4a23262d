"""The inputs and attributes of two graphs. Both programs start from these same storages."""

from collections.abc import Hashable, Iterator
from typing import Any, Literal

from schedproof.specs.fx.records import SCALAR, Constant, Meta, NodeRecord, Records, TensorMeta
from schedproof.specs.values.layouts import traced
from schedproof.specs.values.program import NotFollowedError, ValueStorage, View
from schedproof.specs.values.tape import Tape


class GraphInputs:
    """An input is known by its position, and has the layout that the baseline gives it."""

    def __init__(self, new: Records, old: Records, *, apart: bool) -> None:
        self.storages: list[ValueStorage] = []
        #: Each tensor or number, by label.
        self.views: dict[str, View] = {}
        self.attributes: list[View] = []
        self.tracked: set[int] = set()
        #: By label: a view, or a tuple of them.
        self.values: dict[str, Any] = {}
        self._details: dict[str, str] = {}
        #: The storages of each traced one. There are several if some layout is not known.
        self._traced: dict[Hashable, list[int]] = {}
        self._static: dict[Hashable, int] = {}
        self._families: dict[int, int] = {}
        self._tensors: list[int] = []
        self._apart, self._unseen = apart, not apart
        _check_inputs(new, old)
        _check_devices([*new, *old])
        for side, records in enumerate((old, new)):
            for label, node in labelled(records):
                self._declare(side, label, node)

    def tape(self) -> Tape:
        tape = Tape(self.storages)
        tape.tracked.update(self.tracked)
        for storages in self._traced.values():
            if len(storages) > 1:
                tape.tie(storages)
                tape.partial.update(storages)
        if self._unseen:
            tape.tie(self._tensors)
        elif len(set(self._families.values())) > 1:
            tape.tie(self._families)
        return tape

    def _declare(self, side: int, label: str, node: NodeRecord) -> None:
        if node.detail and self._details.setdefault(label, node.detail) != node.detail:
            raise NotFollowedError(f"{label} has another value, or shares other memory")
        if label in self.values:
            return
        # Nothing says what an attribute that the pass added shares its memory with.
        self._unseen |= bool(side)
        self.values[label] = self._value(side, label, node, node.meta)

    def _value(self, side: int, label: str, node: NodeRecord, meta: Meta) -> Any:
        if isinstance(meta, tuple):
            return tuple(
                self._value(side, f"{label}[{index}]", node, item)
                for index, item in enumerate(meta)
            )
        given = node.kind == "placeholder" and node.detail.removeprefix("input ").isdigit()
        free = (given or node.requires_grad) and not side
        kind: Literal["input", "constant"] = "input" if free else "constant"
        shared = (side, meta.storage) if isinstance(meta, TensorMeta) else (side, None)
        key = label if shared[1] is None else shared
        layout = None if node.unsettled or (given and not self._apart) else traced(meta)
        if isinstance(layout, View) and isinstance(meta, TensorMeta) and meta.offset is not None:
            storage = self._static.setdefault(key, len(self.storages))
            view = layout._replace(storage=storage, offset=meta.offset)
        else:
            view = View(len(self.storages), "", 1, (), ())
        if view.storage == len(self.storages):
            self.storages.append(ValueStorage(label, view.end, kind))
            self._traced.setdefault(key, []).append(view.storage)
        else:
            name, size, first = self.storages[view.storage]
            kind = kind if kind == first else "constant"
            self.storages[view.storage] = ValueStorage(name, max(size, view.end), kind)
        if meta is not SCALAR:
            self._tensors.append(view.storage)
            if node.family:
                self._families[view.storage] = node.family
            if node.requires_grad:
                self.tracked.add(view.storage)
            if node.kind == "get_attr":
                self.attributes.append(view)
        self.views[label] = view
        return view


def labelled(records: Records) -> Iterator[tuple[str, NodeRecord]]:
    """The inputs and attributes, with the tensors of the modules that are called."""
    position = 0
    for node in records:
        if node.kind == "placeholder":
            yield f"input {position}", node
            position += 1
        elif node.kind == "get_attr" and not node.body:
            yield f"attribute {node.target}", node
        for held in node.state:
            yield f"attribute {held.target}", held


def _check_devices(nodes: Records) -> None:
    """A view knows only the type of its device."""
    named = {repr(d) for node in nodes if type(d := node.kwargs.get("device")) in (Constant, str)}
    numbered = [text for text in named if "index=" in text or ":" in text]
    if numbered[1:] or any(node.strays for node in nodes):
        raise NotFollowedError("the graphs use more than one accelerator on a rank")


def _check_inputs(new: Records, old: Records) -> None:
    ours, theirs = ([n for n in side if n.kind == "placeholder"] for side in (new, old))
    if len(ours) != len(theirs):
        raise NotFollowedError(f"the graph has {len(ours)} inputs, and had {len(theirs)}")
    for position, (now, then) in enumerate(zip(ours, theirs, strict=True)):
        types = {(m.dtype, m.shape) for m in (now.meta, then.meta) if isinstance(m, TensorMeta)}
        if len(types) > 1 or (now.detail, repr(now.args)) != (then.detail, repr(then.args)):
            raise NotFollowedError(
                f"input {position} ({now.name}) has another type, shape, default or value"
            )
