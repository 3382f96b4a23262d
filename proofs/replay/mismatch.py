"""Findings of `messages`."""

from schedproof.proofs.problem import Mismatch, Outsider
from schedproof.proofs.replay.finding import and_more, confirm, places
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import listed


def mismatch_finding(interpreter: Interpreter, fault: Mismatch) -> Finding:
    plan, at = interpreter.plan, fault.position
    channel, members = list(plan.channels.items())[fault.channel]
    rows = plan.posts.channel == fault.channel
    tag = dict(zip(plan.posts.task[rows].tolist(), plan.posts.tag[rows].tolist(), strict=True))
    names = [plan.queue_names[queue] for queue in fault.queues]
    posters = [[task for task in interpreter.queues[q] if task in tag] for q in fault.queues]
    a, b = ([tag[task] for task in tasks] for tasks in posters)
    differ = a[:at] == b[:at] and a[at : at + 1] != b[at : at + 1]
    confirm(differ and set(names) <= set(members), f"a mismatch on {channel}")
    steps = [f"both agree up to message {at:,}, {plan.tags[a[at - 1]]}"] if at else []
    steps += [
        f"{name} posts {plan.tags[tag[tasks[at]]]}, in {plan.ids[tasks[at]]}"
        if at < len(tasks)
        else f"{name} posts nothing more"
        for name, tasks in zip(names, posters, strict=True)
    ]
    culprits = [tasks[at] for tasks in posters if at < len(tasks)]
    return Finding(
        code="mismatched-message",
        claim="messages",
        tasks=[plan.ids[task] for task in culprits],
        message=f"on channel {channel}, {names[0]} and {names[1]} disagree at message {at + 1:,}"
        + and_more(fault.count, "queues"),
        count=fault.count,
        witness=steps,
        where=places(plan, culprits),
        hint="messages meet by position, so give both the same order"
        if sorted(a) == sorted(b)
        else f"{names[0]} posts {len(a):,} and {names[1]} posts {len(b):,}, and no order of them "
        "matches: one posts something that the other does not",
    )


def outsider_finding(interpreter: Interpreter, fault: Outsider) -> Finding:
    plan = interpreter.plan
    channel, members = list(plan.channels.items())[fault.channel]
    name, queue = plan.ids[fault.task], plan.queue_names[interpreter.place(fault.task)[0]]
    posts = plan.task_at(fault.task).posts or {}
    confirm(channel in posts and queue not in members, f"a stray post on {channel}")
    return Finding(
        code="mismatched-message",
        claim="messages",
        tasks=[name],
        message=f"{name} posts on channel {channel} from {queue}, which is not one of its queues"
        + and_more(fault.count, "posts"),
        count=fault.count,
        where=places(plan, [fault.task]),
        hint=f"the channel's queues are: {listed(members) or 'none'}",
    )
