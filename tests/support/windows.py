"""Small plans with one ready window, as the data of a plan file."""

from tests.support.plans import document


def window(tasks, depth=8, *, blocks=False):
    """The tasks in the queue `w`, and `go` in another, which signals the event `go`."""
    queues = {"w": [task["id"] for task in tasks], "other": ["go"]}
    tasks = [*tasks, {"id": "go", "signals": ["go"]}]
    return document(tasks, queues, windows={"w": depth}, blocking=["w"] if blocks else [])


def writer(id, **waits):
    return {"id": id, "writes": ["x"], "waits": waits}


def seen_already(*tasks, blocks=False):
    """Tasks that wait for `go` are ready once `s` has signalled `e`, which the bound misses."""
    return window([{"id": "s", "waits": {"go": 1}, "signals": ["e"]}, *tasks], blocks=blocks)
