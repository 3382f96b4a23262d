"""Words evidence in the terms of a rank program: launches, waits and the nodes between."""

from collections.abc import Sequence
from dataclasses import replace

from schedproof.proofs.plan.wording import Wording, Words, and_more, held_up, stopped, stuck
from schedproof.specs.evidence import (
    Conflict,
    Link,
    Misfit,
    Misfits,
    Overtaking,
    PlanEvidence,
    Starvation,
    UnlikePosts,
    WaitCycle,
)
from schedproof.specs.plan.task import LIMIT
from schedproof.specs.ranks.hangs import END
from schedproof.specs.ranks.lowering import Lowered, prefix
from schedproof.specs.ranks.program import (
    GENERATOR,
    HOST,
    PEERS,
    TRANSFER,
    Copies,
    Launch,
    Operator,
    Wait,
)
from schedproof.specs.ranks.ranges import PARTS
from schedproof.specs.ranks.rank_plan import Role
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import listed

ALL_RANKS = "verify([rank0, rank1, ...], against=[...])"


class RankWording(Wording):
    def __init__(self, new: Lowered, old: Lowered | None) -> None:
        self._new, self._old = new, old
        self._racing: set[frozenset[str]] = set()

    def findings(self, evidence: Sequence[PlanEvidence]) -> list[Finding]:
        races = (each for each in evidence if isinstance(each, Overtaking) and each.is_race)
        self._racing = {frozenset(race.tasks) for race in races}
        return super().findings(evidence)

    def finding(self, evidence: PlanEvidence) -> Finding:
        """Users know a transfer by the node that launches it."""
        finding = super().finding(evidence)
        tasks = list(dict.fromkeys(map(self._node, finding.tasks)))
        where = {self._node(task): line for task, line in finding.where.items() if line}
        return replace(finding, tasks=tasks, where=where)

    def misfits(self, seen: Misfits) -> Words:
        words = super().misfits(seen)
        if seen.how not in (Misfit.UNQUEUED, Misfit.DROPPED):
            return words
        hint = (
            "a node is lost if it was erased or renamed, or stands below the output node; if the "
            "pass is meant to remove nodes, give --rewritten or same_nodes=False"
        )
        return words._replace(hint=hint)

    def race(self, seen: Overtaking) -> Words:
        words = super().race(self._by_result(_as_shown(seen)))
        for task, other in (seen.tasks, seen.tasks[::-1]):
            if isinstance(copies := self._operator(task), Copies):
                return self._undone_write(copies, task, self._node(other))
        flying = [task for task in seen.tasks if self._is_transfer(task)]
        if not flying or any(self._stream(task) != HOST for task in seen.tasks):
            return words
        launch = self._node(flying[0])
        other = next(self._node(task) for task in seen.tasks if task != flying[0])
        hint = f"no wait_tensor on the result of {launch} stands above {other}"
        if len(flying) > 1:
            hint = f"no wait_tensor on the earlier of {launch} and {other} stands above the later"
        # The steps that lead to the race are the program's own order.
        return Words(words.message, [f"{launch} may be in flight when {other} runs"], hint)

    def _by_result(self, seen: Overtaking) -> Overtaking:
        """A graph's tensor has the name of its node, so one word would stand for both."""
        conflict = seen.conflict
        if conflict is None or conflict.buffer + TRANSFER not in seen.tasks:
            return seen
        return replace(seen, conflict=replace(conflict, buffer=f"the result of {conflict.buffer}"))

    def _undone_write(self, copies: Copies, task: str, writer: str) -> Words:
        rank = task.removesuffix(copies.name)
        return Words(
            f"{writer} writes a result of {rank}{copies.launch}, which {rank}{copies.last_wait} "
            "then overwrites",
            ["on gloo, every wait on a coalesced reduce-scatter copies all its results into place"],
            f"a wait on a result of {rank}{copies.launch} stands below {writer}",
        )

    def dependency(self, seen: Overtaking) -> Words:
        first, second = self._node(seen.held.task), self._node(seen.other.task)
        if seen.held.task == seen.other.task:
            hint = f"replace_all_uses_with may have replaced the input of {first} itself"
            return Words(f"{first} uses its own result", hint=hint)
        words = super().dependency(_as_shown(seen))
        if self._old and seen.tasks in self._old.ranks[0].plan.launch_order:
            message = (
                f"{second} now stands above the launch {first}. "
                "That is safe only if every rank makes the same change"
            )
            return Words(message, words.witness, f"check all ranks together: {ALL_RANKS}")
        below = f"the wait for {first}" if self._is_transfer(seen.held.task) else first
        if isinstance(self._operator(seen.held.task), Copies):
            below = f"every wait for {first}"
        hint = f"{second} has to stay below {below}"
        if frozenset(seen.tasks) in self._racing:
            message = f"{first} and {second} race; the baseline had them in this order"
            return Words(message, hint=hint)
        if seen.conflict and seen.conflict.buffer.endswith(GENERATOR):
            hint += ", or each gets the other's random numbers"
        return words._replace(hint=hint)

    def starvation(self, seen: Starvation) -> Words:
        task = seen.stops[0].task
        if isinstance(wait := self._operator(task), Wait) and wait.again:
            launch = task.removesuffix(wait.name) + wait.again[0]
            return Words(
                f"{task} waits for {launch} a second time, and on gloo that never returns",
                [
                    "PyTorch lists a send under its result and under the storage that it sends, "
                    "and a wait on either waits for it"
                ],
                f"{task} stands below {launch}, which sends that very storage and not a clone",
            )
        names = listed(seen.tasks, total=len(seen.stops))
        message = f"{names} would wait for a rank that never joins it{stuck(seen)}"
        return Words(message, super().starvation(seen).witness, self._deadlock_hint())

    def cycle(self, seen: WaitCycle) -> Words:
        return super().cycle(seen)._replace(hint=self._deadlock_hint())

    def link(self, link: Link) -> str:
        return f"{stopped(link)}; {link.owed_by} would join it, but {held_up(link)}"

    def unlike_posts(self, seen: UnlikePosts) -> Words:
        a, b = seen.sides
        message = (
            f"on {seen.channel}, {a.queue} and {b.queue} disagree at launch "
            f"{seen.position + 1:,}{and_more(seen.count, 'queues')}"
        )
        roles = [self._role(side.task) for side in seen.sides if side.task]
        launches = [role.operator for role in roles if role and isinstance(role.operator, Launch)]
        hint = "every member of the group must launch the same operation at this point"
        if self._old:
            hint = (
                "launches meet by position, even look-alikes: reorder them on every rank or on none"
            )
        elif any(launch.call.collective in PEERS for launch in launches):
            hint = (
                "give sends and receives the same order, sizes and tags: NCCL does not match by tag"
            )
        return Words(message, super().unlike_posts(seen).witness, hint)

    def _deadlock_hint(self) -> str:
        if self._new.meetings.incomplete:
            return "a launch has no partner on some member of its group: see mismatched-message"
        hint = (
            "launch in one order on every rank, or launch everything in the cycle before any wait"
        )
        if self._new.meetings.point_to_point:
            hint += "; a wait on a send blocks until its receive is launched"
        return hint

    def _role(self, task: str) -> Role | None:
        return self._side(task).find(task)[1]

    def _operator(self, task: str) -> Operator | None:
        role = self._role(task)
        return role.operator if role else None

    def _side(self, task: str) -> Lowered:
        """A task that the subject has lost is found in the baseline."""
        return self._old if self._old and not self._new.has(task) else self._new

    def _is_transfer(self, task: str) -> bool:
        role = self._role(task)
        return bool(role and role.transfer)

    def _stream(self, task: str) -> str:
        role = self._role(task)
        return role.operator.stream if role else HOST

    def _node(self, task: str) -> str:
        rank, role = self._side(task).find(task)
        if role is None:
            return task
        name = role.operator.launch if isinstance(role.operator, Copies) else role.operator.name
        return prefix(rank, len(self._new.ranks)) + name


