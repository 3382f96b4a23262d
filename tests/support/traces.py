"""Writes traces by hand, which costs no process. Each call stands at a line of its own."""

import itertools

from schedproof.proofs.recording.check import check_recording
from schedproof.proofs.settings import Settings
from schedproof.specs.recording import events as e
from schedproof.specs.recording.consistency import check_trace
from schedproof.specs.recording.recording import Ending, RankTrace, Recording

HOST, MAIN = e.HOST_STREAM, e.DEFAULT_STREAM


def library(name, line):
    return e.Frame(f"/env/site-packages/{name}", line, "f", name.partition("/")[0])


class Script:
    """One rank. `at` is a line of train.py, or library frames, innermost first, and then one."""

    def __init__(self, rank=0, world_size=2, backend="nccl", *, eager=True):
        self.rank, self.world_size, self.events = rank, world_size, []
        self.ending, self.detail = Ending.FINISHED, ""
        self._number, self._lines, self._sites = itertools.count(2), itertools.count(1000), {}
        self.world = self.group("0", range(world_size), backend, eager=eager)

    def site(self, at=None, *, backward=False):
        at = at or next(self._lines)
        if (at, backward) not in self._sites:
            *below, line = at if isinstance(at, tuple) else (at,)
            frames = (*below, e.Frame("/home/train.py", line, "main"))
            self._sites[at, backward] = self._new(e.CallSite, frames, backward)
        return self._sites[at, backward]

    def _new(self, kind, *fields):
        self.events.append(kind(number := next(self._number), *fields))
        return number

    def group(self, name, members=None, backend="nccl", *, eager=True):
        members = tuple(members or range(self.world_size))
        number = self._new(e.NewGroup, name, members, backend, eager, self.site())
        return number, MAIN if backend == "nccl" else HOST

    def stream(self, at=None):
        return self._new(e.NewStream, self.site(at))

    def tensor(self, stream=MAIN, at=None, memory="device"):
        if memory is None:
            return e.Extent(next(self._number), 0, 64)
        return e.Extent(self._new(e.Allocated, memory, 64, stream, self.site(at)), 0, 64)

    def free(self, tensor):
        self.events.append(e.Freed(tensor.buffer))

    def record_stream(self, tensor, stream):
        self.events.append(e.UsedOn(tensor.buffer, stream))

    def run(self, operator, stream=MAIN, at=None, *, reads=(), writes=(), backward=False):
        site = self.site(at, backward=backward)
        self.events.append(e.Ran(operator, stream, site, tuple(reads), tuple(writes)))

    def read(self, tensor, stream=MAIN, at=None, **options):
        self.run("sum", stream, at, reads=[tensor], **options)

    def write(self, tensor, stream=MAIN, at=None, **options):
        self.run("fill_", stream, at, writes=[tensor], **options)

    def mark(self, stream=MAIN):
        return self._new(e.Marked, stream, self.site(999))

    def wait_event(self, stream, mark):
        self.events.append(e.AwaitedMark(mark, stream, self.site(999)))

    def wait_stream(self, stream, other):
        self.wait_event(stream, self.mark(other))

    def synchronize(self):
        self.events.append(e.Synchronized(self.site()))

    def start(self, *operations, on=None, stream=None, at=None, **options):
        """Gives the work, and the stream that a plain wait on it holds."""
        group, usual = on or self.world
        stream = usual if stream is None else stream
        self.events.append(
            e.Started(
                work := next(self._number), group, stream, self.site(at), operations, **options
            )
        )
        return work, stream

    def wait(self, work, stream=None, at=None):
        stream = work[1] if stream is None else stream
        self.events.append(e.AwaitedWork(work[0], stream, self.site(at or 998)))

    def call(self, *operations, **options):
        """A blocking call."""
        self.wait(self.start(*operations, asynchronous=False, **options))

    def thread(self, number):
        self.events.append(e.OnThread(number))

    def hand_off(self):
        return self._new(e.HandedOff)

    def take_over(self, handoff):
        self.events.append(e.TookOver(handoff))

    def guess(self, at=None):
        self.events.append(e.Guessed("the loss", self.site(at)))

    def unmodelled(self, at=None):
        self.events.append(e.Unmodelled("a CUDA graph", self.site(at)))


def _contents(size, dtype="float32"):
    return (e.Contents(dtype, size if isinstance(size, tuple) else (size,)),)


def all_reduce(*tensors, size=4, dtype="float32", reduction="sum"):
    return e.Operation("all_reduce", _contents(size, dtype), tensors, tensors, reduction)


def broadcast(root):
    return e.Operation("broadcast", _contents(4), peer=root)


def all_to_all(gives, takes):
    return e.Operation("all_to_all", _contents(sum(gives)), gives=gives, takes=takes)


def send(peer, *tensors, size=4, tag=0):
    return e.Operation("isend", _contents(size), reads=tensors, peer=peer, tag=tag)


def receive(peer, *tensors, size=4, tag=0):
    return e.Operation("irecv", _contents(size), writes=tensors, peer=peer, tag=tag)


BARRIER = e.Operation("barrier")


def recording_of(program, world_size=2, backend="nccl", *, ranks=None, eager=True, **fields):
    """`program` is given each rank's `Script`."""
    traces = {}
    for rank in ranks or range(world_size):
        script = Script(rank, world_size, backend, eager=eager)
        program(script)
        check_trace(script.events, rank, world_size)
        traces[rank] = RankTrace(events=script.events, ending=script.ending, detail=script.detail)
    return Recording(source="train.py", world_size=world_size, ranks=traces, **fields)


def checked(program, *arguments, engine="graph", **options):
    return check_recording(recording_of(program, *arguments, **options), Settings(engine=engine))


def outcome(program, *arguments, **options):
    """The findings' codes if there are any, and else the verdict."""
    report = checked(program, *arguments, **options)
    return " ".join(finding.code for finding in report.findings) or report.verdict
