"""Each stored hint whose words have changed, with those of today. Any other change is a break."""

_SHORT_WAIT = (
    "matmul waits for only 1 of the 2 signals of ready, which can come before fetch1 finishes"
)
_POSITION = "messages meet by position, so give both the same order"

CHANGED = {
    # These named edits that nobody had tried, and that often left the fault in place.
    "move one of these signalling tasks ahead of the task that blocks it": (
        "a task that owes a signal stands behind one that waits: move load to just before add"
    ),
    "move an action that is waited for ahead of the action that it stands behind": (
        "an action that is waited for stands behind one that waits: move 1B0 to just before 1F1"
    ),
    "have 1 wait for a new event that 0 signals, or order them the other way round": (
        "neither waits for the other: have 1 wait for a new event that 0 signals"
    ),
    # These keep their words, and gain an edit.
    _POSITION: f"{_POSITION}: move bx to just before by",
    _SHORT_WAIT: f"{_SHORT_WAIT}: have matmul wait until ready reaches 2",
}
