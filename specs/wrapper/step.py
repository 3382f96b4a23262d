"""One call in a wrapper, which is the origin of the instructions that are made from it."""

from typing import Literal, NamedTuple

#: An `extern` is one of `extern_kernels`, such as a matmul. A `kernel` is generated code.
StepKind = Literal["launch", "wait", "extern", "kernel", "operator"]


class WrapperStep(NamedTuple):
    #: As the wrapper calls it, without `torch.ops.`: "extern_kernels.mm", "aten.sort.stable".
    operator: str
    file: str
    line: int
    kind: StepKind = "operator"
    #: The variable that gets its result, by assignment or as `out=`. Empty if there is none.
    result: str = ""
    #: The variables of its other tensors. A view is known by the variable that it is made from.
    buffers: tuple[str, ...] = ()
    #: The nodes of the user's graph that the comment above it names.
    source_nodes: str = ""

    @property
    def label(self) -> str:
        """Such as "mm@62"."""
        namespace, _, rest = self.operator.partition(".")
        return f"{rest.partition('.')[0] or namespace}@{self.line}"

    def computation(self) -> str:
        return self.operator

    def source_line(self) -> str:
        return f"{self.file}:{self.line}"


class NotUnderstood(Exception):
    """What a statement does is not known. The text follows "file:line: "."""
