"""`torch.compile` in a recording: Dynamo, AOTAutograd and the program's back end really run.

They compile for the CPU, where the tensors are, and leave no events. What they make then runs
under the recorder as any other code does.

`frames` (Dynamo) -> `memories` (host or device) -> `graphs` (AOTAutograd) -> `generated` (Inductor)
"""

from schedproof.recorder.compiled import frames, generated, graphs, memories
from schedproof.recorder.imports import after_import


def install() -> None:
    """Call it last, since it tells Dynamo of the other stand-ins."""
    frames.install()
    memories.install()
    graphs.install()
    # Inductor is slow to import, and most programs never do.
    after_import("torch._inductor.compile_fx", generated.install)
