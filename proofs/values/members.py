"""Who is in the groups that value programs name."""

from collections import defaultdict
from collections.abc import Sequence

from schedproof.specs.ranks.groups import Groups, members_of
from schedproof.specs.values.program import Apply, Exchange, ValueProgram

#: The most ranks that a lone rank's witness is checked on.
_MOST_RANKS = 256


def members_of_all(
    ranks: Sequence[Sequence[ValueProgram]], groups: Groups | None
) -> list[dict[str, tuple[int, ...]]]:
    """Without `groups`, a group holds the ranks that name it. The claim `messages` doubts that."""
    named = [_groups(programs) for programs in ranks]
    if groups is not None:
        return [
            {name: tuple(members_of(groups, rank, name, step.node)) for name, step in own.items()}
            for rank, own in enumerate(named)
        ]
    namers = defaultdict(list)
    for rank, own in enumerate(named):
        for name in own:
            namers[name].append(rank)
    return [{name: tuple(members) for name, members in namers.items()}] * len(ranks)


def members_of_one(programs: Sequence[ValueProgram]) -> list[dict[str, tuple[int, ...]]]:
    """A world in which to seek a lone rank's witness: its one group, of two ranks if no call says.

    There is none if it names several groups, since those may hold the same ranks or others.
    """
    names = list(_groups(programs))
    steps = [step for program in programs for step in program.steps if isinstance(step, Exchange)]
    sizes = {step.size for step in steps if step.size} or {max([1, *(s.root for s in steps)]) + 1}
    if not names:
        return [{}]
    if names[1:] or len(sizes) > 1 or (size := min(sizes)) > _MOST_RANKS:
        return []
    return [{names[0]: tuple(range(size))}] * size


def _groups(programs: Sequence[ValueProgram]) -> dict[str, Exchange | Apply]:
    return {
        step.group: step
        for program in programs
        for step in program.steps
        if isinstance(step, Exchange | Apply) and step.group is not None
    }
