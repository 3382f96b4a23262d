"""Puts evidence into words. A kind of schedule overrides what it has better words for.

A hint here gives a cause and names no edit. `proofs.hints` adds one, once it has tried it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from schedproof.specs.evidence_base import Demand, Misfit
from schedproof.specs.plan.columns import Mode
from schedproof.specs.plan.task import LIMIT, DeclaredRegion
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import counted, listed

if TYPE_CHECKING:  # `evidence_base` says why
    from schedproof.specs.evidence import (
        AccessChange,
        Change,
        Conflict,
        Link,
        Misfits,
        MisfitTask,
        OpChange,
        Overtaking,
        PlanEvidence,
        PostChange,
        Starvation,
        Stop,
        StrayPost,
        UnlikePosts,
        WaitCycle,
    )

_STOPS_SHOWN = 3
_LINKS_SHOWN = 6
#: How much of an op is shown on each side of its first difference: in a witness, and in a message.
_OP_CONTEXT, _OP_SUMMARY = 150, 60
_MISFITS = {
    Misfit.UNQUEUED: ("lost-task", "in no queue"),
    Misfit.REPEATED: ("repeated-task", "queued more than once"),
    Misfit.STRAY: ("extra-task", "queued but not declared"),
    Misfit.DROPPED: ("lost-task", "in the baseline but not in this schedule"),
    Misfit.ADDED: ("extra-task", "in this schedule but not in the baseline"),
    Misfit.CHANGED: ("changed-task", "not the same as in the baseline"),
}
_VERBS = {Mode.READ: "reads", Mode.WRITE: "writes", Mode.ACCUMULATE: "accumulates into"}


class Words(NamedTuple):
    message: str
    witness: Sequence[str] = ()
    hint: str = ""
    #: In place of the evidence's own source locations.
    where: dict[str, str] | None = None


class Wording:
    """The words for a `Plan`. There is one method for each type of evidence, and some for parts."""

    #: What a wait waits for, in the kind's terms.
    signal = "signal"

    def findings(self, evidence: Sequence[PlanEvidence]) -> list[Finding]:
        """One for each piece of a report's evidence."""
        return [self.finding(each) for each in evidence]

    def finding(self, evidence: PlanEvidence) -> Finding:
        from schedproof.specs.evidence import (
            Misfits,
            Overtaking,
            Starvation,
            StrayPost,
            UnlikePosts,
            WaitCycle,
        )

        match evidence:
            case Misfits():
                code, claim = _MISFITS[evidence.how][0], "permutation"
                words = self.misfits(evidence)
            case Starvation():
                code, claim, words = "deadlock", "deadlock-free", self.starvation(evidence)
            case WaitCycle():
                code, claim, words = "deadlock", "deadlock-free", self.cycle(evidence)
            case Overtaking(is_race=True):
                code, claim, words = "race", "race-free", self.race(evidence)
            case Overtaking():
                code, claim, words = "broken-dependency", "dependencies", self.dependency(evidence)
            case UnlikePosts():
                code, claim, words = "mismatched-message", "messages", self.unlike_posts(evidence)
            case StrayPost():
                code, claim, words = "mismatched-message", "messages", self.stray_post(evidence)
        return Finding(
            code=code,
            claim=claim,
            tasks=list(evidence.tasks),
            message=words.message,
            count=evidence.count,
            witness=list(words.witness),
            where=dict(evidence.where) if words.where is None else words.where,
            hint=words.hint,
            evidence=evidence,
        )

    def misfits(self, seen: Misfits) -> Words:
        state = _MISFITS[seen.how][1]
        message = f"{seen.tasks[0]} is {state}"
        if seen.count > 1:
            names = listed(seen.tasks, total=seen.count)
            message = f"{counted(seen.count, 'task')} are {state}: {names}"
        if seen.how is Misfit.CHANGED:
            first = seen.examples[0]
            whose = f". In {first.task}, " if seen.count > 1 else ": "
            message += whose + _summary(first.changes[0])
        return Words(message, [line for each in seen.examples for line in _misfit(seen.how, each)])

    def starvation(self, seen: Starvation) -> Words:
        names = listed(seen.tasks, total=len(seen.stops))
        return Words(
            f"{names} would wait for {self.signal}s that do not exist{stuck(seen)}",
            [self.starved(stop) for stop in seen.stops[:_STOPS_SHOWN]],
            "a count is too high, or a task that should signal this event is missing",
        )

    def starved(self, stop: Stop) -> str:
        if not stop.supply:
            return f"{stopped(stop)}, and no task signals it"
        return f"{stopped(stop)}, and the plan has only {counted(stop.supply, 'signal')} for it"

    def cycle(self, seen: WaitCycle) -> Words:
        from schedproof.specs.evidence import Reach

        cause = f"{listed(seen.tasks, total=len(seen.links))} wait for each other in a cycle"
        if len(seen.links) == 1:
            cause = f"{seen.tasks[0]} waits for a {self.signal} that can only come after it"
        witness = [self.link(link) for link in seen.links[:_LINKS_SHOWN]]
        if rest := seen.links[_LINKS_SHOWN:]:
            witness.append(f"and so on, through {counted(len(rest), 'more queue')}")
        hint = f"a task that owes a {self.signal} stands behind one that waits"
        if all(link.owed_by == link.behind for link in seen.links):
            hint = "the waits themselves form the cycle, whatever the order of the queues"
        if seen.reach is Reach.SOME:
            hint += ", and a blocking worker does not look at its window again"
        return Words(cause + stuck(seen), witness, hint)

    def link(self, link: Link) -> str:
        return f"{stopped(link)}; {link.owed_by} would signal it, but {held_up(link)}"

    def race(self, seen: Overtaking) -> Words:
        assert seen.conflict is not None
        first, second = touches(seen.conflict)
        message = f"{seen.held.task} {first} while {seen.other.task} {second}"
        if seen.either_order:
            message = f"{seen.held.task} {first} and {seen.other.task} {second}, in either order"
        return Words(
            message + and_more(seen.count, "pairs"), self.run(seen), self.why_unordered(seen)
        )

    def dependency(self, seen: Overtaking) -> Words:
        a, b = seen.held.task, seen.other.task
        if seen.conflict is None:
            verb = "needs" if seen.demand is Demand.NEEDS else "in the baseline needs"
            message = f"{b} {verb} {a}, but can start before {a} has finished"
        else:
            first, second = touches(seen.conflict)
            order = "the serial order" if seen.demand is Demand.SERIAL_ORDER else "the baseline"
            message = (
                f"in {order}, {a} {first} before {b} {second}; here {b} need not wait for that"
            )
        return Words(
            message + and_more(seen.count, "pairs"), self.run(seen), self.why_unordered(seen)
        )

    def run(self, seen: Overtaking) -> list[str]:
        """The witness of a race or a broken dependency."""
        steps = [f"{turn.queue} runs {turn.task}" for turn in seen.lead_up]
        held, last = seen.held, f"{seen.other.queue} starts {seen.other.task}{self.since(seen)}"
        if seen.held_started:
            return [*steps, f"{held.queue} starts {held.task}, which takes its time", last]
        if seen.passed_over:
            steps.insert(0, f"{held.queue} passes over {held.task}, which is not ready then")
        steps += [last, f"{held.task} has not run yet"]
        if seen.either_order:
            steps.append(f"in another run, {held.task} starts before {seen.other.task} has run")
        return steps

    def since(self, seen: Overtaking) -> str:
        """What lets the overtaking task start, as the tail of a sentence."""
        met = [f"{event} has reached {count:,}" for event, count in seen.waits[:2]]
        return f", since {' and '.join(met)}" if met else ""

    def why_unordered(self, seen: Overtaking) -> str:
        """The hint of a race or a broken dependency."""
        a, b = seen.held.task, seen.other.task
        if a == b:
            return "no task can precede itself"
        if short := seen.short_wait:
            return (
                f"{short.task} waits for only {short.needed:,} of the {short.supply:,} "
                f"{self.signal}s of {short.event}, which can come before "
                f"{a if short.task == b else b} finishes"
            )
        if seen.is_race:
            return "neither waits for the other"
        if seen.held.queue == seen.other.queue:
            return f"{seen.held.queue} can run {b} before {a}"
        return f"nothing makes {b} wait for {a}"

    def unlike_posts(self, seen: UnlikePosts) -> Words:
        a, b = seen.sides
        witness = [
            f"{side.queue} posts nothing more"
            if side.task is None
            else f"{side.queue} posts {side.tag}, in {side.task}"
            for side in seen.sides
        ]
        if seen.position:
            witness.insert(0, f"both agree up to message {seen.position:,}, {seen.agreed}")
        hint = "messages meet by position, so give both the same order"
        if seen.reordered:
            hint = "a ready window lets posts change places, unless each waits for the one before"
        elif a.match is None:
            hint = (
                f"{a.queue} posts {a.posts:,} and {b.queue} posts {b.posts:,}, and no order of "
                "them matches: one posts something that the other does not"
            )
        message = (
            f"on channel {seen.channel}, {a.queue} and {b.queue} disagree at message "
            f"{seen.position + 1:,}{and_more(seen.count, 'queues')}"
        )
        return Words(message, witness, hint)

    def stray_post(self, seen: StrayPost) -> Words:
        return Words(
            f"{seen.tasks[0]} posts on channel {seen.channel} from {seen.queue}, which is not one "
            f"of its queues{and_more(seen.count, 'posts')}",
            hint=f"the channel's queues are: {listed(seen.members) or 'none'}",
        )


