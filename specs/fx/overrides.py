"""The one table of callees whose schema misleads, or that have none."""

from enum import Enum, auto
from functools import lru_cache

from schedproof.specs.fx.records import NodeRecord


class Rule(Enum):
    #: Believe the schema.
    SCHEMA = auto()
    #: A composite operator that really returns new memory.
    FRESH = auto()
    #: Writes `running_mean` and `running_var` while it trains.
    RUNNING_STATISTICS = auto()
    #: Draws random numbers, though it has no tag that says so.
    RANDOM = auto()
    #: Reads its arguments, and does nothing else.
    PURE = auto()
    SHAPE_ONLY = auto()
    #: Its result may be made of its arguments' memory.
    WRAPS = auto()
    #: These seven concern the first argument.
    VIEW = auto()
    RESTRIDED = auto()
    SAME = auto()
    ITEM = auto()
    COPY_OR_SAME = auto()
    IN_PLACE = auto()
    #: Resizes its storage.
    FREE = auto()
    LAUNCH = auto()
    #: A launch that waits for its own transfer.
    BLOCKING = auto()
    #: A launch that fills and returns its argument.
    RECEIVE = auto()
    WAIT = auto()
    OPAQUE = auto()
    UNMODELLED = auto()


_ATEN = "torch.ops.aten"
_FUNCTIONAL = "torch.ops._c10d_functional"
_LEGACY = "torch.ops.c10d_functional"
_SYMMETRIC = "torch.ops.symm_mem"

