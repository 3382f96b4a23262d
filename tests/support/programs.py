"""Rank programs written by hand, with no torch."""

from dataclasses import dataclass

from schedproof.proofs.ranks.check import check_programs
from schedproof.proofs.settings import Settings
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.program import (
    HOST,
    Allocate,
    Call,
    Launch,
    Operator,
    Payload,
    Program,
)


@dataclass(frozen=True)
class Line:
    operator: str

    def computation(self):
        return self.operator

    def source_line(self):
        return f"train.py:{self.operator}"


def touching(reads=(), writes=()):
    """A place may be given as the name of a whole buffer."""
    return [
        Access(Place(place) if isinstance(place, str) else place, mode)
        for mode, places in ((Mode.READ, reads), (Mode.WRITE, writes))
        for place in places
    ]


def op(name, stream=HOST, *, reads=(), writes=(), kind=Operator, **fields):
    accesses = touching(reads, writes)
    return kind(name=name, origin=Line(name), stream=stream, accesses=accesses, **fields)


def all_reduce(name, buffer, stream=HOST, *, group="0"):
    call = Call("all_reduce", {"group_name": group}, (Payload("float32", (4,)),))
    return op(name, stream, kind=Launch, call=call, transfer=touching(writes=[buffer]))


def allocate(buffer, stream=HOST, size=1):
    return Allocate(buffer=buffer, size=size, origin=Line("empty"), stream=stream)


def program(*instructions, **fields):
    return Program(instructions=instructions, **fields)


def check(subject, against=None, *, engine="graph", **options):
    def ranks(programs):
        return [programs] if isinstance(programs, Program) else programs

    return check_programs(ranks(subject), ranks(against), Settings(engine=engine), **options)


def outcome(report):
    """The finding codes, or the verdict if there is no finding."""
    return " ".join(sorted({finding.code for finding in report.findings})) or str(report.verdict)
