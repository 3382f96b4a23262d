"""The rank programs of some wrappers that are called in turn: one for each path through them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from schedproof.specs.ranks.program import Launch, Operator, Program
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
    "streams and events with different indices are different objects, inputs are ready on "
    "every stream, and after the return no other stream allocates before it waits for the caller's"
)


class WrapperPath(NamedTuple):
    program: Program
    #: The way that it takes at each branch, and the same in words.
    ways: tuple[bool, ...]
    words: str
    #: The file and line of its last branch, if it has one.
    branch: str
    #: Why the program stops short of the wrappers' end, with the file and line. Or else empty.
    cut: str
    gathers: Sequence[InPlaceGather]
    reuses: Mapping[str, Sequence[tuple[int, WrapperStep]]]

    def communication(self) -> list[object]:
        """All that another rank can notice. One line may post another message on another path."""
        operators = self.program.operators()
        if not any(isinstance(each, Launch) for each in operators):
            return []
        return [
            (each.name, each.stream, each.after, each.finds, getattr(each, "call", None))
            for each in operators
            # What orders streams also decides which transfer holds up which.
            if type(each) is not Operator or each.after
        ]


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
        branch = max(paths, key=lambda each: len(each.ways)).branch
        cut = f"{branch}: there are more than {MAX_PATHS} paths through the branches to here"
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
    ways = tuple(course.taken)
    return WrapperPath(program, ways, words, course.branch, cut, issuer.gathers, issuer.reuses)
