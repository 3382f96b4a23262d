"""A call whose arguments have been evaluated."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from schedproof.specs.wrapper.issuer import Issuer
from schedproof.specs.wrapper.step import NotUnderstood, StepKind, WrapperStep
from schedproof.specs.wrapper.values import TensorValue, tensor_of, tensors_in

_NEEDED = object()


class Invocation(NamedTuple):
    issuer: Issuer
    step: WrapperStep
    #: A method's first argument is its object.
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def argument(self, position: int, name: str = "", default: object = _NEEDED) -> Any:
        found = self.args[position] if position < len(self.args) else self.kwargs.get(name, default)
        if found is _NEEDED:
            raise NotUnderstood(f"argument {position + 1} is missing")
        return found

    def tensor(self, position: int = 0) -> TensorValue:
        return tensor_of(self.argument(position))

    def tensors(self) -> list[TensorValue]:
        return tensors_in([self.args, list(self.kwargs.values())])

    def of_kind(self, kind: StepKind) -> WrapperStep:
        return self.step._replace(kind=kind)

    def new(self, dtype: str | None, device: str | None) -> TensorValue:
        return self.issuer.allocate(self.step, self.step.result, dtype, device)
