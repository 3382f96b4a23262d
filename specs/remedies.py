"""What mends each cause of an `unknown`.

A reason that quotes a user's free text, such as a task's id or a statement, comes with its remedy,
in `Claim.remedy`. The others pass through many layers as plain text, so their cause is known by
words of the reason, and a test looks for each of those in the source. Some reasons end in advice
for one sort of user, which JSON keeps and the text report leaves out.
"""

from typing import NamedTuple

NOTHING = "no option changes this"
_REPORT = "please report it with the schedule"


class Remedy(NamedTuple):
    #: A reason that comes with no remedy has this cause if it holds any of these.
    cues: tuple[str, ...]
    #: Empty if a finding of the same report is the thing to mend. `{}` stands for `option`.
    step: str
    #: A keyword and its value.
    option: tuple[str, str] | None = None
    #: For a user who cannot give `option`.
    otherwise: str = f"{NOTHING}; {_REPORT}"
    #: For a caller in Python, if `step` is not for them.
    in_python: str = ""
    #: In the place of `step`, if the report has a hang or a mismatch.
    after_a_hang: str = ""
    #: The reason's own advice, for which this stands.
    replaces: tuple[str, ...] = ()


_LONGER = ("timeout", "SECONDS")
_SMALLER = f"{NOTHING} here; check a smaller one of the same shape"
_ALL_RANKS = "verify([rank0, rank1, ...], against=[...])"
_WAIT = "have one of the two wait for the other, or take the window off"
_SIGNAL = "put each signal ahead of the tasks that wait for it, or let the worker rescan"

OUT_OF_TURN = Remedy(
    (),
    f"{_SIGNAL}; {{}} may decide it as it is",
    ("engine", "z3"),
    _SIGNAL,
    replaces=(
        "; put each signal ahead of the tasks that wait for it, let the worker rescan, or try "
        "--engine z3",
    ),
)
ACROSS_WINDOWS = Remedy(
    (),
    f"{_WAIT}; {{}} may decide it as it is",
    ("engine", "z3"),
    _WAIT,
    replaces=("; have one wait for the other, take the window off, or try --engine z3",),
)
UNREAD_CODE = Remedy(
    (), f"{NOTHING}; `schedproof run` can check the script that this code was compiled from"
)
UNSAVED_CALLS = Remedy(
    (),
    "save the calls of every rank with inductor_options(save=DIR), in a job that runs to its end, "
    "and check that folder",
)
UNNAMED_COLLECTIVE = Remedy((), "if it is one of those, name it in coll")

