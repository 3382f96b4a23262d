"""What a drawn program calls `dist`: the data that each call moves."""

from collections import namedtuple
from itertools import count
from types import SimpleNamespace

import numpy as np

from tests.support.eager_search.machine import Fault
from tests.support.eager_search.network import Group, Part


class Distributed:
    ReduceOp = SimpleNamespace(SUM=np.add, MAX=np.maximum, MIN=np.minimum)
    P2POp = namedtuple("P2POp", "call tensor peer group")

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.rank = endpoint.rank
        self.numbers = count()

    def new_group(self, ranks, backend, device_id=None):
        group = Group(next(self.numbers), tuple(ranks), backend == "nccl", bool(device_id))
        if self.rank in ranks and (group.eager or not group.nccl):
            yield from self.endpoint.connect((group.number,), ranks)
        return group

    def all_reduce(self, tensor, op=np.add, **how):
        return self._call(("all_reduce", op), [tensor], [tensor], op.reduce, **how)

    def reduce(self, tensor, dst, op, group, **how):
        call = ("reduce", op, dst)
        if self.rank == dst:
            return self._call(call, [tensor], [tensor], op.reduce, group=group, **how)
        scratch = [] if group.nccl else [tensor]  # gloo keeps partial sums there.
        return self._call(
            call, [tensor], scratch, lambda _: [-7] * len(scratch), (), group=group, **how
        )

    def broadcast(self, tensor, src, **how):
        if self.rank == src:
            call = self._call(("broadcast", src), [tensor], [], list, (), **how)
            return _with_value(call, tensor)
        return self._call(("broadcast", src), [], [tensor], _only, (src,), **how)

    def all_gather(self, outputs, tensor, **how):
        return self._call(("all_gather",), [tensor], outputs, np.concatenate, **how)

    def all_gather_single(self, output, tensor, group, **how):
        return self.all_gather(output.chunk(len(group.members)), tensor, group=group, **how)

    def reduce_scatter(self, output, inputs, op, group, **how):
        place = group.members.index(self.rank)
        return self._call(
            ("reduce_scatter", op),
            inputs,
            [output],
            lambda given: [op.reduce(given)[place]],
            group=group,
            **how,
        )

    def reduce_scatter_single(self, output, tensor, op, group, **how):
        return self.reduce_scatter(output, tensor.chunk(len(group.members)), op, group, **how)

    def gather(self, tensor, outputs, dst, **how):
        if self.rank == dst:
            return self._call(("gather", dst), [tensor], outputs, np.concatenate, **how)
        return self._call(("gather", dst), [tensor], [], list, (), **how)

    def scatter(self, output, inputs, src, group, **how):
        place = group.members.index(self.rank)
        return self._call(
            ("scatter", src),
            inputs or [],
            [output],
            lambda given: [given[0][place]],
            (src,),
            group=group,
            **how,
        )

    def all_to_all_single(self, output, tensor, takes=None, gives=None, *, group, **how):
        size, place = len(group.members), group.members.index(self.rank)
        outputs, inputs = _split(output, takes, size), _split(tensor, gives, size)
        lengths = [len(each.cells) for each in outputs]

        def compute(given):
            if [len(each[place]) for each in given] != lengths:
                raise Fault(f"rank {place} of an all-to-all expects {lengths}")
            return [each[place] for each in given]

        part = Part((), group.members, ("all_to_all",), inputs, outputs, group.members, compute)
        return self.endpoint.launch(group, [part], blocking=not how.get("async_op"))

    def barrier(self, group, async_op=False):
        work = yield from self._call(
            ("barrier",), [], [], lambda _: [], group=group, async_op=async_op
        )
        if not group.nccl:
            return work

        def wait():
            """Unlike NCCL's other waits, this one blocks the host."""
            work.wait()
            yield self.endpoint.device.current.reached()

        if not async_op:
            yield from wait()
        return SimpleNamespace(wait=wait)

    def send(self, tensor, peer, group, tag):
        return self._message(self.isend, tensor, peer, group, tag, blocking=True)

    def recv(self, tensor, peer, group, tag):
        return self._message(self.irecv, tensor, peer, group, tag, blocking=True)

    def isend(self, tensor, peer, group, tag):
        return self._message(self.isend, tensor, peer, group, tag, blocking=False)

    def irecv(self, tensor, peer, group, tag):
        return self._message(self.irecv, tensor, peer, group, tag, blocking=False)

    def batch_isend_irecv(self, operations):
        group = operations[0].group
        parts = [self._half(*operation, tag=0) for operation in operations]
        works = []
        for launched in [parts] if group.nccl else [[part] for part in parts]:
            launch = self.endpoint.launch(group, launched, blocking=False, message=True, batch=True)
            works.append((yield from launch))
        return works

    def _call(self, call, inputs, outputs, compute, needs=None, *, group, async_op=False):
        signature = (*call, *{len(tensor.cells) for tensor in (*inputs, *outputs)})
        needs = group.members if needs is None else needs
        part = Part((), group.members, signature, inputs, outputs, needs, compute)
        return self.endpoint.launch(group, [part], blocking=not async_op)

    def _message(self, call, tensor, peer, group, tag, *, blocking):
        part = self._half(call, tensor, peer, group, tag)
        return self.endpoint.launch(group, [part], blocking=blocking, message=True)

    def _half(self, call, tensor, peer, group, tag):
        tag = 0 if group.nccl else tag
        pair, signature = tuple(sorted((self.rank, peer))), (len(tensor.cells),)
        if call == self.isend:
            return Part((self.rank, peer, tag), pair, signature, [tensor], [], (), list)
        return Part((peer, self.rank, tag), pair, signature, [], [tensor], (peer,), _only)


class Functional:
    """What a drawn program calls `funcol`. It uses each result at once, so each call waits."""

    def __init__(self, dist):
        self.dist = dist

    def all_reduce(self, tensor, _sum, group):
        result = self._like(tensor, len(tensor.cells)).fill_(0).add_(tensor)
        return _awaited(result, self.dist.all_reduce(result, group=group, async_op=True))

    def all_gather_single(self, tensor, _dimension, group):
        result = self._like(tensor, len(tensor.cells) * len(group.members))
        return _awaited(result, self.dist.all_gather_single(result, tensor, group, async_op=True))

    def reduce_scatter_single(self, tensor, _sum, _dimension, group):
        result = self._like(tensor, len(tensor.cells) // len(group.members))
        launch = self.dist.reduce_scatter_single(result, tensor, np.add, group, async_op=True)
        return _awaited(result, launch)

    def all_to_all_single(self, tensor, _takes, _gives, group):
        result = self._like(tensor, len(tensor.cells))
        launch = self.dist.all_to_all_single(result, tensor, group=group, async_op=True)
        return _awaited(result, launch)

    def _like(self, tensor, length):
        return tensor.device.arange(length, device=tensor.storage and "cuda")


def _awaited(result, launch):
    work = yield from launch
    yield from work.wait() or ()
    return result


def _only(given):
    return given[0]


def _with_value(call, tensor):
    """A broadcast's future holds the tensor on the root too, where nothing is written."""
    work = yield from call
    work.outputs = [tensor]
    return work


def _split(tensor, lengths, size):
    if lengths is None:
        return tensor.chunk(size)
    return [
        tensor[end - length : end] for end, length in zip(np.cumsum(lengths), lengths, strict=True)
    ]
