from schedproof import Plan, verify


def test_queues_that_differ_from_the_majority_are_counted_in_one_finding():
    queues = {name: [task] for task, name in enumerate("abcde")}
    posts = (range(5), 0, [1, 0, 0, 0, 2])
    plan = Plan.from_arrays(5, queues, posts=posts, channels={"c": list(queues)})
    assert [finding.count for finding in verify(plan, engine="graph").findings] == [2]
