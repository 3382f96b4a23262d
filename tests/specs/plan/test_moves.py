"""What moved is a smallest set, by a search that shares nothing with the product's."""

from itertools import combinations, permutations

from schedproof.specs.plan.moves import moved_between, moved_tasks
from tests.support.plans import plan


def test_one_task_that_shifts_every_slot_is_the_only_one_that_moved():
    ids = list(map(str, range(1000)))
    baseline = plan([{"id": id} for id in ids], {"q": ids})
    assert moved_tasks(baseline.with_queues({"q": [*ids[1:], "0"]}), baseline) == ["0"]
    assert moved_tasks(baseline.with_queues({"q": ["999", *ids[:-1]]}), baseline) == ["999"]
    assert moved_tasks(baseline, baseline) == []


def test_the_rest_keep_their_order_and_no_smaller_set_leaves_them_so():
    def in_order(row, without):
        rest = [name for name in row if name not in without]
        return rest == sorted(rest)

    for row in permutations("abcde"):
        moved = moved_between({"q": row}, {"q": "abcde"})
        assert in_order(row, moved)
        assert not moved or not any(in_order(row, s) for s in combinations(row, len(moved) - 1))


def test_of_two_neighbours_that_changed_places_the_late_one_moved():
    assert moved_between({"q": "acbd"}, {"q": "abcd"}) == ["b"]


def test_a_task_in_another_queue_moved_and_a_new_lost_or_repeated_one_did_not():
    assert moved_between({"p": "axa", "r": "dc"}, {"p": "abc", "q": "d"}) == ["d", "c"]
