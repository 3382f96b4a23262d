"""Proves the steps of an inline parallel strategy, for all sizes and degrees.

`shards`: the index functions that the generated code runs cut weights and experts rightly for any
sizes that divide, and this model's sizes do. `forward` and `backward`: the steps sum each partial
value once, and every token meets its own experts, keys and position.

Left out: that the text does what its steps say, that the stock code between the linears treats
heads apart, and rounding. Tests on real ranks cover those.
"""

from schedproof.proofs.inline.goals import Goal, Misstep
from schedproof.proofs.inline.meaning import foreign_steps, goals
from schedproof.proofs.inline.mesh import grid_goals, replica_goals
from schedproof.proofs.inline.shards import index_goals, size_faults
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Obligation, discharge
from schedproof.specs.claims import INLINE, amend
from schedproof.specs.inline import steps as s
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_EFFORT = 60
_ASSUMPTION = "between its split linears, the stock code treats each head or column on its own"


def check_steps(steps: s.Steps, settings: Settings) -> Report:
    findings = [_finding("shards", "uneven-shard", fault) for fault in size_faults(steps)]
    todo = [("the index functions", goal) for goal in index_goals(steps)]
    todo += [("the mesh", goal) for goal in grid_goals(steps)]
    if steps.replicas is not None:
        todo += [("data parallelism", goal) for goal in replica_goals(steps.replicas)]
    reasons: dict[str, str] = {}
    for region in steps.regions:
        if foreign := foreign_steps(region):
            reason = f"in {region.class_name}, the step {foreign[0]} has no meaning"
            reasons |= {"forward": reason, "backward": reason}
            continue
        try:
            todo += [(region.class_name, goal) for goal in goals(region)]
        except Misstep as misstep:
            # This region then has no goals. `backward` rests on `forward`, so it is not proved.
            findings.append(_finding("forward", misstep.code, f"in {region.class_name}, {misstep}"))
    for place, goal in todo:
        settings.progress(f"{place}: {goal.sentence}")
        obligation = Obligation(goal.claim, goal.sentence, goal.given, goal.formula)
        outcome = discharge(obligation, Budget(_EFFORT, settings.timeout))
        if outcome.verdict is Verdict.UNKNOWN:
            reasons[goal.claim] = f"whether {goal.sentence}: {outcome.reason}"
        elif outcome.verdict is Verdict.REFUTED:
            findings.append(_counterexample(place, goal, outcome.values))
    claims = []
    for name in INLINE:
        verdict = Verdict.UNKNOWN if name in reasons else Verdict.PROVED
        verdict = Verdict.REFUTED if any(f.claim == name for f in findings) else verdict
        obligations = counted(sum(goal.claim == name for _, goal in todo), "obligation")
        claims.append(
            Claim(
                claim=name,
                verdict=verdict,
                engines=[] if verdict is Verdict.UNKNOWN else ["z3"],
                covered=f"{obligations} on {counted(len(steps.regions), 'region')}, for all sizes",
                reason=reasons[name] if verdict is Verdict.UNKNOWN else "",
            )
        )
    return amend(Report(claims=[], assumptions=[_ASSUMPTION]), claims, findings)


def _finding(claim: str, code: str, message: str) -> Finding:
    return Finding(code=code, claim=claim, message=message)


def _counterexample(place: str, goal: Goal, values: dict[str, int]) -> Finding:
    sizes = ", ".join(f"{name} = {value}" for name, value in values.items())
    return Finding(
        code="wrong-result",
        claim=goal.claim,
        tasks=[place],
        message=f"in {place}, it is false that {goal.sentence}",
        witness=[f"it fails with {sizes}"],
        hint=f"look at {goal.step}: is it there once, in its place?",
        counterexample=values,
    )
