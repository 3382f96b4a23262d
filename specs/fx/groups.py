"""The record that a traced graph keeps of its rank's process groups."""

from collections.abc import Mapping, Sequence

import torch.distributed as dist
from torch.fx import GraphModule

from schedproof.specs.errors import InputError
from schedproof.specs.ranks.groups import Groups

_KEY = "schedproof_groups"


def live_groups() -> dict[str, list[int]]:
    """The members of each of this process's groups, by its name."""
    names = dist.distributed_c10d._world.pg_names
    return {str(name): dist.get_process_group_ranks(group) for group, name in names.items()}


def record_groups(
    module: GraphModule, rank: int, world_size: int, groups: Mapping[str, Sequence[int]]
) -> None:
    members = {name: tuple(ranks) for name, ranks in groups.items()}
    module.meta[_KEY] = (rank, world_size, members)


def group_record(module: GraphModule) -> tuple[int, int, Mapping[str, Sequence[int]]] | None:
    """What `record_groups` was given for this module."""
    return module.meta.get(_KEY)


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
