"""What each type of task does to its tensors, from the kernels of Mirage at de8745d9.

The file lists tensors as inputs and outputs, but a kernel may write an input, add to an output, or
take only one request's part. The numbers have changed between versions, so an entry also says how
many tensors it expects.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from schedproof.specs.mirage.file import TaskRecord
from schedproof.specs.plan.columns import Mode


class Shape(Enum):
    """What a kernel takes a tensor's shape to be. All but `OWN` have the output's rows."""

    OWN = auto()
    WHOLE_ROWS = auto()
    AS_OUTPUT = auto()
    TWICE_AS_WIDE = auto()


class Use(NamedTuple):
    mode: Mode
    shape: Shape = Shape.OWN
    #: The bytes of the element type that the kernel is compiled for, whatever the file says.
    element: int = 2
    #: Its rows are those of the whole batch, counted from its pointer, whatever its view has.
    every_row: bool = False
    #: It touches only the rows or pages that the run-time tables give to the task's request.
    by_request: bool = False


@dataclass(frozen=True)
class TaskDeclaration:
    name: str
    #: None stands for a tensor that is listed only to order the task.
    inputs: tuple[Use | None, ...]
    outputs: tuple[Use | None, ...]

    @cached_property
    def uses(self) -> tuple[Use | None, ...]:
        return self.inputs + self.outputs

    @cached_property
    def writes(self) -> list[int]:
        """Indices into a task's tensors."""
        return [at for at, use in enumerate(self.uses) if use and use.mode is not Mode.READ]

    @cached_property
    def target(self) -> int | None:
        """The index of the tensor that the task is there to write."""
        return next((at for at in self.writes if at >= len(self.inputs)), 0 if self.uses else None)


TERMINATE, BEGIN_TASK_GRAPH = 0, 10
#: These wait for other GPUs, or signal them, inside their kernels.
BETWEEN_GPUS = {301: "nvshmem_allgather_strided_put", 302: "nvshmem_tile_allreduce"}

_READ, _WRITE, _ADD = Use(Mode.READ), Use(Mode.WRITE), Use(Mode.ACCUMULATE)
_OWN = Use(Mode.WRITE, every_row=True, by_request=True)
_ROWS, _ALIKE = Use(Mode.READ, Shape.WHOLE_ROWS), Use(Mode.READ, Shape.AS_OUTPUT)
_READ_BATCH, _WRITE_BATCH = Use(Mode.READ, every_row=True), Use(Mode.WRITE, every_row=True)

# The inputs and the outputs of each family of kernels.
_EMBEDDING = (Use(Mode.READ, element=8), _READ), (_WRITE,)
_LINEAR = (_ROWS, _READ), (_WRITE,)
_WITH_RESIDUAL = (_ROWS, _READ, _ALIKE), (_WRITE,)
_SPLIT_K = (_READ, _READ), (_ADD,)
_RMS_NORM = (_ALIKE, _READ), (Use(Mode.WRITE, Shape.WHOLE_ROWS),)
_SILU_MUL = (Use(Mode.READ, Shape.TWICE_AS_WIDE, every_row=True),), (_WRITE_BATCH,)
_ARGMAX_PARTIAL = (_READ_BATCH,), (_WRITE_BATCH, _WRITE_BATCH._replace(element=8))
_PARTS = Use(Mode.READ, Shape.WHOLE_ROWS, every_row=True)
_ARGMAX_REDUCE = (
    (_PARTS, _PARTS._replace(element=8)),
    (_PARTS._replace(mode=Mode.WRITE, element=8),),
)
# Inputs 1 and 2 are the KV cache, to which attention appends.
_ATTENTION = (_READ, _WRITE, _WRITE, _READ, _READ, _READ, _READ), (_WRITE,)
_PAGED_ATTENTION = (_READ_BATCH, _OWN, _OWN, _READ, _READ, _READ, _READ), (_OWN,)

