import random
from itertools import groupby, pairwise, product
from operator import itemgetter

from schedproof import Plan, verify
from schedproof.proofs.checker.messages import mismatches, open_posts


def test_queues_that_differ_from_the_majority_are_counted_in_one_finding():
    queues = {name: [task] for task, name in enumerate("abcde")}
    posts = (range(5), 0, [1, 0, 0, 0, 2])
    plan = Plan.from_arrays(5, queues, posts=posts, channels={"c": list(queues)})
    assert [finding.count for finding in verify(plan, engine="graph").findings] == [2]


def test_tasks_post_in_the_order_of_a_given_run():
    queues, posts = {"p": [0, 1], "q": [2, 3]}, (range(4), 0, [0, 1, 0, 1])
    plan = Plan.from_arrays(4, queues, posts=posts, channels={"c": list(queues)})
    assert mismatches(plan) == mismatches(plan, [2, 0, 3, 1]) == []
    (fault,) = mismatches(plan, [1, 2, 3, 0])
    assert fault.run == [1, 2, 3, 0]


def test_each_stretch_of_one_tag_in_a_window_has_to_precede_the_next():
    draw = random.Random(0)
    channels = {"both": ["p", "q"], "alone": ["p"], "all": ["p", "q", "r"]}
    for _ in range(30):
        tasks = draw.sample(range(12), 12)
        queues = {"p": tasks[:5], "q": tasks[5:9], "r": tasks[9:]}
        windows = dict.fromkeys(draw.sample("pqr", 2), 2)
        tags = {(task, c): draw.randrange(3) for task in tasks for c in draw.sample(range(3), 2)}
        posts = (*zip(*sorted(tags), strict=True), [tags[key] for key in sorted(tags)])
        plan = Plan.from_arrays(12, queues, posts=posts, channels=channels, windows=windows)
        expected = []
        for channel, name in product((0, 2), windows):
            row = [(task, tags[task, channel]) for task in queues[name] if (task, channel) in tags]
            stretches = [[task for task, _ in same] for _, same in groupby(row, itemgetter(1))]
            expected += [(first, then, channel) for first, then in pairwise(stretches)]
        sets, *columns = open_posts(plan)
        rows = zip(*columns, strict=True)
        found = [(sets.row(a).tolist(), sets.row(b).tolist(), c) for a, b, c in rows]
        assert sorted(found) == sorted(expected)
