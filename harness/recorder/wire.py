"""What a rank and the relay say to each other over their pipe, as MessagePack."""

from enum import Enum

import msgspec


class Portion(msgspec.Struct, frozen=True, array_like=True):
    """What one member gives to another: the bytes of each of its tensors."""

    #: None if they were too large to copy.
    values: list[bytes] | None
    #: They were not computed, or not from true values.
    hollow: bool


class _ToRelay(msgspec.Struct, frozen=True, array_like=True, tag=True):
    pass


class Post(_ToRelay, frozen=True):
    """A rank has launched its side of a collective or a message. It gets no answer."""

    meeting: str
    #: Global ranks.
    members: tuple[int, ...]
    #: What must be alike on all of them.
    signature: str
    #: None, one for everybody, or one for each member.
    shares: list[Portion]
    #: It will fetch what the others give, so the relay keeps that until it has.
    takes: bool


class _Question(_ToRelay, frozen=True):
    ticket: int
    #: The rank has no other thread, so it is at rest until the answer comes.
    alone: bool


class Fetch(_Question, frozen=True):
    """Waits until every member has posted."""

    meeting: str
    #: A real host would not wait here, so the rank can go on and ask again when it needs to.
    can_go_on: bool


class Look(_Question, frozen=True):
    """Waits until a store has these keys, and gets all that it holds."""

    store: str
    keys: list[str]


class Swap(_Question, frozen=True):
    """Changes a store's key if it has the old value, and gets what the store held before."""

    store: str
    key: str
    #: None stands for no such key.
    old: bytes | None
    new: bytes | None


class AtRest(_ToRelay, frozen=True):
    """No thread of the rank can move before an answer comes."""

    #: The answers that it had read by then. If another is on its way, this is out of date.
    answers: int


Question = Fetch | Look | Swap
RankRequest = Post | Question | AtRest


class Reply(Enum):
    MET = 0
    #: Go on without the values, and ask again when they are needed.
    LATER = 1
    #: The run is stuck. Go on with made-up values.
    GUESS = 2
    STOP = 3


class RelayAnswer(msgspec.Struct, frozen=True, array_like=True):
    ticket: int
    reply: Reply
    #: By the giver's place among the members.
    shares: dict[int, Portion] = {}
    table: dict[str, bytes] = {}
