"""The parts of a fusion as nvFuser's programs inspect them.

nvFuser has methods where schedproof has attributes, as in `fusion.inputs()` and `tv.definition()`.
Both spellings work, because calling such an attribute gives its value.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from schedproof.core.fusion.domains import wrap
from schedproof.specs.fusion.tensors import FusionTensor, Operation


class TensorList(list[FusionTensor]):
    def __call__(self) -> list[FusionTensor]:
        return list(self)


@dataclass(frozen=True)
class FusionConstant:
    """A constant of `define_scalar`, already rounded to its dtype."""

    value: float
    dtype: str

    def is_tensor(self) -> bool:
        return False


@dataclass(eq=False)
class TensorOp(Operation):
    """An operation that knows its result."""

    result: FusionTensor = field(kw_only=True, repr=False)

    def __call__(self) -> TensorOp:
        return self

    def input(self, index: int) -> FusionTensor | float:
        """The operand at this position."""
        return self.operands[wrap(index, len(self.operands), f"{self.call}: input")]

    def output(self, index: int) -> FusionTensor:
        """The result. `index` is 0, since an operation has only one."""
        wrap(index, 1, f"{self.call}: output")
        return self.result


class BroadcastOp(TensorOp):
    """Adds axes of extent 1."""


class SqueezeOp(TensorOp):
    """Drops axes of extent 1."""


class ReshapeOp(TensorOp):
    """Merges and splits its result's root domain into its logical domain."""


_CLASSES = {"broadcast": BroadcastOp, "squeeze": SqueezeOp, "reshape": ReshapeOp}


def define(result: FusionTensor, operation: Operation) -> None:
    kind = _CLASSES.get(operation.call, TensorOp)
    parts = {each.name: getattr(operation, each.name) for each in fields(Operation)}
    result.definition = kind(**parts, result=result)
