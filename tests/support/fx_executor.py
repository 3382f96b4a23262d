"""Runs FX graphs on real tensors, with each transfer as early or as late as it may be.

It knows nothing of the checker's effects: aliasing, writes and draws are PyTorch's own. Only the
collectives are simulated. As in PyTorch, a wait ends every transfer into its tensor's storage,
and an out-of-place all-reduce or broadcast reads its input at the launch. As on gloo, the wait on
each result of a reduce-scatter fills them all.
"""

import random
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass

import torch
from torch import fx

from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.strategies.graphs import fx_inputs

TIMINGS = ("earliest", "latest")
_WAIT = torch.ops._c10d_functional.wait_tensor.default
#: What a collective's new result holds until the transfer fills it.
_UNFILLED = -777.0
_CLONING = ("all_reduce", "all_reduce_coalesced", "broadcast")


class Failed(Exception):
    """The run hung or crashed."""


@dataclass(eq=False)
class _Transfer:
    rank: int
    meeting: tuple[str, int]
    operator: str
    arguments: dict
    inputs: list
    outputs: list
    #: The inputs, once they are read.
    sent: list | None = None
    #: Each member's inputs, once it has ended.
    received: list | None = None

    def read(self):
        if self.sent is None:
            self.sent = [tensor.clone() for tensor in self.inputs]

    def signature(self):
        named = [self.arguments.get(name) for name in ("reduce_op", "src")]
        return self.operator, named, [tensor.numel() for tensor in self.inputs]

    def write(self, sent, size):
        """`sent` holds each member's inputs."""
        for output, parts in zip(self.outputs, zip(*sent, strict=True), strict=True):
            parts = [part.flatten() for part in parts]
            if "gather" in self.operator:
                result = torch.cat(parts)
            elif "broadcast" in self.operator:
                result = parts[self.arguments["src"]]
            elif "all_to_all" in self.operator:
                result = torch.cat([part.chunk(size)[self.rank] for part in parts])
            else:
                assert self.arguments["reduce_op"] == "sum"
                result = sum(parts)
                result = result.chunk(size)[self.rank] if "scatter" in self.operator else result
            output.copy_(result.view(output.shape))


class _Rank:
    def __init__(self, number, module):
        self.number, self.module = number, module
        self.inputs = fx_inputs(module, seed=number)
        self.values = dict(zip(module.graph.find_nodes(op="placeholder"), self.inputs, strict=True))
        self.todo = [node for node in reversed(module.graph.nodes) if node.op != "placeholder"]
        self.generator = torch.Generator().manual_seed(100 + number).get_state()
        self.turns, self.in_flight, self.outputs = Counter(), [], None
        #: Each result of a reduce-scatter that no wait has been made on, with its transfer.
        self.scattered = []

    def arguments(self, node):
        return fx.map_arg((node.args, node.kwargs), self.values.__getitem__)

    def awaited(self):
        """The transfers that the next node waits for. The caller waits for all that are left."""
        node = self.todo[-1]
        if node.target is not _WAIT:
            return list(self.in_flight) if node.op == "output" else []
        storage = self.values[node.args[0]].untyped_storage()
        return [
            transfer
            for transfer in self.in_flight
            if any(output.untyped_storage() is storage for output in transfer.outputs)
        ]


