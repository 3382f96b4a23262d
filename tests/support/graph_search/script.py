"""One rank's source, written line by line beside real tensors that show what each line may use.

The script waits for a transfer before it touches its memory, so that most programs are sound. That
is only a bias: no verdict of the search rests on it.
"""

from dataclasses import dataclass

import torch

from tests.support.graph_search.catalogue import CUTS, NAMES, Attributes, make_inputs


@dataclass(eq=False)
class Flight:
    """A transfer that no line has waited for yet."""

    handle: str
    reads: list
    writes: list
    is_send: bool = False


class Script:
    def __init__(self, features):
        self.features = features
        self.lines = []
        self.depth = 1
        self.seen = set()
        self.tensors = dict(zip("abcd", make_inputs(features), strict=True))
        self.flights = []
        self._count = 0
        self._globals = {**NAMES, "self": Attributes() if "attributes" in features else None}
        #: Storages on which torch still keeps a send, so that one more wait there would hang.
        self._sent = set()
        self._filled = set()
        self._waited_by_alias = []

    def source(self, rng):
        for name in "ac":
            self.settle(name, rng, writes=False)
        while self.flights and (self._sent or "results in flight" not in self.features):
            self.wait(rng.choice(self.flights), rng)
        unwaited = [flight.handle for flight in self.flights]
        self.seen.update("result in flight" for _ in unwaited)
        results = [n for n in list(self.tensors)[4:] if rng.random() < 0.85 or n in unwaited]
        # A trace may copy where eager code has an alias, as for dropout in eval mode. The wait then
        # misses its transfer, and the caller of a rank that sends waits for nothing.
        for flight in self._waited_by_alias if self._sent else ():
            if _storage(flight.writes[0]) not in self._sent:
                self.write(f"c10d.wait_tensor({flight.handle})")
        self.write(f"return ({', '.join([*results, 'a + c'])},)")
        return "\n".join(["def forward(self, a, b, c, d):", *self.lines, ""])

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def assign(self, text, tensor=None):
        """Write `name = text`. Later lines may use the name if `tensor` stands for its value."""
        self._count += 1
        name = f"v{self._count}"
        self.write(f"{name} = {text}")
        if isinstance(tensor, torch.Tensor):
            self.tensors[name] = tensor
        return name

    def attempt(self, template, rng, x=None):
        """Add the line on operands for which torch accepts it, and return its name, or None."""
        for _ in range(4):
            first = x or self.pick(rng)
            shape = self.tensors[first].shape
            second = self.pick(rng, lambda tensor, shape=shape: tensor.shape == shape)
            text = template.format(x=first, y=second)
            used = [name for name, key in ((first, "{x}"), (second, "{y}")) if key in template]
            versions = [_version(self.tensors[name]) for name in used]
            try:
                result = eval(text, self._globals, self.tensors)
            except (RuntimeError, IndexError, ValueError):
                continue
            for name, version in zip(used, versions, strict=True):
                tensor = self.tensors[name]
                writes = _version(tensor) != version or result is tensor
                writes = writes or not torch.is_tensor(result)
                if writes or _storage(result) != _storage(tensor):
                    self.settle(name, rng, writes=writes)
            return self.assign(text, result)
        return None

    def pick(self, rng, accepts=lambda tensor: True):
        names = [name for name, tensor in self.tensors.items() if accepts(tensor)]
        return rng.choice(names + names[-3:]) if names else None

    def buffer(self, shape, rng, *, filled=False, strided=False, grad=False):
        """The name of a tensor that a transfer can read, or fill."""

        def fits(tensor):
            return (
                tensor.dtype == torch.float32
                and (grad or not tensor.requires_grad)
                and not (filled and _storage(tensor) in self._sent and not self._slips(rng))
                and not (filled and tensor.is_inference() != torch.is_inference_mode_enabled())
            )

        name = self.pick(rng, lambda tensor: tensor.shape == shape and fits(tensor))
        if shape in CUTS and (name is None or (shape != (4, 4) and rng.random() < 0.6)):
            base = self.pick(rng, lambda tensor: tensor.shape == (4, 4) and fits(tensor))
            if rng.random() < 0.6:
                base = self.pick(rng, lambda t: self._was_filled(t) and fits(t)) or base
            name = base and self.attempt(rng.choice(CUTS[shape]), rng, base)
        if name is None or not fits(self.tensors[name]):
            name = self.assign(f"a.new_ones({shape})", torch.ones(shape))
        if not self.tensors[name].is_contiguous():
            if strided:
                self.seen.add("strided buffer")
            else:
                name = self.attempt("{x}.clone(memory_format=torch.contiguous_format)", rng, name)
        self.settle(name, rng, writes=filled)
        if any(_storage(self.tensors[name]) == _storage(t) for t in self._in_flight()):
            self.seen.add("shared buffer")
        return name

    def clashes(self, name, others):
        return _storage(self.tensors[name]) in {_storage(self.tensors[each]) for each in others}

    def clear_storage(self, name, rng):
        """Before a send: a later wait for another transfer there would wait for the send too."""
        storage = _storage(self.tensors[name])
        for flight in list(self.flights):
            if storage in map(_storage, flight.writes) and not self._slips(rng):
                self.wait(flight, rng)

    def launched(self, handle, *, reads=(), writes=(), is_send=False):
        tensors = [[self.tensors[name] for name in names] for names in (reads, writes)]
        self.flights.append(Flight(handle, *tensors, is_send))
        self._filled.update(map(_storage, tensors[1]))
        if is_send:
            self._sent.add(_storage(tensors[0][0]))

    def settle(self, name, rng, *, writes):
        """Wait for the transfers that are in the way of a read or a write."""
        tensor = self.tensors[name]
        for flight in list(self.flights):
            held = flight.writes + flight.reads if writes else flight.writes
            if any(_overlap(tensor, each) for each in held) and not self._slips(rng):
                self.wait(flight, rng)

    def wait(self, flight, rng):
        if flight not in self.flights:
            return
        self.flights.remove(flight)
        name = flight.handle
        if "odd waits" in self.features and rng.random() < 0.4:
            storage = _storage((flight.reads if flight.is_send else flight.writes)[0])
            name = self.pick(rng, lambda tensor: _storage(tensor) == storage)
            if name != flight.handle:
                self.seen.add("wait on a sent tensor" if flight.is_send else "wait on an alias")
                if not flight.is_send:
                    self._waited_by_alias.append(flight)
        self._wait_on(name)

    def wait_again(self, rng):
        waited = [line.rpartition("(")[2][:-1] for line in self.lines if "wait_tensor" in line]
        names = [name for name in waited if name in self.tensors]
        names = [
            n for n in names if _storage(self.tensors[n]) not in self._sent or self._slips(rng)
        ]
        if names:
            self._wait_on(rng.choice(names))
            self.seen.add("repeated wait")

    def _wait_on(self, name):
        text = f"c10d.wait_tensor({name})"
        self.assign(text, eval(text, self._globals, self.tensors) if name in self.tensors else None)

    def _was_filled(self, tensor):
        """Buffers are often cut from such a tensor, since transfers on one storage interact."""
        return tensor.shape == (4, 4) and _storage(tensor) in self._filled

    def _in_flight(self):
        return [tensor for flight in self.flights for tensor in flight.reads + flight.writes]

    def _slips(self, rng):
        return "slips" in self.features and rng.random() < 0.3


def _storage(tensor):
    return tensor.untyped_storage()._cdata


def _version(tensor):
    return None if tensor.is_inference() else tensor._version


def _overlap(one, other):
    """Whether the spans from first to last element meet."""
    if _storage(one) != _storage(other) or not (one.numel() and other.numel()):
        return False
    return one.storage_offset() <= _last(other) and other.storage_offset() <= _last(one)


def _last(tensor):
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