DECLARED = {
    TERMINATE: TaskDeclaration("terminate", (), ()),
    BEGIN_TASK_GRAPH: TaskDeclaration("begin_task_graph", (), ()),
    101: TaskDeclaration("embedding", *_EMBEDDING),
    102: TaskDeclaration("rms_norm_linear", (_ROWS, _READ, _READ), (_WRITE,)),
    103: TaskDeclaration("attention", *_ATTENTION),
    105: TaskDeclaration("silu_mul_linear_with_residual", *_WITH_RESIDUAL),
    108: TaskDeclaration("linear_with_residual", *_WITH_RESIDUAL),
    110: TaskDeclaration("argmax_partial", *_ARGMAX_PARTIAL),
    111: TaskDeclaration("argmax_reduce", *_ARGMAX_REDUCE),
    116: TaskDeclaration("paged_attention", *_PAGED_ATTENTION),
    118: TaskDeclaration("silu_mul", *_SILU_MUL),
    119: TaskDeclaration("rms_norm", *_RMS_NORM),
    120: TaskDeclaration("linear", *_LINEAR),
    121: TaskDeclaration("identity", (_ALIKE._replace(every_row=True),), (_WRITE_BATCH,)),
    151: TaskDeclaration("linear_with_residual_hopper", *_WITH_RESIDUAL),
    152: TaskDeclaration("linear_hopper", *_LINEAR),
    153: TaskDeclaration("paged_attention_hopper", *_PAGED_ATTENTION),
    154: TaskDeclaration("rms_norm_hopper", *_RMS_NORM),
    155: TaskDeclaration("linear_swapab_hopper", *_LINEAR),
    156: TaskDeclaration("linear_swapab_with_residual_hopper", *_WITH_RESIDUAL),
    157: TaskDeclaration("linear_cutlass_hopper", *_LINEAR),
    158: TaskDeclaration("linear_cutlass_with_residual_hopper", *_WITH_RESIDUAL),
    159: TaskDeclaration("silu_mul_hopper", *_SILU_MUL),
    160: TaskDeclaration("embedding_hopper", *_EMBEDDING),
    163: TaskDeclaration("splitk_linear_swapab_hopper", *_SPLIT_K),
    251: TaskDeclaration("splitk_linear_sm100", *_SPLIT_K),
    252: TaskDeclaration("linear_with_residual_sm100", *_WITH_RESIDUAL),
    253: TaskDeclaration("linear_sm100", *_LINEAR),
    257: TaskDeclaration("attn_sm100", *_PAGED_ATTENTION),
    258: TaskDeclaration("argmax_reduce_sm100", *_ARGMAX_REDUCE),
    259: TaskDeclaration("argmax_partial_sm100", *_ARGMAX_PARTIAL),
    261: TaskDeclaration(
        "moe_mul_sum_add_sm100", (_READ, Use(Mode.READ, element=4), _ALIKE), (_WRITE,)
    ),
    262: TaskDeclaration("tensor_init", (_WRITE, None), (None,)),
    281: TaskDeclaration("elementwise_add_sm100", (_ALIKE, _ALIKE), (_WRITE,)),
}
#: The other kernels that wait for no task once they have started. What they touch is not declared
#: here: most pick their part of a tensor by their metadata, or by a table that is made at run time.
SELF_CONTAINED = {
    107: "reduce",
    112: "find_ngram_partial",
    113: "find_ngram_global",
    114: "target_verify_greedy",
    115: "single_batch_extend_attention",
    161: "moe_w13_linear_sm90",
    162: "moe_w2_linear_sm90",
    164: "paged_attention_split_kv_hopper",
    248: "moe_w13_fp8_sm100",
    249: "moe_w2_fp8_sm100",
    254: "moe_w13_linear_sm100",
    255: "moe_w2_linear_sm100",
    260: "moe_topk_softmax_sm100",
    263: "paged_attention_split_kv_sm100",
    264: "paged_attention_split_kv_merge_sm100",
    265: "sampling_sm100",
    266: "mla_decode_sm100",
    267: "mla_reduce_sm100",
    268: "mla_prefill_sm100",
    269: "mla_mtp_decode_sm100",
    270: "mla_mtp_reduce_sm100",
    271: "mtp_verify_strict",
    272: "mtp_accept_commit",
    273: "mtp_token_scatter",
    274: "mtp_prepare_verify",
    275: "quantize_fp8_sm100",
    276: "linear_fp8_sm100",
    277: "linear_fp8_with_residual_sm100",
    278: "mla_kv_gather_sm100",
    280: "moe_topk_sigmoid_sm100",
    282: "softmax_gather_sm100",
    283: "mtp_verify_probabilistic",
    284: "prob_scatter_sm100",
    285: "mtp_float_scatter",
    286: "prob_extract_sm100",
    287: "mla_mtp_decode_tp2_sm100",
    288: "mla_mtp_decode_tp2_reduce_sm100",
    289: "mla_mtp_decode_tp4_sm100",
    290: "mla_mtp_decode_tp4_reduce_sm100",
    291: "mla_mtp_decode_tp8_sm100",
    292: "mla_mtp_decode_tp8_reduce_sm100",
    293: "mla_kv_gather_split_sm100",
    294: "mtp_build_embed_input",
    295: "mla_prefill_tp8_sm100",
}


def declared_type(task: TaskRecord) -> TaskDeclaration | None:
    known = DECLARED.get(task.task_type)
    sizes = len(task.inputs or ()), len(task.outputs or ())
    return known if known and sizes == (len(known.inputs), len(known.outputs)) else None


def type_name(number: int) -> str:
    if known := DECLARED.get(number):
        return known.name
    return SELF_CONTAINED.get(number) or BETWEEN_GPUS.get(number, f"type{number}")
