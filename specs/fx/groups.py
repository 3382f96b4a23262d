"""Who is in each process group: as recorded in a graph, or as given."""

from collections.abc import Mapping, Sequence

from torch.fx import GraphModule

from schedproof.specs.errors import InputError

#: For each rank, its group names with their members' ranks, in group order.
Groups = Sequence[Mapping[str, Sequence[int]]]

_KEY = "schedproof_groups"


def record_groups(
    module: GraphModule, rank: int, world_size: int, groups: Mapping[str, Sequence[int]]
) -> None:
    members = {name: tuple(ranks) for name, ranks in groups.items()}
    module.meta[_KEY] = (rank, world_size, members)


def recorded_groups(
    graphs: Sequence[GraphModule], against: Sequence[GraphModule] | None
) -> Groups | None:
    """A pass that builds a new module drops the record, so the baseline's serves as well."""
    if len(graphs) < 2 or (against is not None and len(against) != len(graphs)):
        return None
    groups: dict[int, Mapping[str, Sequence[int]]] = {}
    for role, modules in (("subject", graphs), ("baseline", against or ())):
        for index, module in enumerate(modules):
            if _KEY not in module.meta:
                continue
            rank, world_size, members = module.meta[_KEY]
            if (rank, world_size) != (index, len(graphs)):
                raise InputError(
                    f"graph {index} of the {role}'s {len(graphs)} was traced as rank {rank} of "
                    f"{world_size}: list every rank in order, or pass groups="
                )
            if groups.setdefault(index, members) != members:
                raise InputError(
                    f"rank {index} was traced with other groups than its baseline: pass groups="
                )
    if groups and (bare := [rank for rank in range(len(graphs)) if rank not in groups]):
        raise InputError(
            f"rank {bare[0]} has no record of its groups, though others have: pass groups="
        )
    return [groups[rank] for rank in range(len(graphs))] if groups else None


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