def and_more(count: int, noun: str) -> str:
    """The tail of a message that stands for `count` faults."""
    return f"; at least {count:,} {noun} fail in this way" if count > 1 else ""


def stuck(seen: Starvation | WaitCycle) -> str:
    """The tail of a deadlock's message."""
    from schedproof.specs.evidence import Reach

    tasks = counted(seen.count, "task")
    if seen.reach is Reach.SOME:
        return (
            f"; a run stops with {tasks} stuck, if a worker finds nothing ready in its window "
            "and so waits for its oldest task"
        )
    return f"; every run stops with {'at least ' * (seen.reach is Reach.AT_LEAST)}{tasks} stuck"


def stopped(stop: Stop) -> str:
    counts = f"{stop.reached:,} of {stop.needed:,}"
    return f"{stop.queue} stops at {stop.task}: {stop.event} is at {counts}"


def held_up(link: Link) -> str:
    """Why the task that owes the signal does not run."""
    return "is itself stopped" if link.owed_by == link.behind else f"stands behind {link.behind}"


def touches(conflict: Conflict) -> tuple[str, str]:
    """What the held task does, and what the other does: "writes x[0:8]" and "reads it"."""
    whole = (conflict.start, conflict.stop) == (0, LIMIT)
    region = conflict.buffer if whole else (conflict.buffer, conflict.start, conflict.stop)
    return f"{_VERBS[conflict.held]} {_region(region)}", f"{_VERBS[conflict.other]} it"


