"""What a list of steps computes, on an arbitrary rank of a group of any size.

Each function runs one region's steps on symbolic integers, and says what must then hold. It does
not compare them with an expected list, so any list that computes the right thing passes.
"""

from collections.abc import Iterator
from typing import get_args

from schedproof.proofs.inline import layers
from schedproof.proofs.inline.goals import GROUP, Goal, Misstep, PartialSum, degree, rank
from schedproof.proofs.smt.symbolic import Int, as_int, below, implies, variables
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.inline import steps as s

length, index, key = variables("length index key")
expert, held = variables("expert experts_per_rank")
_TOKEN = [*GROUP, below(index, length)]
_GLOBAL = rank * length + index
_KINDS_OF_STEP: dict[type, object] = {
    s.TensorRegion: s.TensorStep,
    s.ExpertRegion: s.ExpertStep,
    s.ContextRegion: s.ContextStep,
    s.ModelRegion: s.ModelStep,
}


def foreign_steps(region: s.ParallelRegion) -> list[str]:
    """The steps that have no meaning in this kind of region. `goals` takes none of them."""
    if isinstance(region, s.LayerRegion):
        known = layers.STEPS[region.split]
    else:
        known = get_args(_KINDS_OF_STEP[type(region)])
    return [type(step).__name__ for step in region.steps if type(step) not in known]


def goals(region: s.ParallelRegion) -> list[Goal]:
    if s.Compute() not in region.steps:
        raise Misstep("Compute", "is missing")
    match region:
        case s.TensorRegion():
            return list(_tensor(region))
        case s.LayerRegion():
            return list(layers.layer_goals(region))
        case s.ExpertRegion():
            return list(_experts(region))
        case s.ContextRegion():
            return list(_context(region))
        case s.ModelRegion():
            return list(_model(region))


def _before_compute(region: s.ParallelRegion) -> tuple[s.RegionStep, ...]:
    """Only these can affect the last `Compute`, whose result is the one that counts."""
    return region.steps[: -1 - region.steps[::-1].index(s.Compute())]


def _cached_once(region: s.ParallelRegion) -> Goal:
    """Each `Compute` appends to the caller's cache, also one whose result is dropped."""
    cached = length * region.steps.count(s.Compute())
    return Goal("forward", "the cache gets each key once", "Compute", cached == length, _TOKEN)


def _summed_gradients(region: s.TensorRegion | s.ModelRegion) -> Iterator[Goal]:
    # A second SumGradients replaces the stand-ins of the first, and does not wrap them.
    gradient = (
        PartialSum().all_reduced() if s.SumGradients() in _before_compute(region) else PartialSum()
    )
    if region.replicated:
        sentence = f"the gradient of {region.replicated[0]} has each rank's part once"
        yield Goal("backward", sentence, "SumGradients", gradient.whole())


def _tensor(region: s.TensorRegion) -> Iterator[Goal]:
    output: PartialSum | None = None
    bias, gradient = as_int(0), PartialSum()
    for step in region.steps:
        if isinstance(step, s.Compute):
            output, bias = PartialSum(), as_int(0)
        elif isinstance(step, s.SumOutput) or (isinstance(step, s.AddBias) and region.row.bias):
            if output is None:
                raise Misstep(type(step).__name__, "stands before Compute, and so has no output")
            if isinstance(step, s.AddBias):
                bias += 1
            else:
                output, bias = output.all_reduced(), bias * degree
    for _ in range(_before_compute(region).count(s.SumInputGradient())):
        gradient = gradient.all_reduced()
    assert output is not None
    yield Goal("forward", "the output has each rank's part once", "SumOutput", output.whole())
    if region.heads:
        yield _cached_once(region)
    if region.row.bias:
        yield Goal("forward", f"the output has {region.row.name}'s bias once", "AddBias", bias == 1)
    sentence = "the input's gradient has each rank's part once"
    yield Goal("backward", sentence, "SumInputGradient", gradient.whole())
    yield from _summed_gradients(region)


