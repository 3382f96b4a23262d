"""Records what a rank computes: each operator's reads and writes, on the stream that runs it.

mode -> `traits` of the operator -> its kernel, or `hollow` results -> `accesses` or `copies`
"""

from schedproof.recorder.job import Job
from schedproof.recorder.operators import backward, extensions, one_hot, steps, threads
from schedproof.recorder.operators.mode import RecordingMode


def install(job: Job) -> None:
    """Records the operators of this thread, and of every later one. It is never undone."""
    backward.install()
    extensions.install()
    one_hot.install()
    steps.install(job.steps)
    threads.install(lambda: RecordingMode(hollow=job.hollow))
    RecordingMode(hollow=job.hollow).__enter__()  # type: ignore[no-untyped-call]
