"""Proves the steps of an inline parallel strategy, for all sizes and degrees.

`shards`: the index functions that the generated code runs cut weights and experts rightly for any
sizes that divide, and this model's sizes do. `forward` and `backward`: the steps sum each partial
value once, and every token meets its own experts, keys and position.

Left out: that the text does what its steps say, that the stock code between the linears treats
heads apart, and rounding. Tests on real ranks cover those.
"""

from collections.abc import Iterator

from schedproof.proofs.inline.meaning import (
    GROUP,
    Demand,
    Misstep,
    degree,
    demands,
    foreign_steps,
    rank,
)
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.obligations import Obligation, discharge
from schedproof.proofs.smt.symbolic import Int, as_int, below, implies, variables
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.inline import steps as s
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_CLAIMS = ("shards", "forward", "backward")
_SECONDS = 60.0
_ASSUMPTION = "between its split linears, the stock code treats each head or column on its own"


def check_steps(steps: s.Steps, settings: Settings) -> Report:
    findings = [_finding("shards", "uneven-shard", fault) for fault in _size_faults(steps)]
    todo = [("the index functions", demand) for demand in _index_demands(steps)]
    reasons: dict[str, str] = {}
    for region in steps.regions:
        if foreign := foreign_steps(region):
            reason = f"in {region.class_name}, the step {foreign[0]} has no meaning"
            reasons |= {"forward": reason, "backward": reason}
            continue
        try:
            todo += [(region.class_name, demand) for demand in demands(region)]
        except Misstep as misstep:
            findings.append(_finding("forward", misstep.code, f"in {region.class_name}, {misstep}"))
            reasons["backward"] = "not checked: it rests on forward, which is refuted"
    for place, demand in todo:
        settings.progress(f"{place}: {demand.sentence}")
        obligation = Obligation(demand.claim, demand.sentence, demand.given, demand.goal)
        outcome = discharge(obligation, seconds=settings.timeout or _SECONDS)
        if outcome.verdict is Verdict.UNKNOWN:
            reasons[demand.claim] = f"whether {demand.sentence}: {outcome.reason}"
        elif outcome.verdict is Verdict.REFUTED:
            findings.append(_counterexample(place, demand, outcome.values))
    claims = []
    for name in _CLAIMS:
        verdict = Verdict.UNKNOWN if name in reasons else Verdict.PROVED
        verdict = Verdict.REFUTED if any(f.claim == name for f in findings) else verdict
        obligations = counted(sum(demand.claim == name for _, demand in todo), "obligation")
        claims.append(
            Claim(
                claim=name,
                verdict=verdict,
                engines=[] if verdict is Verdict.UNKNOWN else ["z3"],
                covered=f"{obligations} on {counted(len(steps.regions), 'region')}, for all sizes",
                reason=reasons[name] if verdict is Verdict.UNKNOWN else "",
            )
        )
    return Report(claims=claims, findings=findings, assumptions=[_ASSUMPTION])


def _finding(claim: str, code: str, message: str) -> Finding:
    return Finding(code=code, claim=claim, message=message)


def _counterexample(place: str, demand: Demand, values: dict[str, int]) -> Finding:
    sizes = ", ".join(f"{name} = {value}" for name, value in values.items())
    return Finding(
        code="wrong-result",
        claim=demand.claim,
        tasks=[place],
        message=f"in {place}, it is false that {demand.sentence}",
        witness=[f"it fails with {sizes}"],
        hint=f"look at {demand.step}: is it there once, in its place?",
        counterexample=values,
    )


def _size_faults(steps: s.Steps) -> Iterator[str]:
    """Where this model falls outside what the obligations take as given."""
    present = set()
    for region in steps.regions:
        sizes: dict[str, int] = {}
        match region:
            case s.TensorRegion(columns=columns, row=row, heads=heads):
                axis, sizes = "tp", {f"outputs of {c.name}": c.out_features for c in columns}
                sizes[f"inputs of {row.name}"] = row.in_features
                if heads:
                    sizes |= {"query heads": heads.query, "KV heads": heads.kv}
                    if heads.kv < 1 or heads.query % heads.kv:
                        yield f"in {region.class_name}, the KV heads do not divide the query heads"
            case s.ExpertRegion():
                axis, sizes = "ep", {"experts": region.experts}
            case _:
                axis = region.axis if isinstance(region, s.ModelRegion) else "cp"
        present.add((axis, isinstance(region, s.ModelRegion)))
        if region.degree != getattr(steps, axis) or region.degree < 2:
            yield f"{region.class_name} is split {region.degree} ways, and {axis} is not"
            continue
        for what, size in sizes.items():
            if size % region.degree:
                name = region.class_name
                yield f"{axis}={region.degree} does not divide the {size} {what} of {name}"
    for axis in ("tp", "ep", "cp"):
        for whole_model in (False, True)[: 1 + (axis != "tp")]:
            if getattr(steps, axis) > 1 and (axis, whole_model) not in present:
                yield f"{axis} has no region for {'the model' if whole_model else 'any layer'}"


def _index_demands(steps: s.Steps) -> Iterator[Demand]:
    each, width, group, item = variables("per_rank width queries_per_kv item")
    given = [*GROUP, each >= 1, width >= 1]

    def bounds(size: Int, of_rank: Int) -> tuple[Int, Int]:
        start, stop = (trace(f, size, of_rank, degree).value for f in (s.shard_start, s.shard_stop))
        return as_int(start), as_int(stop)

    if steps.tp > 1 or steps.ep > 1:
        size = degree * each * width
        start, stop = bounds(size, rank)
        tiles = implies(rank == 0, start == 0) & implies(rank == degree - 1, stop == size)
        tiles &= (start < stop) & implies(rank + 1 < degree, stop == bounds(size, rank + 1)[0])
        yield Demand("shards", "the shards tile each weight", "shard_start", tiles, given)
        aligned = (start == rank * each * width) & (stop == start + each * width)
        yield Demand("shards", "a shard holds whole heads", "shard_stop", aligned, given)
    if steps.tp > 1:
        kv, queries = degree * each, degree * each * group
        whole = trace(s.kv_head, bounds(queries, rank)[0] + item, queries, kv)
        local = trace(s.kv_head, item, each * group, each)
        meets = whole.defined & local.defined & (whole.value == bounds(kv, rank)[0] + local.value)
        hypotheses = [*given, group >= 1, below(item, each * group)]
        yield Demand("shards", "a query head meets its own KV head", "kv_head", meets, hypotheses)
    if steps.ep > 1:
        total = degree * each
        owner, place = (trace(f, item, total, degree) for f in (s.expert_rank, s.local_expert))
        back = bounds(total, owner.value)[0] + place.value == item
        paired = below(owner.value, degree) & below(place.value, each) & back
        sentence = "experts and pairs (rank, local id) match one to one"
        goal = owner.defined & place.defined & paired
        yield Demand("shards", sentence, "expert_rank", goal, [*given, below(item, total)])
