"""What each type of task does to its tensors, from the kernels of Mirage at de8745d9.

The file lists tensors as inputs and outputs, but a kernel may write an input, add to an output, or
take only one request's part. The numbers have changed between versions, so an entry also says how
many tensors it expects.
"""

from typing import NamedTuple

from schedproof.specs.mirage.file import TaskRecord
from schedproof.specs.plan.columns import Mode


class Use(NamedTuple):
    mode: Mode
    #: It touches only the rows or pages that the run-time tables give to the task's request.
    by_request: bool = False


class TaskDeclaration(NamedTuple):
    name: str
    #: None stands for a tensor that is listed only to order the task.
    inputs: tuple[Use | None, ...]
    outputs: tuple[Use | None, ...]


TERMINATE, BEGIN_TASK_GRAPH = 0, 10
#: These wait for other GPUs, or signal them, inside their kernels.
BETWEEN_GPUS = {301: "nvshmem_allgather_strided_put", 302: "nvshmem_tile_allreduce"}

_READ, _WRITE, _ADD = Use(Mode.READ), Use(Mode.WRITE), Use(Mode.ACCUMULATE)
_OWN = Use(Mode.WRITE, by_request=True)


def _plain(name: str, inputs: int, outputs: int = 1) -> TaskDeclaration:
    return TaskDeclaration(name, (_READ,) * inputs, (_WRITE,) * outputs)


def _attention(name: str, write: Use) -> TaskDeclaration:
    """Inputs 1 and 2 are the KV cache, to which it appends."""
    return TaskDeclaration(name, (_READ, write, write, _READ, _READ, _READ, _READ), (write,))


DECLARED = {
    TERMINATE: _plain("terminate", 0, 0),
    BEGIN_TASK_GRAPH: _plain("begin_task_graph", 0, 0),
    101: _plain("embedding", 2),
    102: _plain("rms_norm_linear", 3),
    103: _attention("attention", _WRITE),
    105: _plain("silu_mul_linear_with_residual", 3),
    108: _plain("linear_with_residual", 3),
    110: _plain("argmax_partial", 1, 2),
    111: _plain("argmax_reduce", 2),
    116: _attention("paged_attention", _OWN),
    118: _plain("silu_mul", 1),
    119: _plain("rms_norm", 2),
    120: _plain("linear", 2),
    121: _plain("identity", 1),
    151: _plain("linear_with_residual_hopper", 3),
    152: _plain("linear_hopper", 2),
    153: _attention("paged_attention_hopper", _OWN),
    154: _plain("rms_norm_hopper", 2),
    155: _plain("linear_swapab_hopper", 2),
    156: _plain("linear_swapab_with_residual_hopper", 3),
    157: _plain("linear_cutlass_hopper", 2),
    158: _plain("linear_cutlass_with_residual_hopper", 3),
    159: _plain("silu_mul_hopper", 1),
    160: _plain("embedding_hopper", 2),
    163: TaskDeclaration("splitk_linear_swapab_hopper", (_READ, _READ), (_ADD,)),
    251: TaskDeclaration("splitk_linear_sm100", (_READ, _READ), (_ADD,)),
    252: _plain("linear_with_residual_sm100", 3),
    253: _plain("linear_sm100", 2),
    257: _attention("attn_sm100", _OWN),
    258: _plain("argmax_reduce_sm100", 2),
    259: _plain("argmax_partial_sm100", 1, 2),
    261: _plain("moe_mul_sum_add_sm100", 3),
    262: TaskDeclaration("tensor_init", (_WRITE, None), (None,)),
    281: _plain("elementwise_add_sm100", 2),
}
#: The other kernels that wait for no task once they have started. What they touch is not declared
#: here: most pick their part of a tensor by their metadata, or by a table that is made at run time.
SELF_CONTAINED = frozenset([107, 161, 162, 164, 248, 249, 254, 255, 260, 280]).union(
    range(112, 116), range(263, 279), range(282, 296)
)


def declared_type(task: TaskRecord) -> TaskDeclaration | None:
    known = DECLARED.get(task.task_type)
    sizes = len(task.inputs or ()), len(task.outputs or ())
    return known if known and sizes == (len(known.inputs), len(known.outputs)) else None


def type_name(number: int) -> str:
    if known := DECLARED.get(number):
        return known.name
    return BETWEEN_GPUS.get(number, f"type{number}")
