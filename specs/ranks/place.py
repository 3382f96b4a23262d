"""Where an access falls: exactly, or between two bounds where a front end lacks a fact."""

from collections.abc import Hashable
from typing import NamedTuple

from schedproof.specs.ranks.region import WHOLE, Region

#: Names a set of bytes that is not empty, as a chain of sets each of which lies inside the one
#: before it. So two sets surely overlap if the lineage of one begins with that of the other. The
#: first name is a string. The empty lineage promises no byte at all.
Lineage = tuple[Hashable, ...]


class Widening(NamedTuple):
    #: The missing fact, and how to supply it. It completes "it depends on".
    cause: str
    #: What is surely touched: by name, and by address if that is known.
    lineage: Lineage = ()
    core: Region | None = None


class Place(NamedTuple):
    """All of `region` if it is exact. If it is widened, then no byte outside `region`."""

    buffer: str
    region: Region = WHOLE
    widening: Widening | None = None

    @property
    def lineage(self) -> Lineage:
        if self.widening:
            return self.widening.lineage
        if not self.region.length:
            return ()
        return (self.buffer,) if self.region == WHOLE else (self.buffer, self.region)

    @property
    def core(self) -> Region | None:
        """Bytes that it surely has."""
        return self.widening.core if self.widening else self.region

    def part(self, name: str, cause: str) -> "Place":
        """Some of these bytes. Parts of one place that have one name are the same bytes."""
        lineage = (*self.lineage, name) if self.lineage else ()
        return self._replace(widening=Widening(self._cause(cause), lineage))

    def or_beyond(self, cause: str) -> "Place":
        """These bytes, and perhaps any other of the buffer."""
        if self.region == WHOLE:
            return self
        return Place(self.buffer, WHOLE, Widening(self._cause(cause), self.lineage, self.core))

    def or_gaps(self, cause: str) -> "Place":
        """Its first run, and perhaps any byte from there to its last."""
        start, length, repeats = self.region
        if not repeats:
            return self
        lineage = self.part("its first run", cause).lineage
        widening = Widening(self._cause(cause), lineage, self.core and Region(start, length))
        return Place(self.buffer, Region(start, self.region.stop - start), widening)

    def elsewhere(self, name: str, cause: str) -> "Place":
        """Some bytes of the same memory, which need not be any of these."""
        lineage = (self.lineage[0], name) if self.lineage else ()
        return Place(self.buffer, WHOLE, Widening(self._cause(cause), lineage))

    def or_copy(self, name: str, cause: str) -> "Place":
        """Some of these bytes, or else other memory that only `name` refers to."""
        return self._replace(widening=Widening(cause, (name,)))

    def or_nothing(self, cause: str) -> "Place":
        return self._replace(widening=Widening(cause))

    def renamed(self, suffix: str) -> "Place":
        """The same place in a namesake of its buffer."""
        widening = self.widening
        if widening and widening.lineage:
            first, *rest = widening.lineage
            widening = widening._replace(lineage=(f"{first}{suffix}", *rest))
        return Place(self.buffer + suffix, self.region, widening)

    def _cause(self, latest: str) -> str:
        return self.widening.cause if self.widening else latest


class Access(NamedTuple):
    place: Place
    #: A `Mode`.
    mode: int