class LaunchOrderWording(RankWording):
    """For programs that run `one_at_a_time`, whose waits only stand for the ends of launches."""

    def __init__(self, new: Lowered) -> None:
        super().__init__(new, None)

    def cycle(self, seen: WaitCycle) -> Words:
        names = listed([self._node(task) for task in seen.tasks], total=len(seen.links))
        message = (
            f"{names} wait for each other in a cycle, since NCCL may run a rank's launches "
            "one at a time"
        )
        hint = "launch in one order on every rank, over all groups"
        if self._new.meetings.point_to_point:
            hint += ", and put sends and receives that cross in one batch"
        return Words(message, [self.link(link) for link in seen.links], hint)

    def link(self, link: Link) -> str:
        waiter, behind = self._node(link.task), self._node(link.behind)
        return f"{waiter} waits for {link.owed_by}, which stands behind {behind}"

    def unlike_posts(self, seen: UnlikePosts) -> Words:
        words = super().unlike_posts(seen)
        return words._replace(message=f"NCCL does not match by tag, so {words.message}")

    def _node(self, task: str) -> str:
        wait = self._operator(task)
        return task.removesuffix(END) if isinstance(wait, Wait) else task


def half_batched(new: Lowered) -> Finding:
    """The first send or receive in a batch whose partner is in none."""
    pair = new.meetings.half_batched[0]
    inside, outside = tasks = [prefix(rank, len(new.ranks)) + name for rank, name in pair]
    lines = [new.ranks[rank].plan.launched[name].launch.origin.source_line() for rank, name in pair]
    return Finding(
        code="deadlock",
        claim="deadlock-free",
        tasks=tasks,
        message=f"{inside} and {outside} never meet on NCCL without device_id",
        count=2 * len(new.meetings.half_batched),
        witness=[
            f"{inside} is in a batch, which uses its group's communicator",
            f"{outside} is in none, and uses a communicator of the two ranks",
        ],
        where={task: line for task, line in zip(tasks, lines, strict=True) if line},
        hint="have a send and its receive both in batches, or neither",
    )


def _as_shown(seen: Overtaking) -> Overtaking:
    """The ranges of a buffer of parts are no addresses, so only its name is shown."""
    conflict = seen.conflict
    if conflict is None or not conflict.buffer.endswith(PARTS):
        return seen
    buffer = conflict.buffer.removesuffix(PARTS)
    whole = Conflict(buffer=buffer, start=0, stop=LIMIT, held=conflict.held, other=conflict.other)
    return replace(seen, conflict=whole)