def _region(region: DeclaredRegion) -> str:
    return region if isinstance(region, str) else "{}[{}:{}]".format(*region)


def _misfit(how: Misfit, each: MisfitTask) -> list[str]:
    if not each.slots:
        return [f"{each.task}: {line}" for change in each.changes for line in _change(change)]
    slots = listed([f"{slot.queue}[{slot.position}]" for slot in each.slots])
    if how is Misfit.UNQUEUED:
        return [f"the baseline has {each.task} at {slots}"]
    return [f"{each.task} stands at {slots}"]


def _change(change: Change) -> list[str]:
    from schedproof.specs.evidence import OpChange

    if isinstance(change, OpChange):
        was, now = _ops(change, _OP_CONTEXT)
        return [f"op was {was}", f"op is  {now}"]
    verb, was, now = _sides(change)
    return [f"{verb} {was} in the baseline, and {now} here"]


def _summary(change: Change) -> str:
    """For the message, since some formats show no witness."""
    from schedproof.specs.evidence import OpChange

    if isinstance(change, OpChange):
        return "the op was {}, and is now {}".format(*_ops(change, _OP_SUMMARY))
    return "what it {} was {}, and is now {}".format(*_sides(change))


def _ops(change: OpChange, context: int) -> tuple[str, str]:
    old, new = change.was, change.now
    differ = [*map(str.__eq__, old or "", new or ""), False].index(False)
    return _around(old, differ, context), _around(new, differ, context)


def _sides(change: AccessChange | PostChange) -> tuple[str, str, str]:
    """A verb, and its objects that only the baseline has, and only this schedule."""
    from schedproof.specs.evidence import AccessChange

    if isinstance(change, AccessChange):
        verb, sides = change.mode.field, [map(_region, change.was), map(_region, change.now)]
    else:
        verb, sides = "posts", [map(_post, change.was), map(_post, change.now)]
    was, now = (listed(sorted(side)) or "nothing of the kind" for side in sides)
    return verb, was, now


def _post(post: tuple[str, str]) -> str:
    channel, tag = post
    return f"{tag} on {channel}"


def _around(op: str | None, place: int, context: int) -> str:
    if not op:
        return "absent" if op is None else "empty"
    start, stop = max(place - context, 0), place + context
    return f"{'...' if start else ''}{op[start:stop]}{'...' if stop < len(op) else ''}"