def _experts(region: s.ExpertRegion) -> Iterator[Goal]:
    """Follows the row of one token, on `rank`, that the router sends to `expert`."""
    total = degree * held
    owner, local = (trace(f, expert, total, degree) for f in (s.expert_rank, s.local_expert))
    rows = ids = "missing"  # where they are: "home", "away", or for rows "summed"
    counted, spare_rows, spare_ids, padded = False, 0, 0, False
    applied: list[Int] = []
    for step in region.steps:
        name = type(step).__name__
        fits = {
            s.SortByExpert: True,
            s.ExchangeCounts: ids != "missing",
            s.Dispatch: counted and (rows, ids, spare_rows, spare_ids) == ("home", "home", 0, 0),
            s.PadRow: rows in ("home", "away"),
            s.Compute: rows == ids != "missing" and spare_rows == spare_ids,
            s.Combine: counted and (rows, spare_rows) == ("away", 0),
            s.WeightedSum: (rows, spare_rows) == ("home", 0),
        }
        if not fits[type(step)]:
            raise Misstep(name, "does not find the rows, ids or counts that it needs")
        match step:
            case s.SortByExpert():
                rows, ids, spare_rows, spare_ids, applied = "home", "home", 0, 0, []
            case s.ExchangeCounts():
                counted = True
            case s.Dispatch():
                rows = ids = "away"
            case s.PadRow():
                spare_rows, spare_ids, padded = spare_rows + 1, spare_ids + 1, True
            case s.Compute():
                if rows == "away" and not spare_rows:
                    why = (
                        "has no PadRow before it: a rank that gets no rows skips the backward pass"
                    )
                    raise Misstep(name, why, code="deadlock")
                first = trace(s.shard_start, total, owner.value if rows == "away" else rank, degree)
                applied.append(as_int(first.value) + local.value)
                spare_rows -= padded
            case s.Combine():
                rows = "home"
            case s.WeightedSum():
                rows = "summed"
    if rows != "summed":
        raise Misstep("WeightedSum", "does not end the steps")
    if len(applied) != 1:
        raise Misstep("Compute", f"is applied to a row {len(applied)} times")
    goal = owner.defined & local.defined & (applied[0] == expert)
    given = [*GROUP, held >= 1, below(expert, total)]
    yield Goal("forward", "a token meets the expert that it is routed to", "Dispatch", goal, given)


def _context(region: s.ContextRegion) -> Iterator[Goal]:
    lengths = {"key": length, "value": length}
    mask: tuple[s.CausalMask, Int] | None = None
    for step in _before_compute(region):
        if isinstance(step, s.Gather):
            lengths[step.tensor] *= degree
        elif isinstance(step, s.CausalMask):
            mask = step, lengths["key"]
    for tensor, found in lengths.items():
        sentence = f"attention sees each {tensor} of the sequence once"
        yield Goal("forward", sentence, "Gather", found == degree * length, _TOKEN)
    if mask is None:
        raise Misstep("CausalMask", "does not stand before Compute, so the mask is one slice's")
    query = trace(s.global_position, index, rank, length).value if mask[0].shifted else index
    seen = trace(s.visible, query, key).value
    goal = (
        (mask[1] == degree * length) & implies(seen, key <= _GLOBAL) & implies(key <= _GLOBAL, seen)
    )
    given = [*_TOKEN, below(key, degree * length)]
    yield Goal("forward", "the mask is the global causal mask", "CausalMask", goal, given)


def _model(region: s.ModelRegion) -> Iterator[Goal]:
    placed = sum(isinstance(step, s.Positions) for step in region.steps)
    if region.axis == "ep":
        if placed:
            raise Misstep("Positions", "refuses the caches, padding and uneven batches of EP")
        yield _cached_once(region)
    elif placed > 1:
        raise Misstep("Positions", "is repeated, and the second refuses the first one's ids")
    position = index
    for step in _before_compute(region):
        if isinstance(step, s.Positions):
            position = trace(s.global_position, index, rank, length).value if step.offset else index
    goal = position == (_GLOBAL if region.axis == "cp" else index)
    yield Goal("forward", "a token has its place in the whole sequence", "Positions", goal, _TOKEN)
    yield from _summed_gradients(region)
