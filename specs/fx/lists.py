"""Python's `+` and `*` also join lists of tensors, whose memory the result then holds."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from schedproof.specs.fx.effects import Effects, Result
from schedproof.specs.fx.records import NodeRecord, Ref
from schedproof.specs.fx.schemas import only_in_torchscript, overloads_of

JOINS = ("_operator.add", "_operator.mul")
_ARITHMETIC = {f"_operator.{name}" for name in ("sub", "truediv", "matmul", "neg", "pow")}


class PossibleLists:
    """The results that have no traced value, and that nothing shows to be tensors."""

    def __init__(self, nodes: Sequence[NodeRecord]) -> None:
        self._nodes = nodes
        self._untyped: set[str] = {n.name for n in nodes if n.kind == "placeholder" and _is_bare(n)}

    def add(self, node: NodeRecord, effects: Effects) -> None:
        """Each node comes after its inputs."""
        if _is_bare(node) and (
            effects.opaque
            or effects.declared
            or node.bodies
            or (effects.result is Result.ITEM and not self._untyped.isdisjoint(node.inputs[:1]))
            or self.may_join(node)
        ):
            self._untyped.add(node.name)

    def may_join(self, node: NodeRecord) -> bool:
        if node.target not in JOINS or not _is_bare(node) or self._untyped.isdisjoint(node.inputs):
            return False
        if node.name in self._tensors:
            return False
        lists = [
            isinstance(each, Ref) and each.name in self._untyped and each.name not in self._tensors
            for each in node.args
        ]
        if node.target == "_operator.add":
            return all(lists)
        return any(lists) and all(isinstance(each, Ref | int) for each in node.args)

    @cached_property
    def _tensors(self) -> set[str]:
        return {name for node in self._nodes for name in _taken_as_tensors(node)}


def _is_bare(node: NodeRecord) -> bool:
    return node.meta is None and not node.is_tensor


def _taken_as_tensors(node: NodeRecord) -> Iterator[str]:
    """Arguments for which a list would make the call raise."""
    if node.kind == "call_method":
        no_list = not hasattr(list, node.target)
    elif node.kind == "call_module":
        no_list = node.layer is not None and not (node.layer.many or node.layer.aliases)
    else:
        no_list = node.target in _ARITHMETIC or _starts_with_a_tensor(node.target)
    if no_list and node.args and isinstance(node.args[0], Ref):
        yield node.args[0].name


@lru_cache(maxsize=4096)
def _starts_with_a_tensor(target: str) -> bool:
    home, _, name = target.rpartition(".")
    if home in ("torch", "torch.nn.functional", "torch._C._nn"):
        target = f"torch.ops.aten.{name}"
    schemas = [each._schema for each in overloads_of(target, ()) if not only_in_torchscript(each)]
    firsts = {str(schema.arguments[0].type) if schema.arguments else "" for schema in schemas}
    return firsts == {"Tensor"}
