"""Puts the part that is blamed into words. Each clause says what the baseline had."""

from schedproof.proofs.blame.delta import Alterations, Delta
from schedproof.specs.blame import (
    Added,
    Alteration,
    BackwardSplit,
    Blame,
    DependencyChanged,
    HasdepChanged,
    NeedAdded,
    Overlapped,
    ProtocolChanged,
    Reordered,
    Requeued,
    SignalChanged,
    StageMoved,
    WaitChanged,
    WindowChanged,
)
from schedproof.specs.text.prose import counted, listed


def blamed(part: Alterations, change: Delta) -> Blame:
    names = (name for each in part for name in names_in(each))
    tasks = dict.fromkeys(task for name in names for task in change.tasks_of(name))
    that = {1: "that", 2: "both"}.get(len(part), f"all {len(part):,}")
    clauses = listed([_clause(each) for each in part])
    text = f"in the baseline{change.scope}, {clauses}; undoing {that} removes this finding"
    return Blame(differences=part, tasks=tuple(tasks), text=text)


def inherited(claim: str | None) -> Blame:
    """`claim` is given if the baseline fails it by another finding than this one."""
    text = f"the baseline fails {claim} too" if claim else "the baseline has this fault too"
    return Blame(differences=(), tasks=(), text=text)


def names_in(difference: Alteration) -> tuple[str, ...]:
    """The tasks that it names."""
    match difference:
        case Reordered(task, other) | NeedAdded(task, other):
            return task, other
        case BackwardSplit(stage, microbatch):
            return f"{stage}I{microbatch}", f"{stage}W{microbatch}"
        case WindowChanged() | StageMoved() | ProtocolChanged():
            return ()
    return (difference.task,)


def _clause(difference: Alteration) -> str:
    match difference:
        case Reordered(task, other, before):
            return f"{task} stood {'before' if before else 'after'} {other}"
        case Requeued(task, queue, after):
            return f"{task} stood in {queue}" + (f" after {after}" if after else " at its head")
        case Added(task):
            return f"there was no {task}"
        case WaitChanged():
            return _wait(difference)
        case SignalChanged():
            return _signal(difference)
        case NeedAdded(task, needed):
            return f"{task} did not need {needed}"
        case WindowChanged(queue, depth, blocking):
            window = f"a {'blocking' if blocking else 'rescanning'} window of {depth:,}"
            return f"{queue} had {window if depth else 'no ready window'}"
        case StageMoved(stage, rank):
            return f"stage {stage} was on rank {rank}"
        case BackwardSplit(stage, microbatch):
            return f"{' and '.join(names_in(difference))} were one {stage}B{microbatch}"
        case Overlapped(_, actions):
            return f"{' and then '.join(actions)} ran in cells of their own"
        case DependencyChanged(task, was):
            had = f'depid="{was[0]}" deps="{was[1]}"' if was else "no dependency"
            return f"{task} had {had}"
        case HasdepChanged(task, flag):
            return f'{task} had hasdep="{flag}"'
        case ProtocolChanged(protocol):
            return f"the protocol was {protocol}"


def _wait(wait: WaitChanged) -> str:
    if not wait.was:
        return f"{wait.task} did not wait for {wait.event}"
    now = f" (now {wait.now:,})" if wait.now else ""
    return f"{wait.task} waited for {wait.event} to reach {wait.was:,}{now}"


def _signal(signal: SignalChanged) -> str:
    if not signal.was:
        return f"{signal.task} did not signal {signal.event}"
    times = f" {counted(signal.was, 'time')}" if signal.now or signal.was > 1 else ""
    return f"{signal.task} signalled {signal.event}{times}"
