"""The calls that are there to raise. No output depends on them, and yet they are not dead code."""

from collections.abc import Callable, Sequence
from typing import Any

from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.overrides import calls
from schedproof.specs.fx.records import Constant, NodeRecord
from schedproof.specs.fx.schemas import overloads_of
from schedproof.specs.values.moves import require
from schedproof.specs.values.operators import name_of, thawed
from schedproof.specs.values.program import View
from schedproof.specs.values.tape import Tape

_ASSERTIONS = frozenset(
    {"_assert", "_assert_async", "_assert_scalar", "_assert_tensor_metadata", "_check"}
    | {"_linalg_check_errors", "sym_constrain_range", "sym_constrain_range_for_size"}
    | {"_functional_assert_async", "_functional_assert_scalar", "_functional_sym_constrain_range"}
    | {"_functional_sym_constrain_range_for_size"}
)


def asserts(node: NodeRecord, effects: Effects) -> bool:
    """A declared operator that returns and writes nothing can be called for no other reason."""
    if effects.declared and not effects.writes:
        overloads = overloads_of(node.target, tuple(node.kwargs))
        if overloads and not any(each._schema.returns for each in overloads):
            return True
    return calls(node, _ASSERTIONS) or any(
        asserts(inner, effects_of(inner)) for body in (*node.bodies, node.body) for inner in body
    )


def _has_metadata(
    tape: Tape,
    a: View,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    dtype: Constant | None = None,
    *,
    device: Constant | None = None,
    layout: Constant | None = None,
) -> None:
    require(size is None or tuple(size) == a.shape)
    require(stride is None or tuple(stride) == a.strides)
    require(dtype is None or name_of(thawed(dtype)) == a.dtype)
    require(device is None or thawed(device).type == a.device)
    require(layout in (None, Constant("torch.strided")))


def _is_true(tape: Tape, condition: object, assert_msg: str) -> None:
    require(condition is True)


#: Meanings, as those of moves are. An assertion that is seen to hold does nothing.
HOLDING: dict[str, Callable[..., Any]] = {
    "_assert_tensor_metadata": _has_metadata,
    "_assert_scalar": _is_true,
}
