"""What one node touches. `footprints` works that out for a graph."""

from typing import NamedTuple

from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.ranks.place import Access


class WorkList(NamedTuple):
    """PyTorch's list of the works under one tensor's storage, which `waits` describes."""

    #: Two tensors with the same name here surely have one storage.
    storage: str
    #: Two tensors with a name in common here may have.
    perhaps: tuple[str, ...]
    #: The tensor is the input of a send.
    sent: bool = False
    #: The missing fact that would settle its storage, if the front end has named one.
    cause: str = ""


class Footprint(NamedTuple):
    node: NodeRecord
    effects: Effects
    accesses: list[Access]
    #: For a launch: what its transfer touches, at any time until it is waited for.
    transfer: list[Access]
    #: The storages that a launch is listed under, or that a wait waits on.
    storages: list[WorkList]