_TABLE = (
    (_ATEN, Rule.VIEW, "_unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk lift"),
    (_ATEN, Rule.VIEW, "chunk expand_as view_as movedim swapaxes unflatten"),
    (_ATEN, Rule.VIEW, "narrow.default numpy_T mT mH matrix_H adjoint broadcast_to moveaxis"),
    (_ATEN, Rule.VIEW, "swapdims tensor_split.sections tensor_split.indices hsplit vsplit dsplit"),
    (_ATEN, Rule.RESTRIDED, "as_strided _reshape_alias slice_inverse"),
    (_ATEN, Rule.SHAPE_ONLY, "sym_size sym_stride sym_numel sym_storage_offset size dim numel"),
    (_ATEN, Rule.SHAPE_ONLY, "_assert_tensor_metadata empty_like.default zeros_like.default"),
    (_ATEN, Rule.SHAPE_ONLY, "ones_like.default full_like.default new_empty.default"),
    (_ATEN, Rule.SHAPE_ONLY, "new_zeros.default new_ones.default new_full.default"),
    (_ATEN, Rule.PURE, "_assert_async _assert_scalar _linalg_check_errors"),
    (_ATEN, Rule.PURE, "sym_constrain_range sym_constrain_range_for_size"),
    (_ATEN, Rule.FRESH, "linear matmul softmax log_softmax layer_norm rms_norm group_norm"),
    (_ATEN, Rule.FRESH, "scaled_dot_product_attention cross_entropy_loss conv1d conv2d conv3d"),
    (_ATEN, Rule.FRESH, "argsort square where silu_backward"),
    (_ATEN, Rule.FRESH, "conv_transpose1d conv_transpose2d conv_transpose3d max_pool1d max_pool2d"),
    (_ATEN, Rule.FRESH, "max_pool3d avg_pool1d adaptive_avg_pool1d adaptive_avg_pool2d bilinear"),
    (_ATEN, Rule.FRESH, "max min std var sort outer relu6 selu prelu log_sigmoid one_hot pad"),
    (_ATEN, Rule.FRESH, "repeat_interleave concat concatenate hstack vstack tile clip"),
    (_ATEN, Rule.RUNNING_STATISTICS, "batch_norm native_batch_norm _batch_norm_impl_index"),
    (_ATEN, Rule.RUNNING_STATISTICS, "cudnn_batch_norm miopen_batch_norm instance_norm"),
    (_ATEN, Rule.RUNNING_STATISTICS, "batch_norm_update_stats batch_norm_gather_stats"),
    (_ATEN, Rule.RUNNING_STATISTICS, "batch_norm_gather_stats_with_counts"),
    (_ATEN, Rule.COPY_OR_SAME, "dequantize.self _nested_get_offsets _nested_get_lengths"),
    (_ATEN, Rule.WRAPS, "_sparse_coo_tensor_with_dims_and_tensors sparse_compressed_tensor"),
    (_ATEN, Rule.OPAQUE, "_copy_from _copy_from_and_resize"),
    # These point a tensor at another storage, so what aliases what would depend on the order.
    (_ATEN, Rule.UNMODELLED, "set_ set_data"),
    ("torch.ops.prims", Rule.RESTRIDED, "as_strided"),
    ("torch.ops.prims", Rule.RANDOM, "normal uniform inductor_seed inductor_seeds"),
    ("torch.ops.prims", Rule.RANDOM, "inductor_rand_eager_offset inductor_rand_eager_offsets"),
    ("torch.ops.prims", Rule.RANDOM, "inductor_random inductor_randint"),
    ("torch.ops.prims", Rule.COPY_OR_SAME, "inductor_force_stride_order inductor_lookup_seed"),
    ("torch.ops.prims", Rule.COPY_OR_SAME, "device_put"),
    (_FUNCTIONAL, Rule.LAUNCH, "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_"),
    (_FUNCTIONAL, Rule.LAUNCH, "all_gather_into_tensor all_gather_into_tensor_out"),
    (_FUNCTIONAL, Rule.LAUNCH, "reduce_scatter_tensor reduce_scatter_tensor_out"),
    (_FUNCTIONAL, Rule.LAUNCH, "all_gather_into_tensor_coalesced reduce_scatter_tensor_coalesced"),
    (_FUNCTIONAL, Rule.LAUNCH, "all_to_all_single broadcast broadcast_ isend"),
    (_FUNCTIONAL, Rule.RECEIVE, "irecv"),
    (_FUNCTIONAL, Rule.WAIT, "wait_tensor"),
    (_FUNCTIONAL, Rule.SAME, "_wrap_tensor_autograd"),
    (f"{_FUNCTIONAL}_autograd", Rule.LAUNCH, "all_gather_into_tensor reduce_scatter_tensor"),
    (f"{_FUNCTIONAL}_autograd", Rule.LAUNCH, "all_to_all_single"),
    (_LEGACY, Rule.LAUNCH, "all_reduce all_reduce_coalesced all_to_all_single broadcast isend"),
    (_LEGACY, Rule.LAUNCH, "all_gather_into_tensor all_gather_into_tensor_coalesced"),
    (_LEGACY, Rule.LAUNCH, "reduce_scatter_tensor reduce_scatter_tensor_coalesced"),
    (_LEGACY, Rule.RECEIVE, "irecv"),
    (_LEGACY, Rule.WAIT, "wait_tensor"),
    ("torch.ops._dtensor", Rule.BLOCKING, "shard_dim_alltoall"),
    # Async TP's operators return only once their stream has waited for every transfer.
    (_SYMMETRIC, Rule.BLOCKING, "fused_all_gather_matmul fused_all_gather_scaled_matmul"),
    (_SYMMETRIC, Rule.BLOCKING, "fused_matmul_reduce_scatter fused_scaled_matmul_reduce_scatter"),
    ("torch.ops.bucketing", Rule.PURE, "_pre_bucket_all_gather _pre_bucket_reduce_scatter"),
    # Every optimizer's step lies between these two, which touch no tensor.
    ("torch.ops.profiler", Rule.SHAPE_ONLY, "_record_function_enter_new _record_function_exit"),
    ("torch.ops.rngprims", Rule.RANDOM, "philox_rand"),
    ("torch.ops.fsdp", Rule.SCHEMA, "chunk_cat copy_ split_with_sizes_copy"),
    ("torch.ops.inductor", Rule.FREE, "resize_storage_bytes_"),
    ("_operator", Rule.IN_PLACE, "setitem"),
    ("_operator", Rule.ITEM, "getitem"),
    ("_operator", Rule.PURE, "add sub mul truediv floordiv mod pow neg matmul abs invert"),
    ("_operator", Rule.PURE, "eq ne lt le gt ge and_ or_ xor not_ lshift rshift"),
    ("_operator", Rule.IN_PLACE, "iadd isub imul itruediv ifloordiv imod ipow iand ior ixor"),
    ("math", Rule.PURE, "ceil floor trunc sqrt"),
    ("torch", Rule.PURE, "sym_max sym_min sym_not sym_int sym_float sym_sum"),
    ("torch.nn.attention", Rule.PURE, "_backend_from_string"),
)
_RULES = {f"{home}.{name}": rule for home, rule, names in _TABLE for name in names.split()}

