"""The steps that a parallel method's body is generated from, and their index arithmetic.

A `ParallelRegion` is a piece of a model that runs on the `degree` ranks of one group. Its fields
are facts about the stock model; its `steps` are what we do about them, one statement of the body
each, in order. Backward runs them in reverse. Any list of a region's own kinds of step can be
rendered and run, right or wrong: judging it is the proof's job. These are the lists that the pass
makes:

    TensorRegion   SumInputGradient, [SumGradients], Compute, SumOutput, [AddBias]
    LayerRegion    by outputs:  SumInputGradient, Compute, GatherOutput
                   by inputs:   SplitInput, Compute, SumOutput, AddBias
                   by rows:     LocalIds, LocalPadding, Compute, MaskOutput, SumOutput
                   by features: Compute, GatherOutput
    ExpertRegion   SortByExpert, ExchangeCounts, Dispatch, PadRow, Compute, Combine, WeightedSum
    ContextRegion  Gather("key"), Gather("value"), CausalMask(shifted=True), Compute
    ModelRegion    [Positions(offset=True), under CP], SumGradients, Compute
    replicas       SumGradients, DivideGradients

Under TP every rank has the same input and the same loss. Under EP each rank has its own batch, and
under CP its own equal slice of the sequence; the loss is then the sum of the ranks' losses.
Replicas have their own batches too, and the loss is the mean of theirs.

The functions at the end keep to `specs.integers`. Their source is copied into the generated module,
so a proof that runs them on symbolic integers speaks of the code that runs.
"""

from typing import Literal

from msgspec import Struct

from schedproof.specs.numbers.integers import IntT


