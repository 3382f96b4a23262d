"""The clocks of what a rank has issued, against a plain search."""

import random

from schedproof.specs.recording.acts import NOWHERE, Act
from schedproof.specs.recording.issued import IssueOrder


def test_one_ends_by_another_just_if_a_chain_of_lanes_and_waits_leads_there():
    draw = random.Random(0)
    for _ in range(100):
        order, lanes, before = IssueOrder(), list("abcd"), {}
        for step in range(20):
            lane, after = (
                draw.choice(lanes),
                draw.sample(order.issued, min(step, draw.randrange(3))),
            )
            direct = [*order.ends(lane), *after]
            issued = order.add(lane, Act("an operator", NOWHERE), "a thread", after)
            before[issued] = {issued}.union(*(before[each] for each in direct))
            assert {each for each in order.issued if each.ends_by(issued)} == before[issued]
            if draw.random() < 0.2:
                order.close(lane)
                lanes[lanes.index(lane)] = str(step)
