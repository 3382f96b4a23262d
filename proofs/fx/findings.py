"""Puts a plan's findings in the terms of the graph that it was lowered from."""

from collections.abc import Sequence
from dataclasses import replace

from schedproof.specs.fx.footprints import GENERATOR
from schedproof.specs.fx.lowering import Lowered
from schedproof.specs.fx.records import TRANSFER
from schedproof.specs.report import Finding

ALL_RANKS = "verify([rank0, rank1, ...], against=[...])"


def reworded(findings: Sequence[Finding], new: Lowered, old: Lowered | None) -> list[Finding]:
    races = {frozenset(finding.tasks) for finding in findings if finding.code == "race"}
    worded = []
    for finding in findings:
        if finding.code == "race":
            finding = _race(finding)
        elif finding.code == "broken-dependency":
            finding = _dependency(finding, old, racing=frozenset(finding.tasks) in races)
        elif finding.code == "deadlock":
            finding = _deadlock(finding, new)
        elif finding.code == "mismatched-message":
            finding = _mismatch(finding)
        elif finding.code == "lost-task":
            hint = "a node is lost if it was erased or renamed, or stands below the output node"
            finding = replace(finding, hint=hint)
        tasks = list(dict.fromkeys(map(_node, finding.tasks)))
        where = {_node(task): line for task, line in finding.where.items() if line}
        worded.append(replace(finding, tasks=tasks, where=where))
    return worded


def _node(task: str) -> str:
    return task.removesuffix(TRANSFER)


def _race(finding: Finding) -> Finding:
    """A transfer is one side of every race. The steps that lead to it are the graph's own order."""
    flying = [task for task in finding.tasks if task.endswith(TRANSFER)]
    if not flying:
        return finding
    launch = _node(flying[0])
    other = next((_node(task) for task in finding.tasks if task != flying[0]), launch)
    hint = f"put a wait_tensor on the result of {launch} above {other}"
    if len(flying) > 1:
        hint = f"put a wait_tensor on the earlier of {launch} and {other} above the later"
    return replace(finding, hint=hint, witness=[f"{launch} may be in flight when {other} runs"])


def _dependency(finding: Finding, old: Lowered | None, *, racing: bool) -> Finding:
    if len(finding.tasks) == 1:
        node = finding.tasks[0]
        hint = f"give {node} its old input back, which replace_all_uses_with may have replaced"
        return replace(finding, message=f"{node} uses its own result", hint=hint, witness=[])
    first, second = map(_node, finding.tasks[:2])
    if old and tuple(finding.tasks) in old.launch_order:
        return replace(
            finding,
            message=f"{second} now stands above the launch {first}. "
            "That is safe only if every rank makes the same change",
            hint=f"check all ranks together: {ALL_RANKS}",
        )
    hint = f"keep {second} below {'the wait for ' * finding.tasks[0].endswith(TRANSFER)}{first}"
    if racing:
        message = f"{first} and {second} race, as above; the baseline had them in this order"
        return replace(finding, message=message, hint=hint, witness=[])
    if GENERATOR in finding.message:
        hint += ", or each gets the other's random numbers"
    return replace(finding, hint=hint)


def _deadlock(finding: Finding, new: Lowered) -> Finding:
    message = finding.message.replace("signals that do not exist", "a rank that never joins it")
    witness = [step.replace("would signal it", "would join it") for step in finding.witness]
    hint = "launch in one order on every rank, or launch everything in the cycle before any wait"
    if new.meetings.incomplete:
        hint = "a launch has no partner on some member of its group: see mismatched-message"
    elif new.meetings.point_to_point:
        hint += "; a wait on a send blocks until its receive is launched"
    return replace(finding, message=message, witness=witness, hint=hint)


def _mismatch(finding: Finding) -> Finding:
    message = finding.message.replace("on channel ", "on ").replace("at message ", "at launch ")
    hint = "every member of the group must launch the same operation at this point"
    if any("in the baseline" in step for step in finding.witness):
        hint = "launches meet by position, even look-alikes: reorder them on every rank or on none"
    elif any("message(tag=" in step for step in finding.witness):
        hint = "give sends and receives the same order, sizes and tags: NCCL does not match by tag"
    return replace(finding, message=message, hint=hint)
