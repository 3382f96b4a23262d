"""What torch demands of a stage's UNSHARDs and RESHARDs, beyond their order.

The plan shows that the two take turns, and that each compute action lies between them. torch also
ends an UNSHARD only at the stage's next compute action, and keeps its record of the gathered stages
from one step to the next.
"""

from collections import Counter

from schedproof.proofs.plan.wording import and_more
from schedproof.specs.pipeline.actions import COMPUTE
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.report import Finding

#: A stage, and the name and the cell of one of its UNSHARDs.
_Gathering = tuple[int, str, tuple[int, int]]


def sharding_faults(layout: Layout) -> list[Finding]:
    if not layout.sharded:
        return []
    seen: Counter[int] = Counter()
    gathered: dict[int, _Gathering] = {}
    unused: dict[_Gathering, None] = {}
    for at, cell in layout.cells():
        for action in cell:
            stage = action.stage
            if action.kind == "UNSHARD":
                seen[stage] += 1
                gathered[stage] = stage, action.numbered(seen[stage]), at
                unused[gathered[stage]] = None
            elif action.kind == "RESHARD":
                del gathered[stage]
            elif action.kind in COMPUTE and stage in gathered:
                unused.pop(gathered[stage], None)
    left = [gathering for gathering in gathered.values() if gathering not in unused]
    return [*_unused(layout, list(unused)), *_left_gathered(layout, left)]


def _unused(layout: Layout, gatherings: list[_Gathering]) -> list[Finding]:
    if not gatherings:
        return []
    stage, name, at = gatherings[0]
    finding = Finding(
        code="unused-unshard",
        claim="sharding",
        tasks=[name],
        message=f"stage {stage} computes nothing with the parameters that {name} gathers, so under "
        f"FSDP torch raises{and_more(len(gatherings), 'actions')}",
        count=len(gatherings),
        where=layout.places({name: at}),
        hint="torch ends an UNSHARD only at the stage's next compute action",
    )
    return [finding]


def _left_gathered(layout: Layout, gatherings: list[_Gathering]) -> list[Finding]:
    if not gatherings:
        return []
    stage, name, at = gatherings[0]
    finding = Finding(
        code="missing-reshard",
        claim="sharding",
        tasks=[name],
        message=f"no RESHARD follows {name}, so under FSDP torch raises in the second step"
        f"{and_more(len(gatherings), 'stages')}",
        count=len(gatherings),
        where=layout.places({name: at}),
        hint=f"stage {stage} has to release its parameters before the step ends",
    )
    return [finding]