class _World:
    def __init__(self, modules, timing, size):
        self.ranks = [_Rank(number, module) for number, module in enumerate(modules)]
        self.early, self.size = timing == "earliest", size
        self.meetings = defaultdict(list)

    def run(self):
        while running := [rank for rank in self.ranks if rank.outputs is None]:
            ready = [rank for rank in running if all(map(self._met, rank.awaited()))]
            if not ready:
                raise Failed("deadlock")
            # Early, a rank lets its peers catch up. Late, each goes as far as it can unaided.
            rank = min(ready, key=lambda r: bool(r.in_flight if self.early else r.awaited()))
            torch.set_rng_state(rank.generator)
            self._step(rank)
            rank.generator = torch.get_rng_state()
        return [[_bits(tensor) for tensor in (*rank.outputs, *rank.inputs)] for rank in self.ranks]

    def _met(self, transfer):
        return len(self.meetings[transfer.meeting]) == len(self.ranks)

    def _step(self, rank):
        for transfer in reversed(rank.awaited()):
            self._finish(transfer)
        node = rank.todo.pop()
        args, kwargs = rank.arguments(node)
        if node.op == "output":
            rank.outputs = args[0]
        elif node.op == "get_attr":
            rank.values[node] = getattr(rank.module, node.target)
        elif node.op == "call_module":
            rank.values[node] = getattr(rank.module, node.target)(*args, **kwargs)
        elif node.target is _WAIT:
            rank.values[node] = args[0]
            self._fill_again(rank, args[0].untyped_storage())
        elif getattr(node.target, "namespace", "") == "_c10d_functional":
            rank.values[node] = self._launch(rank, node.target, args, kwargs)
        else:
            rank.values[node] = node.target(*args, **kwargs)

    def _fill_again(self, rank, storage):
        for result, transfer in rank.scattered:
            if result.untyped_storage() is storage:
                transfer.write(transfer.received, self.size)
        rank.scattered = [e for e in rank.scattered if e[0].untyped_storage() is not storage]

    def _launch(self, rank, target, args, kwargs):
        names = [argument.name for argument in target._schema.arguments]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        name, many = target._opname, not isinstance(args[0], torch.Tensor)
        inputs = list(args[0]) if many else [args[0]]
        if name.endswith(("_", "_out")):
            outputs = [kwargs["out"]] if "out" in kwargs else inputs
        else:
            more, fewer = (self.size if word in name else 1 for word in ("gather", "scatter"))
            outputs = [
                torch.full((len(x) * more // fewer, *x.shape[1:]), _UNFILLED) for x in inputs
            ]
        group = arguments["group_name"]
        rank.turns[group] += 1
        meeting, operator = (group, rank.turns[group]), name.removesuffix("_out").rstrip("_")
        transfer = _Transfer(rank.number, meeting, operator, arguments, inputs, outputs)
        party = self.meetings[meeting]
        party.append(transfer)
        rank.in_flight.append(transfer)
        if transfer.signature() != party[0].signature():
            raise Failed(f"{operator} meets {party[0].operator}")
        if name == "reduce_scatter_tensor_coalesced":
            rank.scattered += [(output, transfer) for output in outputs]
        if self.early or name in _CLONING:
            transfer.read()
        if self.early:
            for member in party if self._met(transfer) else ():
                self._finish(member)
        return outputs if many else outputs[0]

    def _finish(self, transfer):
        party = sorted(self.meetings[transfer.meeting], key=lambda member: member.rank)
        for member in party:
            member.read()
        sent = [member.sent for member in party]
        # Ranks that are not run send numbers that depend only on the group and the turn.
        unseen = torch.Generator().manual_seed(zlib.crc32(repr(transfer.meeting).encode()))
        while len(sent) < self.size:
            sent.append([torch.randn(x.shape, generator=unseen) for x in transfer.inputs])
        transfer.received = sent
        transfer.write(sent, self.size)
        self.ranks[transfer.rank].in_flight.remove(transfer)


def _bits(tensor):
    return tuple(tensor.shape), tensor.numpy().tobytes()


def execute(modules, timing, *, group_size=2):
    """Each rank's outputs and final inputs, as bits. A list of one has its peers made up."""
    assert timing in TIMINGS
    with torch.random.fork_rng(devices=[]):
        try:
            return _World(modules, timing, group_size).run()
        except (KeyError, RuntimeError) as error:
            raise Failed(repr(error)) from error


def differs(after, before):
    """Whether `after` fails, or departs under either timing from what `before` computes."""
    expected = execute(before, "earliest")
    try:
        return any(execute(after, timing) != expected for timing in TIMINGS)
    except Failed:
        return True


def shuffled(module, seed, *, moves=None):
    """A copy in which some nodes have moved, each to a place that its data edges allow."""
    copy, choose = snapshot_graph(module), random.Random(seed)
    calls = [node for node in copy.graph.nodes if node.op.startswith("call")]
    if not calls:
        return copy
    for _ in range(4 * len(calls) if moves is None else moves):
        node = calls.pop(choose.randrange(len(calls)))
        first = max((i + 1 for i, other in enumerate(calls) if node in other.users), default=0)
        last = min((i for i, other in enumerate(calls) if other in node.users), default=len(calls))
        calls.insert(choose.randint(first, last), node)
    for node in calls:
        copy.graph.output_node().prepend(node)
    copy.recompile()
    return copy
