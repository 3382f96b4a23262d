import pytest

from schedproof import InputError
from schedproof.pictures.layout import NO_QUEUE, State, lay_out
from tests.support.plans import plan


def test_what_never_runs_stands_after_the_end_in_the_order_of_its_queue(cycle):
    layout = lay_out(cycle)
    assert layout.state.tolist() == [State.RUNS, *[State.STOPPED, State.BEHIND] * 2]
    assert layout.left.tolist() == pytest.approx([0, 6.3, 7.3, 6.3, 7.3])
    assert layout.right.tolist() == pytest.approx([6, 7.3, 8.3, 7.3, 8.3])


def test_lost_repeated_and_stray_tasks_all_have_bars():
    layout = lay_out(plan([{"id": "a"}, {"id": "lost"}], {"q": ["stray", "a", "a"]}))
    assert layout.rows == ["q", NO_QUEUE]
    assert [layout.bars_of(name) for name in ("a", "stray", "lost", "x")] == [[0, 1], [2], [3], []]
    assert layout.state.tolist() == [State.RUNS, State.RUNS, State.STRAY, State.LOST]
    assert layout.critical.tolist() == [0, 1]


def test_costs_near_the_largest_float_are_refused():
    with pytest.raises(InputError, match="too large to draw"):
        lay_out(plan([{"id": "a", "cost": 1e308}]))


def test_each_task_of_a_window_that_lacks_a_signal_is_stopped():
    tasks = [{"id": id, "waits": {"never": 1}} for id in "acd"] + [{"id": "b"}, {"id": "e"}]
    layout = lay_out(plan(tasks, {"w": list("abcde")}, windows={"w": 3}))
    states = [layout.state[layout.bars_of(id)[0]] for id in "abcde"]
    assert states == [State.STOPPED, State.RUNS, State.STOPPED, State.BEHIND, State.BEHIND]