#: The first that fits is taken.
REMEDIES = (
    Remedy(
        (
            "calls that do not match may hang",
            "a communicator is never created",
            "the check stopped at the fault of",
            "the paths after the first with a fault",
            "and may never signal",
            "the plan deadlocks, so",
            "was not proved at that point",
            "is not shown to end after all its tasks",
            "it rests on ",
        ),
        "",
    ),
    # The engines' limits.
    Remedy(
        ("graph ran out of time",),
        "allow more time with {}",
        _LONGER,
        _SMALLER,
        replaces=("; --timeout raises the limit",),
    ),
    Remedy(
        ("z3 ran out of time", "z3 reached its resource limit"),
        "allow Z3 more time with {}",
        _LONGER,
        _SMALLER,
        replaces=(
            "; raise --timeout, or use --engine graph",
            "; give --timeout, or use --engine graph",
        ),
    ),
    Remedy(
        ("; use --engine graph",),
        "use the other engine, with {}",
        ("engine", "graph"),
        replaces=("; use --engine graph",),
    ),
    Remedy(
        ("Z3 gave no answer", "Z3 could not tell whether"), "allow Z3 more time with {}", _LONGER
    ),
    Remedy(
        ("defines no order",),
        "check the baseline on its own, and mend what that finds",
        replaces=("; verify it on its own",),
    ),
    # Graphs and wrappers.
    Remedy(
        ("it depends on the transport",),
        "name the one that the job uses, as in {}",
        ("transport", "nccl"),
        "trace with the tensors on the device that the job uses",
        replaces=("; pass transport='gloo' or 'nccl'",),
    ),
    Remedy(
        ("schedproof.declare_effects",),
        "no flag can state an operator's effects; in Python, call schedproof.declare_effects and "
        "then schedproof.verify",
        in_python="state what it reads and writes with schedproof.declare_effects",
        replaces=("; state them with schedproof.declare_effects",),
    ),
    Remedy(
        ("pass groups=",),
        "list each group's ranks with {}",
        ("groups", "[{name: ranks}, ...]"),
        "only schedproof.verify, in Python, can be told each group's ranks: give it every rank, "
        "and groups=",
        replaces=(": pass groups= to say who is in it", ": pass groups="),
    ),
    Remedy(
        ("; check them all: ",),
        "check all ranks together: save each as rank<N>.pt2 in one folder, and name that folder",
        in_python=f"check all ranks together, with {_ALL_RANKS}",
        replaces=(f"; check them all: {_ALL_RANKS}",),
    ),
    Remedy((".pt2 is missing",), "put every rank's file in the folder"),
    Remedy(
        ("the graphs share no",),
        "keep the names of the nodes that the pass does not change, and compare with the graph "
        "that the pass was given",
    ),
    Remedy(
        ("which only same-values can judge",),
        "check it as a rewrite, with {}",
        ("same_nodes", "False"),
        "check the two graphs with schedproof.verify, and give same_nodes=False",
    ),
    Remedy(
        ("until it runs", "is not given by a constant name"),
        "make that argument a constant, or check the whole script with `schedproof run`",
    ),
    # Recordings.
    Remedy(
        (" (see --steps and --timeout)",),
        "record only the first steps, with `schedproof run --steps 2`, or raise its --timeout",
        in_python="record only the first steps, with record(..., steps=2), or raise its timeout=",
        replaces=(" (see --steps and --timeout)",),
    ),
    Remedy(
        (" (see --steps and --max-events)",),
        "record only the first steps, with `schedproof run --steps 2`, or raise its --max-events",
        in_python="record only the first steps, with record(..., steps=2), or raise max_events=",
        replaces=(" (see --steps and --max-events)",),
    ),
    Remedy(
        ("no rank communicated",),
        "see that the script gets as far as its training, with its usual arguments and at least "
        "two ranks",
    ),
    Remedy(
        ("a value had to be guessed",),
        "record every rank with real values, without --ranks and --hollow; if you did, the "
        "program must not branch on that value",
        in_python="record every rank with real values, without ranks= and hollow=; if you did, "
        "the program must not branch on that value",
    ),
    Remedy(
        ("no hand-off orders", "timing decides which comes first"),
        "order the two threads with a queue.Queue, a threading.Event or a join, or make both "
        "calls on one thread",
    ),
    Remedy(("streams were made",), "make the streams once, and use them again in each step"),
    Remedy(("destroy their groups in",), "destroy the groups in the same order on every rank"),
    Remedy(
        ("destroy it at different points",),
        "destroy the group between the same two calls on all its members, or after their last",
    ),
    Remedy(("gloo cancels it",), "keep the handle, and call its wait()"),
    Remedy(("ends before it joins",), "record more steps, or the whole program"),
    Remedy(
        ("failed before its end", "the recorder had to stop"),
        "find why a rank ended early, and record the program again",
        after_a_hang="mend the finding above first, and then record the program again",
    ),
    Remedy(
        (" cannot be modelled (",),
        f"{NOTHING}; to check the rest, record the program with what that line does switched off",
    ),
    # Other kinds.
    Remedy(
        ("to check the table alone",),
        f"{NOTHING}, but verify(snapshot(schedule)) checks the table without that code",
        replaces=("; to check the table alone, pass snapshot(schedule)",),
    ),
    Remedy(("has no loss_fn",), "build the schedule with the loss_fn that the job uses"),
    Remedy(
        ("a queue may overflow", "the runtime asserts that there are at most"),
        "give the number of workers that the job has, with {}",
        ("workers", "N"),
    ),
    Remedy(("are too many to trace",), "generate and check a bundle with smaller degrees"),
    Remedy(("no launch passes the checks",), "change the schedule so that some sizes pass them"),
    # These reasons end in a step that every user can take.
    Remedy(
        (
            "generate the bundle again",
            "or generate it again",
            "raise nchannels",
            "or set the peer to -1",
            "inline it, as run_decompositions() does",
            "; set meta['val']",
            "or on a clone",
            "or return clones",
            "check the joint graph",
            "and check that graph",
        ),
        "",
    ),
)


def remedy_for(reason: str) -> Remedy | None:
    return next((each for each in REMEDIES if any(cue in reason for cue in each.cues)), None)


def bare(reason: str, remedy: Remedy) -> str:
    """The reason without the advice that its remedy stands for."""
    for words in remedy.replaces:
        before, _, after = reason.rpartition(words)
        reason = before + after
    return reason
