"""When Z3 is asked about `same-values`, and what follows from its answer."""

from collections.abc import Sequence

from schedproof.proofs.problem import Undecided
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.values.engine import unequal
from schedproof.proofs.values.members import members_of_all
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.values.program import ValueProgram

#: The steps, of all ranks before and after, up to which `auto` asks Z3 too.
AUTO_Z3_STEPS = 400
#: Z3's effort, when the caller gives no timeout: as a second opinion, and on its own.
_EFFORT = {"auto": 1, "z3": 300}


def z3_proves(
    pairs: Sequence[tuple[ValueProgram, ValueProgram]], groups: Groups | None, settings: Settings
) -> bool | None:
    """None if Z3 has no opinion. Where it is the only engine, that raises `Undecided`."""
    steps = sum(len(program.steps) for pair in pairs for program in pair)
    if settings.engine == "graph" or (settings.engine == "auto" and steps > AUTO_Z3_STEPS):
        return None
    settings.progress("z3: same-values")
    after, before = zip(*pairs, strict=True)
    members = members_of_all(pairs, groups) if len(pairs) > 1 else None
    budget = Budget(_EFFORT[settings.engine], settings.timeout)
    try:
        return unequal(after, before, members, budget) is None
    except Undecided:
        if settings.engine == "z3":
            raise
        return None
