"""What a picture says about each task."""

import re
from collections.abc import Iterator, Sequence

from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import DeclaredRegion
from schedproof.specs.text.prose import clipped, listed

_NOT_A_KIND = re.compile(r"[(\[].*|[\d_.:\s]*\d[\d_.:\s]*", re.S)


def details(plan: Plan) -> Iterator[dict[str, str]]:
    """The fields that each task states, as text."""
    for task in plan.tasks():
        waits, posts = task.waits or {}, task.posts or {}
        fields = {
            "stage": task.stage,
            "op": task.op,
            "waits": _some([f"{event} ≥ {count}" for event, count in waits.items()]),
            "signals": _some(task.signals),
            "reads": _some(task.reads),
            "writes": _some(task.writes),
            "accumulates": _some(task.accumulates),
            "needs": _some(task.needs),
            "posts": _some([f"{tag} on {channel}" for channel, tag in posts.items()]),
            "where": task.where,
        }
        yield {field: clipped(text, 400) for field, text in fields.items() if text}


def kinds(plan: Plan) -> list[str]:
    """What gives each task its colour: its stage, else its op or id without arguments or digits."""
    nothing = [None] * len(plan)
    return [
        stage or _NOT_A_KIND.sub(" ", clipped(op or id)).strip() or "task"
        for id, op, stage in zip(plan.ids, plan.ops or nothing, plan.stages or nothing, strict=True)
    ]


def _some(items: Sequence[DeclaredRegion | int]) -> str:
    if not items:
        return ""
    texts = [
        str(item) if isinstance(item, str | int) else "{}[{}:{}]".format(*item)
        for item in items[:6]
    ]
    return listed(texts, total=len(items), most=6)
