"""The streams of a backward pass, which the CPU's engine knows nothing of.

On CUDA a node runs on the stream that was current when it was made. A gradient that passes to a
node of another stream is awaited there, and gets `record_stream`. At the end the caller's stream
waits for the streams of the leaves, and then the engine's callbacks run on it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge
from torch.nn.parallel import DistributedDataParallel

from schedproof.recorder.blocks import block_of, on_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.streams import await_mark, new_mark
from schedproof.recorder.sites import site
from schedproof.recorder.trace import node_streams, thread, trace
from schedproof.specs.recording.events import DEFAULT_STREAM, Unmodelled, UsedOn

#: In the metadata of a leaf's accumulator, whose sequence number does not say when it was made.
_STREAM = "schedproof_stream"
_Accumulator: Any = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]
_Edge = tuple[Any, int]


def install() -> None:
    run: Any = vars(torch.autograd)["_engine_run_backward"]
    build: Any = DistributedDataParallel._ddp_init_helper
    expand = Tensor.expand_as

    @wraps(run)
    def run_backward(outputs: Any, gradients: Any, *args: Any, **kwargs: Any) -> Any:
        edges = [_edge(output) for output in outputs]
        streams = _streams_of(node for node, _ in edges)
        if set(streams.values()) <= {thread.stream} and thread.follow_backward is None:
            del streams, edges
            return run(outputs, gradients, *args, **kwargs)
        backward = _BackwardPass(streams)
        try:
            backward.begin(edges, gradients)
            return run(outputs, gradients, *args, **kwargs)
        finally:
            backward.end()

    # These two make accumulators ahead of any forward pass, and their callers keep them.
    @wraps(build)
    def build_reducer(ddp: Any, parameters: Any, *args: Any, **kwargs: Any) -> None:
        build(ddp, parameters, *args, **kwargs)
        for parameter in parameters:
            _edge(parameter)

    def expand_as(tensor: Tensor, other: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():
            leaf = tensor is other and tensor.is_leaf
        result = expand(tensor, other)
        if leaf and result.grad_fn is not None:
            _note(result.grad_fn.next_functions[0][0])
        return result

    patch(torch.autograd, _engine_run_backward=run_backward)
    patch(DistributedDataParallel, _ddp_init_helper=build_reducer)
    patch(Tensor, expand_as=expand_as)


def _note(node: Any) -> None:
    if type(node) is _Accumulator:
        node.metadata.setdefault(_STREAM, thread.stream)


def _edge(output: Tensor | GradientEdge) -> _Edge:
    if isinstance(output, Tensor):
        if not output.requires_grad:
            return None, 0  # the engine says what is wrong
        output = torch.autograd.graph.get_gradient_edge(output)
    _note(output.node)
    return output.node, output.output_nr


def _streams_of(roots: Iterable[Any]) -> dict[Any, int]:
    """The stream of each node that the roots reach."""
    own = thread.number
    if any(len(spans) > 1 for number, spans in list(node_streams.items()) if number != own):
        # Each thread numbers its own nodes, and a node does not say which thread made it.
        trace.add(Unmodelled("autograd on side streams in several threads", site()))
    spans = node_streams.get(own, [(-1, DEFAULT_STREAM)])
    streams: dict[Any, int] = {}
    #: An accumulator that is not yet known was made along with its first user.
    first_uses: dict[Any, tuple[int, int]] = {}
    pending = [root for root in roots if root is not None]
    while pending:
        node = pending.pop()
        if node in streams:
            continue
        number = node._sequence_nr()
        stream = streams[node] = spans[bisect_right(spans, (number, float("inf"))) - 1][1]
        if type(node) is _Accumulator:
            first_uses.setdefault(node, (number, stream))
        for below, _ in node.next_functions:
            if type(below) is _Accumulator:
                first_uses[below] = min(first_uses.get(below, (number, stream)), (number, stream))
            elif below is not None:
                pending.append(below)
    for node, (_, stream) in first_uses.items():
        streams[node] = node.metadata.setdefault(_STREAM, stream)
    return streams


class _BackwardPass:
    def __init__(self, streams: dict[Any, int]) -> None:
        self._streams = streams
        self._caller = thread.stream
        self._outer = thread.follow_backward
        self._node = torch._C._current_autograd_node()
        #: For each node that has gradients and has not run: by slot, the mark that it must await.
        self._inputs: dict[Any, dict[int, int | None]] = defaultdict(dict)
        self._leaf_streams: set[int] = set()
        self._hooks: list[Any] = []

    def begin(self, edges: Sequence[_Edge], gradients: Sequence[Tensor | None]) -> None:
        for node in self._streams:
            # A node that runs no operator must still pass its waits on.
            self._hooks.append(node.register_prehook(lambda _: self._follow()))
            if node.next_functions:
                self._hooks.append(node.register_hook(self._finished))
        thread.follow_backward = self._follow
        self._deliver(self._caller, edges, gradients)

    def end(self) -> None:
        self._follow()
        thread.follow_backward = None
        thread.stream = self._caller
        thread.follow_backward = self._outer
        for hook in self._hooks:
            hook.remove()

    def _follow(self) -> None:
        """Called whenever the current stream is asked for, since a tensor's hooks precede ours."""
        node = torch._C._current_autograd_node()
        if node is self._node:
            return
        self._node = node
        if node in self._streams:
            thread.stream = self._arrive(node, leaf=not node.next_functions)
            return
        # What has gradients and did not run is an input of `autograd.grad`.
        for captured in list(self._inputs):
            self._arrive(captured, leaf=True)
        for stream in sorted(self._leaf_streams - {self._caller}):
            await_mark(new_mark(stream), self._caller)
        self._leaf_streams.clear()
        thread.stream = self._caller

    def _arrive(self, node: Any, *, leaf: bool) -> int:
        stream, inputs = self._streams[node], self._inputs.pop(node, {})
        for mark in inputs.values():
            if mark is not None:
                await_mark(mark, stream)
        if leaf and inputs:
            self._leaf_streams.add(stream)
        return stream

    def _finished(self, gradients: Sequence[Tensor | None], _: Any) -> None:
        self._deliver(self._streams[self._node], self._node.next_functions, gradients)

    def _deliver(self, source: int, edges: Sequence[_Edge], gradients: Sequence[Any]) -> None:
        """A second gradient for one slot is added to the first, on the receiver's stream."""
        adding = set()
        for (node, slot), gradient in zip(edges, gradients, strict=False):
            if node is None or gradient is None or not on_device(gradient):
                continue
            stream, inputs, mark = self._streams[node], self._inputs[node], None
            if stream != source:
                mark = new_mark(source)
                if not gradient.is_sparse:
                    trace.add(UsedOn(block_of(gradient).number, stream))
            if slot in inputs:
                for earlier in (inputs[slot], mark):
                    if earlier is not None:
                        await_mark(earlier, stream)
                adding.add(stream)
                mark = None
            inputs[slot] = mark
        if len(adding) > 1:
            trace.add(Unmodelled("a backward node that adds to gradients on two streams", site()))
        elif adding:
            thread.stream = adding.pop()
