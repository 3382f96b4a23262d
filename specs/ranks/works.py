"""What each wait of a program really does, under one transport's rules.

PyTorch calls a transfer in flight a work, and one work may be reached by several waits.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.program import (
    PEERS,
    Copies,
    Instruction,
    Launch,
    Listed,
    Operator,
    Program,
    Return,
    Wait,
    WaitEvent,
)
from schedproof.specs.ranks.transports import GLOO, Transport


def depends_on_transport(program: Program) -> bool:
    """If not, `under` and the meetings come out the same for both."""
    return any(
        each.call.collective in PEERS or _is_copied_by_waits(each, GLOO)
        for each in program.instructions
        if isinstance(each, Launch)
    )


def under(program: Program, transport: Transport) -> Program:
    """Each wait now `awaits` all that it surely ends, and `finds` only what it perhaps does."""
    if program.transport is transport:
        return program
    assert program.transport is None, "the rules of two transports do not mix"
    works = _Works(transport)
    instructions = [
        each if type(each) is Operator else works.resolved(each) for each in program.instructions
    ]
    return replace(
        program,
        instructions=list(_with_copies(instructions, works)),
        transport=transport,
        may_hang=works.may_hang(),
    )


class SoonerWait(NamedTuple):
    wait: str
    launch: str


def sooner_wait(new: Program, old: Program) -> SoonerWait | None:
    """A wait that has sunk below a launch on its storage, and so holds up later launches for it.

    Both programs are under one transport's rules.
    """
    places: dict[str, int] = {}
    #: For each launch, how many the old program had made when it first waited for that one.
    due: dict[str, int] = {}
    made = 0
    for operator in old.operators():
        places[operator.name] = len(places)
        for launch in operator.awaits:
            due.setdefault(launch, made)
        made += isinstance(operator, Launch)
    made = 0
    for operator in new.operators():
        made += isinstance(operator, Launch)
        if not isinstance(operator, Wait) or operator.name not in places:
            continue
        for launch in [*operator.awaits, *(each.launch for each in operator.finds)]:
            if places[operator.name] < places.get(launch, 0) and made < due.get(launch, made + 1):
                return SoonerWait(operator.name, launch)
    return None


def _is_copied_by_waits(launch: Launch, transport: Transport) -> bool:
    return launch.call.collective in transport.copied_by_waits and len(launch.call.payloads) > 1


class _Works:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.launches: dict[str, Launch] = {}
        #: For each launch, the waits that have reached it so far, and how.
        self.reached: dict[str, list[tuple[str, Listed]]] = defaultdict(list)
        self._batches: dict[str, list[str]] = defaultdict(list)
        self._stale_sends: list[str] = []
        self._returned_sends: list[str] = []

    def resolved(self, instruction: Instruction) -> Instruction:
        if isinstance(instruction, Launch):
            self.launches[instruction.name] = instruction
            self._batches[instruction.batch].append(instruction.name)
        if isinstance(instruction, Return):
            self._stale_sends += instruction.stale_sends
            self._returned_sends.extend(instruction.returned_sends)
        if not isinstance(instruction, Wait):
            return instruction
        given = [*map(Listed, instruction.awaits), *instruction.finds]
        found = list(dict.fromkeys(each for listed in given for each in self._work_of(listed)))
        awaits = list(dict.fromkeys(each.launch for each in found if not each.doubt))
        again = [
            launch
            for launch in awaits
            if self._ends_once(launch) and any(not how.doubt for _, how in self.reached[launch])
        ]
        for each in found:
            self.reached[each.launch].append((instruction.name, each))
        doubtful = [each for each in found if each.doubt]
        return replace(instruction, awaits=awaits, finds=doubtful, again=again)

    def may_hang(self) -> str:
        """A send is listed twice. Only waits that take it from both lists wait for it twice."""
        for launch, reached in self.reached.items():
            if self._ends_once(launch) and len({how.by_input for _, how in reached}) > 1:
                sure = {how.by_input for _, how in reached if not how.doubt}
                for wait, how in reached:
                    if how.by_input not in sure:
                        return (
                            f"on gloo {wait} hangs if it waits for {launch} a second time, "
                            f"and that depends on {how.doubt}"
                        )
        for launch in filter(self._ends_once, self._stale_sends):
            return (
                f"a result is left in flight in the storage that {launch} sends, so on gloo the "
                "caller may wait for that send a second time, and hang; send a clone"
            )
        for launch in filter(self._ends_once, self._returned_sends):
            for wait, how in self.reached.get(launch, ()):
                if how.by_input:
                    return (
                        f"{wait} may end {launch}, whose result is returned, so on gloo the "
                        "caller's wait on that result would be a second one, and hang; send a clone"
                    )
        return ""

    def _work_of(self, listed: Listed) -> list[Listed]:
        batch = self.launches[listed.launch].batch
        if not (batch and self.transport.joins_batches):
            return [listed]
        if listed.by_input:
            return []
        return [Listed(part, doubt=listed.doubt) for part in self._batches[batch]]

    def _ends_once(self, launch: str) -> bool:
        return self.transport.second_wait_hangs and self.launches[launch].call.collective in PEERS


def _with_copies(instructions: Sequence[Instruction], works: _Works) -> Iterator[Instruction]:
    """A later wait copies the same numbers again, which undoes a write and changes nothing else.

    So from the first wait to the last, the results count as being read.
    """
    after: dict[str, list[Instruction]] = defaultdict(list)
    for name, reached in works.reached.items():
        launch = works.launches[name]
        sure = [wait for wait, how in reached if not how.doubt]
        if not (sure and _is_copied_by_waits(launch, works.transport)):
            continue
        places = [place for place, mode in launch.transfer if mode == Mode.WRITE]
        if doubt := next((how.doubt for _, how in reached if how.doubt), None):
            places = [place.or_nothing(doubt) for place in places]
        copies = Copies(
            name=f"{name}'s copies",
            origin=launch.origin,
            stream=f"{name}'s copies",
            accesses=[Access(place, Mode.READ) for place in places],
            event=f"{name}'s copies",
            launch=name,
            last_wait=reached[-1][0],
        )
        after[sure[0]].append(copies)
        end = WaitEvent(name=f"{name}'s last copy", origin=launch.origin, event=copies.event)
        after[copies.last_wait].append(end)
    for instruction in instructions:
        yield instruction
        if after and isinstance(instruction, Wait):
            yield from after.get(instruction.name, ())
