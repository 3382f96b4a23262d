"""A megakernel as a graph of operators over tensors, and how its work splits into tasks."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.kernel import KernelLayout, Stage
from schedproof.specs.plan.columns import Ints


@dataclass
class Tensor:
    """A kernel argument, and how its producer cut it."""

    name: str
    slot: int
    split_dim: int | None = None
    split_num: int = 1


@dataclass(frozen=True)
class SplitSpec:
    #: The (input index, dim) pairs that must already be split for the operator to split.
    requires: tuple[tuple[int, int], ...] = ()
    output_dims: tuple[int, ...] = (0,)


class Wiring(NamedTuple):
    """The events of an operator's tasks. A plain integer holds for all of them."""

    waits: Ints | int
    triggers: Ints | int
    #: The threshold of each triggered event.
    threshold: Ints | int


class Barriers(NamedTuple):
    """The events of the handshakes between ranks, before and after a launch."""

    ready: int
    completion: int


#: Given the tasks' indices and the rank.
Filler = Callable[[Ints, int], Wiring]


@dataclass(eq=False)
class GraphOperator:
    stage: Stage
    inputs: list[Tensor]
    outputs: list[Tensor]
    split: SplitSpec
    filler: Filler
    #: Set by `propagate_splits`.
    task_num: int = 0


class Graph:
    """Operators for the stages of a layout. Edges fix the task ids; they make no events."""

    def __init__(self, layout: KernelLayout) -> None:
        self.layout = layout
        self.barriers: Barriers | None = None
        self.tensors: dict[int, Tensor] = {}
        self.operators: dict[str, GraphOperator] = {}
        self._successors: dict[str, list[str]] = {}

    def add(
        self, name: str, filler: Filler, *, split: SplitSpec, after: Iterable[str] = ()
    ) -> GraphOperator:
        stage = {stage.name: stage for stage in self.layout.stages}[name]
        inputs, outputs = (
            [self.tensors.setdefault(o.slot, Tensor(o.name, o.slot)) for o in operands]
            for operands in (stage.inputs, stage.outputs)
        )
        self.operators[name] = GraphOperator(stage, inputs, outputs, split, filler)
        self._successors[name] = []
        for earlier in after:
            self.add_edge(earlier, name)
        return self.operators[name]

    def add_edge(self, earlier: str, later: str) -> None:
        self._successors[earlier].append(later)

    def topological_order(self) -> list[GraphOperator]:
        """Kahn's order, with ties broken by the order of insertion."""
        waiting = dict.fromkeys(self.operators, 0)
        for successors in self._successors.values():
            for name in successors:
                waiting[name] += 1
        ready, order = deque(name for name, count in waiting.items() if not count), []
        while ready:
            order.append(self.operators[ready.popleft()])
            for name in self._successors[order[-1].stage.name]:
                waiting[name] -= 1
                if not waiting[name]:
                    ready.append(name)
        if len(order) < len(waiting):
            stuck = ", ".join(name for name, count in waiting.items() if count)
            raise InputError(f"the graph has a cycle: {stuck} cannot be ordered")
        return order

    def propagate_splits(self) -> None:
        """Gives each operator its task count. One whose input is not split as it needs is refused,
        since a single task would do only one tile's work."""
        for tensor in self.tensors.values():
            tensor.split_dim, tensor.split_num = None, 1
        for operator in self.topological_order():
            for index, dim in operator.split.requires:
                if operator.inputs[index].split_dim != dim:
                    raise InputError(
                        f"{operator.stage.name} needs {operator.inputs[index].name} split along "
                        f"dimension {dim}, and no operator before it splits it so"
                    )
            operator.task_num = operator.stage.count
            for tensor, dim in zip(operator.outputs, operator.split.output_dims, strict=False):
                tensor.split_dim, tensor.split_num = dim, operator.task_num
