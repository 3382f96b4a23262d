"""The rank programs of some wrappers that are called in turn: one for each path through them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from schedproof.specs.ranks.program import Launch, Program, Wait
from schedproof.specs.wrapper.issuer import InPlaceGather, Issuer, NeedsStreams
from schedproof.specs.wrapper.module import WrapperModule
from schedproof.specs.wrapper.statements import Course, WrapperCall
from schedproof.specs.wrapper.step import NotUnderstood, WrapperStep

MAX_PATHS = 64

_ASSUMED = (
    "inputs share no memory unless the wrapper's examples show it, are aligned, and are not in "
    "flight unless it waits on them",
    "a generated kernel stays inside the tensors that it is given, and does not communicate",
)
_OF_STREAMS = (
    "streams and events with different indices are different objects, and inputs are ready on "
    "every stream"
)


class WrapperPath(NamedTuple):
    program: Program
    #: The way that it takes at each branch, and the same in words.
    ways: tuple[bool, ...]
    words: str
    #: Why the program stops short of the wrappers' end, with the file and line. Or else empty.
    cut: str
    gathers: Sequence[InPlaceGather]
    reuses: Mapping[str, Sequence[tuple[int, WrapperStep]]]

    def communication(self) -> list[str]:
        return [each.name for each in self.program.operators() if isinstance(each, Launch | Wait)]


def paths_through(modules: Sequence[WrapperModule]) -> list[WrapperPath]:
    paths: list[WrapperPath] = []
    pending: list[tuple[bool, ...]] = [()]
    while pending and len(paths) < MAX_PATHS:
        given = pending.pop()
        try:
            path = _path(modules, given, has_streams=False)
        except NeedsStreams:
            path = _path(modules, given, has_streams=True)
        paths.append(path)
        turns = range(len(given), min(len(path.ways), len(given) + MAX_PATHS))
        pending += [(*path.ways[:turn], False) for turn in turns]
        if path.cut:
            break
    if pending and not paths[-1].cut:
        cut = f"{modules[0].file}: there are more than {MAX_PATHS} paths through the branches"
        return [paths[0]._replace(cut=cut)]
    return paths


def _path(
    modules: Sequence[WrapperModule], given: Sequence[bool], *, has_streams: bool
) -> WrapperPath:
    issuer, course, cut = Issuer(has_streams=has_streams), Course(given), ""
    for module in modules:
        call = WrapperCall(module, issuer, course)
        try:
            call.run()
        except (NotUnderstood, RecursionError) as error:
            cause = error if isinstance(error, NotUnderstood) else "it is nested too deeply"
            where = f"{module.file}:{module.line(call.statement.lineno)}"
            cut = f"{where}: {module.quoted(call.statement)} is not understood: {cause}"
            issuer.issue(call.step("stop"))  # so that a picture shows where, and no plan is empty
            break
    assumptions = [*_ASSUMED, *issuer.assumptions, *[_OF_STREAMS] * has_streams]
    program = Program(instructions=issuer.instructions, assumptions=assumptions)
    words = ", ".join(course.words)
    return WrapperPath(program, tuple(course.taken), words, cut, issuer.gathers, issuer.reuses)
