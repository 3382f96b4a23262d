"""Evidence against `messages`."""

from schedproof.proofs.problem import Mismatch, Outsider
from schedproof.proofs.replay.common import confirm, ids, places
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.proofs.replay.windows import followed
from schedproof.specs.evidence import Poster, StrayPost, UnlikePosts


def unlike_posts(interpreter: Interpreter, fault: Mismatch) -> UnlikePosts:
    plan, at = interpreter.plan, fault.position
    channel, members = list(plan.channels.items())[fault.channel]
    rows = plan.posts.channel == fault.channel
    tag = dict(zip(plan.posts.task[rows].tolist(), plan.posts.tag[rows].tolist(), strict=True))
    names = [plan.queue_names[queue] for queue in fault.queues]
    posters = [[task for task in interpreter.queues[q] if task in tag] for q in fault.queues]
    if fault.run is not None:
        confirm(all(followed(plan, fault.run).done), "a whole run")
        turn = {task: index for index, task in enumerate(fault.run)}
        posters = [sorted(tasks, key=turn.__getitem__) for tasks in posters]
    a, b = ([tag[task] for task in tasks] for tasks in posters)
    differ = a[:at] == b[:at] and a[at : at + 1] != b[at : at + 1]
    confirm(differ and set(names) <= set(members), f"a mismatch on {channel}")

    reorderable = sorted(a) == sorted(b) and fault.run is None

    def side(queue: str, tasks: list[int], ours: list[int], theirs: list[int]) -> Poster:
        if at == len(tasks):
            return Poster(queue=queue, task=None, tag=None, posts=at)
        return Poster(
            queue=queue,
            task=plan.ids[tasks[at]],
            tag=plan.tags[ours[at]],
            posts=len(tasks),
            match=plan.ids[tasks[ours.index(theirs[at], at)]] if reorderable else None,
        )

    culprits = [tasks[at] for tasks in posters if at < len(tasks)]
    return UnlikePosts(
        tasks=ids(plan, culprits),
        where=places(plan, culprits),
        count=fault.count,
        channel=channel,
        position=at,
        sides=(side(names[0], posters[0], a, b), side(names[1], posters[1], b, a)),
        agreed=plan.tags[a[at - 1]] if at else None,
        reordered=fault.run is not None and sorted(a) == sorted(b),
    )


def stray_post(interpreter: Interpreter, fault: Outsider) -> StrayPost:
    plan = interpreter.plan
    channel, members = list(plan.channels.items())[fault.channel]
    queue = plan.queue_names[interpreter.place(fault.task)[0]]
    posts = plan.task_at(fault.task).posts or {}
    confirm(channel in posts and queue not in members, f"a stray post on {channel}")
    return StrayPost(
        tasks=ids(plan, [fault.task]),
        where=places(plan, [fault.task]),
        count=fault.count,
        channel=channel,
        queue=queue,
        members=tuple(members),
    )
