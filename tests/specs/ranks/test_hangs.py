"""Drawn ranks, against a simulation of NCCL's communicators that shares no code with us."""

import random
from collections import Counter, defaultdict

from msgspec.structs import replace

from schedproof.specs.ranks.hangs import one_at_a_time, with_doubtful_waits
from schedproof.specs.ranks.program import HOST, Call, Launch, Listed, Wait
from tests.support.limits import sampled
from tests.support.programs import all_reduce, check, op, program

RANKS = range(3)
GROUPS = [{"g": [0, 1, 2], "h": [0, 1, 2]}] * 3


def drawn_ranks(draw):
    """For each rank its works: (group, batched, parts). A part is None, or (sender, receiver)."""
    ranks = [[] for _ in RANKS]
    for _ in range(draw.randrange(2, 5)):
        group, kind = draw.choice("gh"), draw.choice(["collective", "plain", "batch", "batch"])
        ways = [tuple(draw.sample(RANKS, 2)) for _ in range(1 if kind == "plain" else 3)]
        for rank, works in enumerate(ranks):
            parts = [None] if kind == "collective" else [way for way in ways if rank in way]
            if parts and kind == "batch" and draw.random() < 0.1:
                works += [(group, draw.random() < 0.8, [part]) for part in parts]
            elif parts:
                works.append((group, kind == "batch", parts))
    works = draw.choice([works for works in ranks if works])
    works.insert(draw.randrange(len(works)), works.pop())
    return ranks


def program_of(rank, works):
    launches = []
    for index, (group, batched, parts) in enumerate(works):
        for part in parts:
            name = f"n{len(launches)}"
            launch = all_reduce(name, name, group=group)
            if part:
                kind, key, peer = ("isend", "dst", 1) if part[0] == rank else ("irecv", "src", 0)
                call = Call(kind, {"group_name": group, key: part[peer]}, ())
                launch = op(name, kind=Launch, call=call)
            launches.append(replace(launch, batch=f"b{index}" if batched else ""))
    return program(*launches)


def finishes(ranks, *, device_id, side_by_side):
    """A work runs when it is first in its queue, and ends when each part has had its partners."""
    queues = defaultdict(list)
    for rank, works in enumerate(ranks):
        turns = Counter()
        for group, batched, parts in works:
            own = device_id or batched or parts == [None]
            communicator = group if own else (group, frozenset(parts[0]))
            meetings = []
            for part in parts:
                turns[communicator, part] += 1
                meetings.append((communicator, part, turns[communicator, part]))
            queues[rank, communicator if side_by_side else None].append(meetings)
    joined = defaultdict(set)
    for _ in range(1 + sum(map(len, queues.values())) * 2):
        for (rank, _), queue in queues.items():
            for meeting in queue[0] if queue else ():
                joined[meeting].add(rank)
            if queue and all(joined[each] == set(each[1] or RANKS) for each in queue[0]):
                queue.pop(0)
    return not any(queues.values())


def test_ranks_are_proved_on_nccl_just_when_they_finish_however_it_is_set_up():
    seen = Counter()
    for seed in sampled(range(3000), every=20):
        ranks = drawn_ranks(random.Random(seed))
        programs = [program_of(rank, works) for rank, works in enumerate(ranks)]
        runs = [
            finishes(ranks, device_id=device_id, side_by_side=side_by_side)
            for device_id in (True, False)
            for side_by_side in (True, False)
        ]
        verdict = check(programs, groups=GROUPS, transport="nccl").claim("deadlock-free").verdict
        assert verdict == ("proved" if all(runs) else "refuted"), seed
        seen[all(runs), any(runs)] += 1
    assert len(seen) == 3 and min(seen.values()) > 5


def test_a_plan_for_hangs_keeps_no_access_and_no_doubt():
    launch = replace(all_reduce("a", "x"), accesses=op("a", reads=["y"]).accesses)
    waiting = op("w", kind=Wait, finds=[Listed("a", doubt="a fact")], writes=["x"], needs=["a"])
    bare, sure = with_doubtful_waits(program(launch, waiting)).instructions
    assert (bare.accesses, bare.transfer) == ((), ())
    assert (sure.awaits, sure.finds, sure.accesses, sure.needs) == (["a"], (), (), ())


def test_launches_of_any_stream_run_one_at_a_time_on_the_host():
    later = replace(all_reduce("b", "y", "side"), awaits=["a"])
    steps = one_at_a_time(program(all_reduce("a", "x"), later)).instructions
    assert [(each.stream, list(each.awaits)) for each in steps] == [
        (HOST, awaits) for awaits in ([], ["a"], [], ["b"])
    ]