#: These read their argument's storage outside the view that they are given, in any spelling.
READS_PAST_VIEW = frozenset(
    {"as_strided_copy", "_reshape_alias_copy", "as_strided_scatter", "slice_inverse_copy"}
)
#: These copy that whole storage, which shows only if their result is restrided.
COPIES_PAST_VIEW = frozenset({"slice_scatter", "select_scatter", "diagonal_scatter"})
_KEEPS_ELEMENTS = frozenset(
    {"alias", "detach", "lift", "lift_fresh", "view", "_unsafe_view", "view_as", "reshape", "t"}
    | {"reshape_as", "flatten", "unflatten", "ravel", "transpose", "permute", "movedim", "to"}
    | {"swapaxes", "squeeze", "unsqueeze", "expand", "expand_as", "contiguous", "dequantize"}
    | {"type_as", "dropout", "numpy_T", "mT", "mH", "matrix_H", "adjoint", "broadcast_to"}
    | {"moveaxis", "swapdims"}
)
#: These change what autograd records of later nodes. They count as changing a shape.
SETS_REQUIRES_GRAD = frozenset({"requires_grad_", "detach_"})
#: Inductor compiles these into functions of their seed. Run as they are, they draw.
DRAWS_UNLESS_COMPILED = frozenset({"inductor_random", "inductor_randint"})
#: These look only at the shape of their second tensor.
TAKES_SHAPES = frozenset({"view_as", "expand_as"})
#: Ranks must agree on the results of these. Each may hold any share of the factors' inner axis.
SCATTERS_A_PRODUCT = frozenset(
    {"fused_matmul_reduce_scatter", "fused_scaled_matmul_reduce_scatter"}
)

#: For what the table does not list, by namespace.
_DEFAULTS = {
    "aten": Rule.SCHEMA,
    "prims": Rule.SCHEMA,
    **dict.fromkeys(
        ("_c10d_functional", "c10d_functional", "c10d", "_dtensor", "symm_mem"), Rule.UNMODELLED
    ),
}


def override(target: str) -> Rule:
    """The rule for this overload, else for its operator, else for its namespace."""
    if target in _RULES:
        return _RULES[target]
    if target.startswith("hyper_parallel.") and target.endswith("._free_tensor_storage"):
        return Rule.FREE
    if not target.startswith("torch.ops."):
        return Rule.UNMODELLED if target.startswith("torch.distributed.") else Rule.OPAQUE
    parts = target.split(".")
    return _RULES.get(".".join(parts[:4])) or _DEFAULTS.get(parts[2], Rule.OPAQUE)


def calls(node: NodeRecord, operators: frozenset[str]) -> bool:
    """It calls one of these, as an operator, a function or a method."""
    return node.kind in ("call_function", "call_method") and _spells(node.target, operators)


def keeps_elements(node: NodeRecord) -> bool:
    """It returns each element of its first argument, in place or as a copy."""
    stock = node.kind == "call_method" or node.target.startswith(
        ("torch.ops.aten.", "torch.Tensor.")
    )
    return (stock or node.target.rpartition(".")[0] == "torch") and calls(node, _KEEPS_ELEMENTS)


@lru_cache(maxsize=4096)
def _spells(target: str, operators: frozenset[str]) -> bool:
    return not operators.isdisjoint(target.split("."))
