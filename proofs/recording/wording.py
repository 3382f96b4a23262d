"""Words for the ranks, the calls and the places that a recording's findings name."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from schedproof.specs.ranks.program import PEERS
from schedproof.specs.recording.acts import Act, shown_frames
from schedproof.specs.recording.events import CallSite, NewGroup
from schedproof.specs.text.prose import listed, ranks_named

_NOUNS = {"isend": "send", "irecv": "receive"}


def group_named(group: NewGroup) -> str:
    backend = "NCCL" if group.backend == "nccl" else "gloo"
    return f"{backend} group {group.name!r} ({ranks_named(group.members)})"


def noun_of(act: Act) -> str:
    """As "all_reduce", or "send to rank 1"."""
    noun = _NOUNS.get(act.operator, act.operator)
    if act.operator not in PEERS or not (act.group and act.operation):
        return noun
    peer = act.operation.peer
    other = "any rank" if peer is None else f"rank {act.group.members[peer]}"
    return f"{noun} {'to' if act.operator == 'isend' else 'from'} {other}"


def call_of(act: Act) -> str:
    """The noun, with all that the other ranks must match."""
    operation, group = act.operation, act.group
    if not (operation and group):
        return noun_of(act)
    tensors = [
        f"{each.dtype}{list(each.shape)}" + (f" = {prod(each.shape):,}" * (len(each.shape) > 1))
        for each in operation.contents
    ]
    facts = [listed(tensors), operation.reduction]
    if operation.collective == "all_to_all":
        facts = [each.dtype for each in operation.contents[:1]]
        facts.append(f"gives {list(operation.gives)} and takes {list(operation.takes)} elements")
    elif operation.collective in PEERS:
        facts.append(f"tag {operation.tag}" if operation.tag else "")
    elif operation.peer is not None:
        facts.append(f"root rank {group.members[operation.peer]}")
    details = ", ".join(filter(None, facts))
    return f"{noun_of(act)} ({details})" if details else noun_of(act)


def where_of(sites: Mapping[str, CallSite]) -> dict[str, str]:
    """The users' own lines come first, since writers show the first few places."""
    shown = {name: shown_frames(site) for name, site in sites.items()}
    own = {name: frames[0] for name, frames in shown.items() if frames}
    below = {
        f"{name}, in {frame.package},": frame
        for name, frames in shown.items()
        for frame in frames[1:]
    }
    return {name: f"{frame.file}:{frame.line}" for name, frame in (own | below).items()}


def files_of(sites: Iterable[CallSite]) -> tuple[str, ...]:
    return tuple(sorted({frame.file for site in sites for frame in site.frames}))


def lines_of_site(site: CallSite) -> tuple[tuple[str, int], ...]:
    """The same on all ranks, unlike the site's number."""
    return tuple((frame.file, frame.line) for frame in shown_frames(site))


def by_name(named: Sequence[tuple[str, CallSite]]) -> dict[str, CallSite]:
    """Two different places of one name both stay."""
    sites: dict[str, CallSite] = {}
    for name, site in named:
        clash = name in sites and sites[name].frames != site.frames
        sites.setdefault(f"{name} (another)" if clash else name, site)
    return sites
