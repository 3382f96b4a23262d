"""Who is in each process group."""

from collections.abc import Mapping, Sequence

from schedproof.specs.errors import InputError

#: For each rank, its group names with their members' ranks, in group order.
Groups = Sequence[Mapping[str, Sequence[int]]]


def check_groups(groups: object, world_size: int) -> None:
    if not (
        isinstance(groups, Sequence)
        and len(groups) == world_size
        and all(isinstance(named, Mapping) for named in groups)
        and all(
            isinstance(members, Sequence) and all(type(member) is int for member in members)
            for named in groups
            for members in named.values()
        )
    ):
        raise InputError("groups must hold one dict for each rank, from group name to its ranks")


def members_of(groups: Groups, rank: int, name: str, node: str) -> list[int]:
    place = f"groups[{rank}]"
    if name not in groups[rank]:
        raise InputError(f"{place} lacks {name!r}, the group of node {node}")
    members = list(groups[rank][name])
    if rank not in members or len(set(members) & set(range(len(groups)))) < len(members):
        raise InputError(
            f"{place}[{name!r}] is {members}, but must hold {rank}, and distinct "
            f"ranks below {len(groups)}"
        )
    return members