class _Data(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _Tagged(_Data, frozen=True, tag=True):
    pass


class Compute(_Tagged, frozen=True):
    """Run the stock code on this rank's shards. No communication, forward or backward.

    In a `TensorRegion` the row-parallel bias is left out, so the result is a partial sum. In an
    `ExpertRegion` each row goes to its `local_expert` with weight 1. In a `ContextRegion` it is the
    attention kernel.
    """


class SumInputGradient(_Tagged, frozen=True):
    """Forward: the input as it is. Backward: all-reduce its gradient."""


class SumGradients(_Tagged, frozen=True):
    """Forward: nothing. Backward: all-reduce the gradient of each `replicated` parameter."""


class DivideGradients(_Tagged, frozen=True):
    """After backward: divide each gradient by the number of replicas. No communication."""


class SumOutput(_Tagged, frozen=True):
    """Forward: all-reduce the output. Backward: the gradient as it is."""


class AddBias(_Tagged, frozen=True):
    """Forward: each rank adds the whole row-parallel bias to its output. No communication."""


class GatherOutput(_Tagged, frozen=True):
    """Forward: all-gather the output's features, in rank order. Backward: keep this rank's."""


class SplitInput(_Tagged, frozen=True):
    """Forward: keep this rank's features of the input. Backward: all-gather their gradients."""


class LocalIds(_Tagged, frozen=True):
    """Look each token up in its `local_row`."""


class LocalPadding(_Tagged, frozen=True):
    """The padding row is its `local_row`, and a rank to which it is a `foreign_row` has none."""


class MaskOutput(_Tagged, frozen=True):
    """Zero the vector, and so its gradient, of each token that is a `foreign_row`."""


class SortByExpert(_Tagged, frozen=True):
    """Make a row of each (token, expert) pair, in a stable order by expert, and so by rank."""


class ExchangeCounts(_Tagged, frozen=True):
    """Count the rows for each `expert_rank`, and all-to-all the counts. No gradient."""


class Dispatch(_Tagged, frozen=True):
    """Forward: all-to-all the rows, then their `local_expert` ids. Backward: rows go back."""


class PadRow(_Tagged, frozen=True):
    """Add a row of zeros for local expert 0, whose result is dropped after `Compute`.

    Without it a rank that receives nothing leaves the autograd graph, and skips the backward
    all-to-alls that its peers wait in.
    """


class Combine(_Tagged, frozen=True):
    """Forward: all-to-all the results to the ranks that sent the rows. Backward: the reverse."""


class WeightedSum(_Tagged, frozen=True):
    """Undo the sort, scale each row by its router weight, and sum the rows of each token."""


class Gather(_Tagged, frozen=True):
    """Forward: all-gather along the sequence, in rank order. Backward: reduce-scatter."""

    tensor: Literal["key", "value"]


class CausalMask(_Tagged, frozen=True):
    """Replace the mask: local query `i` sees key `j` where `visible(query, j)`.

    `query` is `global_position(i, rank, length)` if `shifted`, else `i`.
    """

    shifted: bool = True


class Positions(_Tagged, frozen=True):
    """Give local token `i` the id `global_position(i, rank, length)` if `offset`, else `i`.

    Also all-gathers the slices' lengths, and fails on every rank unless they are equal.
    """

    offset: bool = True


TensorStep = SumInputGradient | SumGradients | Compute | SumOutput | AddBias
_LinearStep = SumInputGradient | SplitInput | Compute | GatherOutput | SumOutput | AddBias
LayerStep = _LinearStep | LocalIds | LocalPadding | MaskOutput
LayerSplit = Literal["outputs", "inputs", "rows", "features"]
ExpertStep = SortByExpert | ExchangeCounts | Dispatch | PadRow | Compute | Combine | WeightedSum
ContextStep = Gather | CausalMask | Compute
ModelStep = Positions | SumGradients | Compute
ReplicaStep = SumGradients | DivideGradients
RegionStep = TensorStep | LayerStep | ExpertStep | ContextStep | ModelStep


class Linear(_Data, frozen=True):
    """A linear layer with its whole sizes. Its weight is [out_features, in_features]."""

    name: str
    in_features: int
    out_features: int
    bias: bool
    #: The sizes of the projections that are packed in the outputs. Each is cut on its own.
    blocks: tuple[int, ...] = ()
    #: If so, `name` is a bare weight of all experts, [experts, in_features, out_features].
    stacked: bool = False


class Heads(_Data, frozen=True):
    """The whole model's numbers of query and KV heads, and the width of one head."""

    query: int
    kv: int
    width: int


class _Region(_Tagged, frozen=True):
    class_name: str
    modules: tuple[str, ...]  # Paths of the instances that are bound to a group.
    degree: int


class TensorRegion(_Region, frozen=True):
    """An attention or an MLP under tensor parallelism.

    A rank keeps `shard_start` to `shard_stop` of each column's out_features (weight and bias) and
    of the row's in_features (weight only). `replicated` parameters are all the others, which act
    before the row, but for the `per_head` ones, which are cut with the query heads.
    """

    columns: tuple[Linear, ...]
    row: Linear
    replicated: tuple[str, ...]
    heads: Heads | None
    steps: tuple[TensorStep, ...]
    per_head: tuple[str, ...] = ()


class LayerRegion(_Region, frozen=True):
    """One layer under tensor parallelism, whose input and output are whole on every rank.

    A rank keeps `shard_start` to `shard_stop` of the `size` outputs or inputs of a Linear, or rows
    or features of an Embedding. The bias is cut only with the outputs.
    """

    split: LayerSplit
    size: int
    bias: bool
    steps: tuple[LayerStep, ...]


class ExpertRegion(_Region, frozen=True):
    """The call of `attribute` in an MoE block, under expert parallelism.

    A rank keeps `shard_start` to `shard_stop` of dimension 0 of that child's `parameters`.
    """

    attribute: str
    experts: int
    parameters: tuple[str, ...]
    steps: tuple[ExpertStep, ...]


class ContextRegion(_Region, frozen=True):
    """The kernel call in an attention, under context parallelism."""

    steps: tuple[ContextStep, ...]


class ModelRegion(_Region, frozen=True):
    """The whole model, where ranks have different tokens.

    `replicated` lists every parameter that is the same on all ranks of the `axis` group.
    """

    axis: Literal["ep", "cp"]
    replicated: tuple[str, ...]
    steps: tuple[ModelStep, ...]


ParallelRegion = TensorRegion | LayerRegion | ExpertRegion | ContextRegion | ModelRegion


class Steps(_Data, frozen=True):
    """All that is done to one model. TP goes with EP or CP, on the ranks of `grid_rank`."""

    tp: int
    ep: int
    cp: int
    regions: tuple[ParallelRegion, ...]
    #: What is done to every gradient over a `dp` group of any size. Bundles of 0.2.0 have None.
    replicas: tuple[ReplicaStep, ...] | None = None


def shard_start(size: IntT, rank: IntT, degree: IntT) -> IntT:
    """The first index of a dimension that `rank` keeps."""
    return rank * (size // degree)  # type: ignore[no-any-return]


def shard_stop(size: IntT, rank: IntT, degree: IntT) -> IntT:
    """One past the last index that `rank` keeps."""
    return (rank + 1) * (size // degree)  # type: ignore[no-any-return]


def grid_rank(outer: IntT, tp_rank: IntT, tp: IntT) -> IntT:
    """The rank in the default group that has the EP or CP rank `outer`, and this TP rank."""
    return outer * tp + tp_rank  # type: ignore[no-any-return]


def block_in_whole(before: IntT, size: IntT, rank: IntT, degree: IntT) -> IntT:
    """Where a rank's part of a block of `size` starts, if blocks of `before` in all precede it."""
    return before + shard_start(size, rank, degree)  # type: ignore[no-any-return]


def block_in_shard(before: IntT, degree: IntT) -> IntT:
    """Where that part starts in the rank's shard."""
    return before // degree  # type: ignore[no-any-return]


def foreign_row(row: IntT, rows: IntT, rank: IntT, degree: IntT) -> IntT:
    """Whether another rank holds this row of an embedding."""
    start, stop = shard_start(rows, rank, degree), shard_stop(rows, rank, degree)
    return ((row >= 0) & (row < start)) | ((row >= stop) & (row < rows))  # type: ignore[no-any-return]


def local_row(row: IntT, rows: IntT, rank: IntT, degree: IntT) -> IntT:
    """A row's index on this rank, or 0 for another rank's. One that nobody has stays outside."""
    offset = row - shard_start(rows, rank, degree)
    return offset - foreign_row(row, rows, rank, degree) * offset  # type: ignore[no-any-return]


def kv_head(head: IntT, query_heads: IntT, kv_heads: IntT) -> IntT:
    """The KV head that a query head reads. The stock kernels do this, on local or whole counts."""
    return head // (query_heads // kv_heads)  # type: ignore[no-any-return]


def expert_rank(expert: IntT, experts: IntT, degree: IntT) -> IntT:
    """The rank that holds an expert."""
    return expert // (experts // degree)  # type: ignore[no-any-return]


def local_expert(expert: IntT, experts: IntT, degree: IntT) -> IntT:
    """An expert's index on the rank that holds it."""
    return expert % (experts // degree)  # type: ignore[no-any-return]


def global_position(index: IntT, rank: IntT, length: IntT) -> IntT:
    """Where token `index` of a rank's slice of `length` tokens lies in the whole sequence."""
    return rank * length + index  # type: ignore[no-any-return]


def visible(query: IntT, key: IntT) -> IntT:
    """Whether the token at position `query` attends to the one at `key`."""
    return key <= query  # type: ignore[no-any-return]
