"""What the steps of a single split layer compute, on an arbitrary rank of a group of any size."""

from collections.abc import Iterator

from schedproof.proofs.inline.goals import GROUP, Goal, Misstep, PartialSum, degree, rank
from schedproof.proofs.smt.symbolic import (
    Int,
    as_bool,
    as_int,
    below,
    choice,
    implies,
    negation,
    variables,
)
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.inline import steps as s

held, token, padding, other = variables("per_rank token padding_idx other_rank")
_SIZE = degree * held
_SIZED = [*GROUP, held >= 1]
#: The steps that have a meaning under each way to split a layer.
STEPS: dict[s.LayerSplit, tuple[type, ...]] = {
    "outputs": (s.SumInputGradient, s.Compute, s.GatherOutput),
    "inputs": (s.SplitInput, s.Compute, s.SumOutput, s.AddBias),
    "rows": (s.LocalIds, s.LocalPadding, s.Compute, s.MaskOutput, s.SumOutput),
    "features": (s.Compute, s.GatherOutput),
}
_ON_OUTPUT = (s.GatherOutput, s.SumOutput, s.AddBias, s.MaskOutput)


def layer_goals(region: s.LayerRegion) -> Iterator[Goal]:
    """Only the last `Compute` counts, with the input's steps before it and the output's after."""
    steps = region.steps
    for step in steps[: steps.index(s.Compute())]:
        if isinstance(step, _ON_OUTPUT):
            raise Misstep(type(step).__name__, "stands before Compute, and so has no output")
    last = len(steps) - 1 - steps[::-1].index(s.Compute())
    before, after = steps[:last], steps[last + 1 :]
    if region.split == "rows":
        yield from _rows(before, after)
    elif region.split == "inputs":
        if steps[: steps.index(s.Compute())].count(s.SplitInput()) != before.count(s.SplitInput()):
            raise Misstep("SplitInput", "stands between two Computes, which take the same width")
        yield from _inputs(before, after, bias=region.bias)
    else:
        width = held
        for _ in range(after.count(s.GatherOutput())):
            width *= degree
        sentence = "the output has each feature once"
        yield Goal("forward", sentence, "GatherOutput", width == _SIZE, _SIZED)
        yield _in_rank_order("GatherOutput")
    if region.split == "outputs":
        gradient = PartialSum()
        for _ in range(before.count(s.SumInputGradient())):
            gradient = gradient.all_reduced()
        sentence = "the input's gradient has each rank's part once"
        yield Goal("backward", sentence, "SumInputGradient", gradient.whole())


def _start(of_rank: Int) -> Int:
    return as_int(trace(s.shard_start, _SIZE, of_rank, degree).value)


def _in_rank_order(step: str) -> Goal:
    """A gather puts equal parts one after another, and its inverse takes them from there."""
    sentence = "a rank's features lie where its part of the weight does"
    return Goal("forward", sentence, step, _start(rank) == rank * held, _SIZED)


def _inputs(
    before: tuple[s.LayerStep, ...], after: tuple[s.LayerStep, ...], *, bias: bool
) -> Iterator[Goal]:
    # Each cut's backward gathers, so the one cut that fits the weight gives the whole gradient.
    taken = held
    for _ in range(before.count(s.SplitInput())):
        taken *= degree
    sentence = "the input is as wide as a rank's part of the weight"
    yield Goal("forward", sentence, "SplitInput", taken == _SIZE, _SIZED)
    yield _in_rank_order("SplitInput")
    output, added = PartialSum(), as_int(0)
    for step in after:
        if isinstance(step, s.SumOutput):
            output, added = output.all_reduced(), added * degree
        elif isinstance(step, s.AddBias):
            added += 1
    yield Goal("forward", "the output has each rank's part once", "SumOutput", output.whole())
    if bias:
        yield Goal("forward", "the output has the bias once", "AddBias", added == 1)


def _rows(before: tuple[s.LayerStep, ...], after: tuple[s.LayerStep, ...]) -> Iterator[Goal]:
    """Follows one token, which `rank` holds and `other_rank` does not."""

    def foreign(row: Int, of_rank: Int) -> object:
        return trace(s.foreign_row, row, _SIZE, of_rank, degree).value

    def local(row: Int, of_rank: Int, step: s.LayerStep) -> Int:
        moved = trace(s.local_row, row, _SIZE, of_rank, degree).value
        return as_int(moved) if step in before else row

    mine, theirs = local(token, rank, s.LocalIds()), local(token, other, s.LocalIds())
    given = [*_SIZED, below(token - _start(rank), held), below(other, degree), other != rank]
    found = (_start(rank) + mine == token) & below(theirs, held)
    yield Goal("forward", "a token finds its own row", "LocalIds", found, given)
    outside = [*_SIZED, negation(below(token, _SIZE))]
    sentence = "an id outside the vocabulary fails on every rank"
    yield Goal("forward", sentence, "LocalIds", negation(below(mine, held)), outside)

    # How often the output has the token's row, and a row of another rank, on the two ranks.
    right, wrong = [as_int(1), as_int(0)], [as_int(0), as_int(1)]
    for step in after:
        for counts in (right, wrong):
            if isinstance(step, s.MaskOutput):
                masks = (as_bool(foreign(token, each)) for each in (rank, other))
                counts[:] = [choice(mask, 0, n) for mask, n in zip(masks, counts, strict=True)]
            elif isinstance(step, s.SumOutput):
                counts[:] = [counts[0] + (degree - 1) * counts[1]] * 2
    once = (right[0] == 1) & (right[1] == 1)
    yield Goal("forward", "every rank has the token's row once", "SumOutput", once, given)
    none = (wrong[0] == 0) & (wrong[1] == 0)
    yield Goal("forward", "no other row is in the output", "MaskOutput", none, given)

    frozen = mine == local(padding, rank, s.LocalPadding())
    fits = below(local(padding, rank, s.LocalPadding()), held)
    if s.LocalPadding() in before:
        here = negation(as_bool(foreign(padding, rank)))
        frozen, fits = frozen & here, implies(here, fits)
    goal = fits & implies(frozen, token == padding) & implies(token == padding, frozen)
    sentence = "the padding row, and no other, goes without a gradient"
    yield Goal("backward", sentence, "LocalPadding", goal, [*given, below(padding, _SIZE)])
