"""What a pass that adds or removes operators changes for the ranks that are not seen."""

from collections.abc import Collection, Iterator

from schedproof.specs.ranks.program import PEERS, Call, Launch, Program, Wait


def new_demand_on_peers(new: Program, old: Program) -> str:
    """Why ranks that kept up with the old program may hang with the new one, or nothing.

    Both programs are under one transport's rules.
    """
    now, then = launches_of(new), launches_of(old)
    for name, launch in (then | now).items():
        if launch.call.collective in PEERS and (name in now) != (name in then):
            return f"the pass {'adds' if name in now else 'removes'} {name}, which has a peer"
    shared = same_launches(new, old).difference(delayed_launches(new, old))
    due = dict(reversed(list(_ends(old, shared))))
    for (name, wait), made in _ends(new, shared):
        # A doubtful wait is no news if the same one stood no later in the old program.
        if all(made < due.get((name, each), made + 1) for each in (wait, "")):
            return f"{name} may now be awaited sooner than in the baseline"
    return ""


def delayed_launches(new: Program, old: Program) -> list[str]:
    """The shared collectives that cannot keep their places, since they follow from a later bucket.

    A bucket is made where its last part is ready, and what takes its first part sinks with it.
    A group can run a bucket only if all its ranks form it, and then it delays the same launches on
    each. That does not hold of the far end of a send, which runs another graph.
    """
    launches, shared = launches_of(new), same_launches(new, old)
    added = launches.keys() - shared
    if not added or any(each.call.collective in PEERS for each in launches.values()):
        return []
    places = {
        each.name: place
        for place, each in enumerate(old.operators())
        if each.name in shared or isinstance(each, Wait)
    }
    #: For each operator, the latest old place that stands above a bucket from which it follows.
    behind: dict[str, int] = {}
    reached = 0
    for each in new.operators():
        if each.name in added:
            behind[each.name] = reached
        else:
            behind[each.name] = max([0, *[behind.get(name, 0) for name in each.needs]])
            reached = max(reached, places.get(each.name, 0))
    delayed = [name for name in behind if name in shared and behind[name] > places[name]]
    unbound = set(_swapped_beyond_a_bucket(new, old, shared)) if delayed else set()
    return [name for name in delayed if name not in unbound]


def _swapped_beyond_a_bucket(new: Program, old: Program, shared: Collection[str]) -> Iterator[str]:
    """The launches that one of their own group has passed, and that follow from no bucket of it.

    A bucket binds only its own group. The ranks of another may have kept their order.
    """
    places = {name: place for place, name in enumerate(launches_of(old))}
    #: For each operator, the groups of the buckets from which it follows.
    bound: dict[str, set[object]] = {}
    latest: dict[object, str] = {}
    for each in new.operators():
        bound[each.name] = set().union(*(bound.get(name, ()) for name in each.needs))
        if not isinstance(each, Launch):
            continue
        name, group = each.name, each.call.arguments["group_name"]
        if name not in shared:
            bound[name].add(group)
        elif places[name] >= places[latest.setdefault(group, name)]:
            latest[group] = name
        elif group not in bound[name]:
            yield name


def launches_of(program: Program) -> dict[str, Launch]:
    return {each.name: each for each in program.instructions if isinstance(each, Launch)}


def same_launches(new: Program, old: Program) -> set[str]:
    """Tracing again may give a removed collective's name to a bucket. A pass may drop a layout."""

    def same(one: Call, other: Call) -> bool:
        if one.collective in PEERS or other.collective in PEERS:
            return True  # If it has changed, that is to be shown.
        return (
            (one.collective, len(one.payloads)) == (other.collective, len(other.payloads))
            and one.arguments["group_name"] == other.arguments["group_name"]
            and all(
                a == b or None in (a, b) for a, b in zip(one.payloads, other.payloads, strict=True)
            )
        )

    now, then = launches_of(new), launches_of(old)
    return {name for name in now.keys() & then.keys() if same(now[name].call, then[name].call)}


def _ends(program: Program, shared: Collection[str]) -> Iterator[tuple[tuple[str, str], int]]:
    """Each wait for a shared launch, named only if doubtful, and how many of them stand above."""
    made = 0
    for operator in program.operators():
        if operator.awaits or operator.finds:
            sure = [(launch, "") for launch in operator.awaits]
            doubtful = [(each.launch, operator.name) for each in operator.finds]
            yield from ((end, made) for end in (*sure, *doubtful) if end[0] in shared)
        made += operator.name in shared
