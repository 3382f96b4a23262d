"""Turns a list of steps into a safe FX graph.

Each step is tried on real tensors, and one that PyTorch rejects adds nothing. Before a step touches
memory, it waits for the transfers that it would race with. Every tensor is a matrix.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.distributed._functional_collectives  # Registers the collectives' operators.
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from schedproof.specs.ranks.transports import GLOO

_aten, _c10d = torch.ops.aten, torch.ops._c10d_functional
SIDE = 4
_MAX_ROWS = 16
#: Simplest first. A kind is listed as many times as it should be likely.
KINDS = (
    *("compute", "matmul", "matmul", "draw", "draw", "view", "view", "write", "write"),
    *("collective", "collective", "launch", "launch", "wait", "write-part", "restride"),
)
WRITES = ("write", "write-part", "restride")
_PLAIN_COLLECTIVES = (
    *("all_reduce", "all_gather_into_tensor", "reduce_scatter_tensor", "all_to_all_single"),
)
_COLLECTIVES = (
    *_PLAIN_COLLECTIVES,
    *("all_reduce_", "broadcast", "broadcast_", "all_gather_into_tensor_out"),
    *("reduce_scatter_tensor_out", "all_reduce_coalesced", "all_reduce_coalesced_"),
    *("all_gather_into_tensor_coalesced", "reduce_scatter_tensor_coalesced"),
)


class Addition(NamedTuple):
    kind: str
    #: Each picks among whatever there is to pick from.
    first: int
    second: int
    variant: int = 0


class _Rejected(Exception):
    """The step does not apply to the tensors that it picked."""


class _Transfer(NamedTuple):
    #: The owners of memory that may be read before the wait, but not written.
    read_only: set[fx.Node]
    #: The node to wait on.
    result: fx.Node


def _pick(options: Sequence[Any], pick: int) -> Any:
    if not options:
        raise _Rejected
    return options[pick % len(options)]


class Builder:
    def __init__(
        self, groups: Sequence[str], group_size: int, *, shared_inputs: bool, plain: bool
    ) -> None:
        self.graph, self.groups, self.group_size = fx.Graph(), groups, group_size
        #: Each node's value in a run, and in a trace, where a wait returns new memory.
        self.real: dict[fx.Node, Any] = {}
        self.traced: dict[fx.Node, Any] = {}
        #: Nodes that may share memory have one owner. A reshape counts even if it copies.
        self.owner: dict[fx.Node, fx.Node] = {}
        self.in_flight: list[_Transfer] = []
        self.mode = FakeTensorMode()
        self.fake_storages: dict[torch.UntypedStorage, Tensor] = {}
        self.tensors = [self.graph.placeholder(f"x{index}") for index in range(2)]
        self.shared_inputs, self.plain = shared_inputs, plain
        for values in (self.real, self.traced):
            both = torch.ones(SIDE + 2, SIDE)
            pair = [part if shared_inputs else part.clone() for part in (both[:SIDE], both[2:])]
            values.update(zip(self.tensors, pair, strict=True))
        for node in self.tensors:
            self.owner[node] = self.tensors[0] if shared_inputs else node
            node.meta["val"] = self._fake(self.traced[node])
            # As from `make_fx`. Without it, nothing says that the input needs no gradient.
            node.meta["tensor_meta"] = _extract_tensor_metadata(node.meta["val"])

    def module(self, program: Sequence[Addition], *, meta: bool) -> fx.GraphModule:
        with torch.random.fork_rng(devices=[]):
            for step in program:
                with suppress(_Rejected):
                    self._add(step)
        while self.in_flight:
            self._wait(self.in_flight[0])
        self.graph.output(tuple(self.tensors))
        for node in () if meta else self.graph.nodes:
            if not (self.shared_inputs and node.op == "placeholder"):
                node.meta.clear()
        return fx.GraphModule({}, self.graph)

    def _add(self, step: Addition) -> None:
        # Counting from the end keeps a pick's meaning when an earlier step is dropped.
        a = _pick(self.tensors[::-1], step.first)
        if step.kind == "wait":
            self._wait(_pick(self.in_flight, step.first), view=step.variant % 3)
        elif step.kind in ("collective", "launch"):
            transfers = self._launch(a, step)
            for transfer in transfers if step.kind == "collective" else ():
                self._wait(transfer, view=step.second - 5)
        elif step.kind == "write":
            self._write(a, step)
        elif step.kind == "write-part":
            self._write(self._slice(a, step.second), step._replace(variant=step.variant % 2))
        elif step.kind == "restride":
            # A square keeps its shape, so nodes that were traced with it stay valid.
            square = self._like([SIDE, SIDE], step.first)
            self._call(_aten.t_.default, square, writes=[square], alias=square)
        else:
            make = {"compute": self._compute, "matmul": self._matmul, "draw": self._draw}
            self.tensors.append(make.get(step.kind, self._view)(a, step))

    def _compute(self, a: fx.Node, step: Addition) -> fx.Node:
        if step.variant % 2 == 0:
            return self._call(_aten.mul.Tensor, a, 2.0)
        return self._call(_aten.add.Tensor, a, self._like(self.real[a].shape, step.second))

    def _matmul(self, a: fx.Node, step: Addition) -> fx.Node:
        return self._call(_aten.mm.default, a, self._like(self.real[a].shape[1:], step.second))

    def _draw(self, a: fx.Node, step: Addition) -> fx.Node:
        calls = [
            (_aten.rand.default, [SIDE, SIDE]),
            (_aten.randn.default, [SIDE, SIDE]),
            (_aten.rand_like.default, a),
            (_aten.bernoulli.p, a, 0.5),
        ]
        return self._call(*_pick(calls, step.variant))

    def _view(self, a: fx.Node, step: Addition) -> fx.Node:
        rows, columns = self.real[a].shape
        window = ([2, SIDE], [SIDE, 1], step.second % 3 * SIDE)

        def of(target: Any, *args: Any, source: fx.Node = a) -> fx.Node:
            return self._call(target, source, *args, alias=a)

        def split() -> fx.Node:
            parts = of(_aten.split.Tensor, (rows + 1) // 2)
            return of(operator.getitem, step.second % len(self.real[parts]), source=parts)

        views: list[Callable[[], fx.Node]] = [
            lambda: of(_aten.alias.default),
            lambda: self._slice(a, step.second),
            lambda: of(_aten.t.default),
            lambda: of(_aten.reshape.default, [columns, rows]),
            lambda: of(_aten.contiguous.default, source=of(_aten.t.default)),
            lambda: of(_aten.contiguous.default),
            split,
            lambda: of(_aten.as_strided.default, *window),
            lambda: of(
                _aten.expand.default,
                [SIDE, columns],
                source=of(_aten.select.int, 0, step.second % rows),
            ),
            lambda: of(_aten.view.default, [columns, rows]),
            lambda: of(_aten._unsafe_view.default, [columns, rows]),
        ]
        node: fx.Node = _pick(views, step.variant)()
        return node

    def _slice(self, a: fx.Node, pick: int) -> fx.Node:
        dim = int(pick % 4 == 3)
        start = pick % 3 % self.real[a].shape[dim]
        return self._call(_aten.slice.Tensor, a, dim, start, start + 2, alias=a)

    def _write(self, a: fx.Node, step: Addition) -> None:
        if 0 in self.real[a].stride():
            raise _Rejected
        writes: list[Callable[[], tuple[Any, ...]]] = [
            lambda: (_aten.mul_.Tensor, a, 3.0),
            lambda: (_aten.add_.Tensor, a, 1.0),
            lambda: (_aten.add_.Tensor, a, self._apart(a, step.second)),
            lambda: (_aten.copy_.default, a, self._apart(a, step.second)),
            lambda: (_aten.neg.out, self._apart(a, step.second)),
            lambda: (_aten.uniform_.default, a),
        ]
        call = _pick(writes, step.variant)()
        out: dict[str, Any] = {"out": a} if call[0] is _aten.neg.out else {}
        self._call(*call, writes=[a], alias=a, **out)

    def _launch(self, a: fx.Node, step: Addition) -> list[_Transfer]:
        name = _pick(_PLAIN_COLLECTIVES if self.plain else _COLLECTIVES, step.variant)
        size = self.group_size
        sources = [a, self._apart(a, step.second)] if "coalesced" in name else [a]
        rows, columns = self.real[a].shape
        gathers, scatters = "gather" in name, "scatter" in name
        if (gathers and rows * size > _MAX_ROWS) or (
            rows % size and (scatters or "to_all" in name)
        ):
            raise _Rejected
        shape = [rows * size if gathers else rows // size if scatters else rows, columns]
        sources = [self._dense(source) for source in sources]
        args: list[Any] = [sources if "coalesced" in name else sources[0]]
        if "reduce" in name:
            args.append("sum")
        if gathers or scatters:
            args.append(size)
        if "broadcast" in name:
            args.append(step.first % size)
        if "to_all" in name:
            splits = [rows // size] * size
            args += [splits, splits]
        args.append(_pick(self.groups, step.second))
        out: dict[str, Any] = {}
        if name.endswith("_out"):
            try:
                out["out"] = self._dense(self._like(shape, step.second, apart=a))
            except _Rejected:
                out["out"] = self._call(_aten.zeros.default, shape)
        filled = sources if name.endswith("_") else list(out.values())
        self._clear(sources, filled)
        launch = self.graph.call_function(getattr(_c10d, name).default, tuple(args), out)
        for values in (self.real, self.traced):
            results = [values[node] for node in filled] or [torch.ones(shape) for _ in sources]
            values[launch] = results if "coalesced" in name else results[0]
        launch.meta["val"] = self._fake(self.traced[launch])
        self.owner[launch] = launch
        ends = [launch]
        if "coalesced" in name:
            ends = [self._call(operator.getitem, launch, index) for index in range(len(sources))]
        self.owner.update({end: self.owner[n] for end, n in zip(ends, filled, strict=False)})
        # On gloo, each wait copies all of these results into place, which would undo a write.
        copied = ends if name in GLOO.copied_by_waits else []
        transfers = [_Transfer({self.owner[n] for n in (*sources, *copied)}, end) for end in ends]
        self.in_flight += transfers
        return transfers

    def _wait(self, transfer: _Transfer, *, view: int = 0) -> None:
        """A `view` of 1 waits on the result's transpose, and one of 2 on some of its rows."""
        self.in_flight.remove(transfer)
        source = transfer.result
        if view == 1 and not self.plain:
            source = self._call(_aten.t.default, source, alias=source)
        elif view == 2 and not self.plain:
            source = self._slice(source, 1)
        node = self.graph.call_function(_c10d.wait_tensor.default, (source,))
        self.real[node], self.traced[node] = self.real[source], self.traced[source].clone()
        self.owner[node] = self.owner[source]
        node.meta["val"] = self._fake(self.traced[node])
        self.tensors.append(node)

    def _clear(self, reads: Sequence[fx.Node], writes: Sequence[fx.Node]) -> None:
        written = {self.owner[node] for node in writes}
        touched = written | {self.owner[node] for node in reads}
        for transfer in list(self.in_flight):
            if self.owner[transfer.result] in touched or transfer.read_only & written:
                self._wait(transfer)

    def _call(
        self,
        target: Callable[..., Any],
        *args: Any,
        writes: Sequence[fx.Node] = (),
        alias: fx.Node | None = None,
        **kwargs: Any,
    ) -> fx.Node:
        results = []
        for values in (self.traced, self.real):
            given, named = fx.map_arg((args, kwargs), values.__getitem__)
            try:
                results.append(target(*given, **named))
            except RuntimeError:
                raise _Rejected from None
        self._clear([arg for arg in args if isinstance(arg, fx.Node)], writes)
        node = self.graph.call_function(target, args, kwargs)
        self.traced[node], self.real[node] = results
        self.owner[node] = self.owner[alias] if alias else node
        node.meta["val"] = self._fake(results[0])
        return node

    def _dense(self, node: fx.Node) -> fx.Node:
        """Back ends send only contiguous tensors."""
        if self.real[node].is_contiguous() and self.traced[node].is_contiguous():
            return node
        return self._call(_aten.clone.default, node, memory_format=torch.contiguous_format)

    def _like(self, shape: Sequence[int], pick: int, apart: fx.Node | None = None) -> fx.Node:
        """A tensor whose shape starts so, and which shares no memory with `apart`."""
        fitting = [
            node
            for node in reversed(self.tensors)
            if self.real[node].shape[: len(shape)] == tuple(shape)
            and not (apart and self.owner[node] is self.owner[apart])
        ]
        chosen: fx.Node = _pick(fitting, pick)
        return chosen

    def _apart(self, a: fx.Node, pick: int) -> fx.Node:
        return self._like(self.real[a].shape, pick, apart=a)

    def _fake(self, value: Any) -> Any:
        """As a tracer would record it, at a fraction of the cost."""
        if not isinstance(value, Tensor):
            return [self._fake(item) for item in value]
        storage = value.untyped_storage()
        if storage not in self.fake_storages:
            self.fake_storages[storage] = torch.empty(len(storage) // value.itemsize, device="meta")
        layout = (value.shape, value.stride(), value.storage_offset())
        return FakeTensor(self.mode, self.fake_storages[storage].as_strided(*layout), value.device)
