"""torch stores losses in the order of the last stage's forwards, and reads them by microbatch.

It joins that stage's outputs in the same order, which is what inference returns.
"""

from itertools import pairwise

from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.report import Finding


def mixed_losses(layout: Layout) -> list[Finding]:
    last = layout.stages - 1
    rank = layout.rank_of[last]
    forwards = {
        action: (rank, index)
        for index, cell in enumerate(layout.rows[rank])
        for action in cell
        if (action.stage, action.kind) == (last, "F")
    }
    harm = "give a backward the loss of another microbatch"
    if layout.inference:
        harm = "return the outputs and losses in another order than the inputs"
    for early, late in pairwise(forwards):
        if (early.microbatch or 0) > (late.microbatch or 0):
            cells = {str(action): forwards[action] for action in (early, late)}
            finding = Finding(
                code="mixed-losses",
                claim="losses",
                tasks=list(cells),
                message=f"the last stage runs {early} before {late}, so torch would {harm}",
                where=layout.places(cells),
                hint=f"the forwards of stage {last} have to run in microbatch order",
            )
            return [finding]
    return []
