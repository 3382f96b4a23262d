"""Lowers a scheduled fusion to the loop IR: one guarded store for each tensor, and barriers."""

from dataclasses import replace

from schedproof.core.fusion.nests import Loop, Nest, Placed, arranged, nests_of
from schedproof.core.fusion.ring_options import ring_place
from schedproof.core.fusion.spans import Span, Spans, backward, descends, forward
from schedproof.core.fusion.storage import (
    Allocation,
    global_storage,
    merged_axes,
    shrunk_storage,
    vector_checks,
)
from schedproof.core.fusion.unswitch import unswitched
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import TRUE, ZERO, Expr, all_of, const, product, var
from schedproof.specs.fusion.loops import (
    Alloc,
    AllReduce,
    Barrier,
    Domain,
    ElementAt,
    For,
    LaunchCheck,
    LoopKernel,
    Statement,
    Store,
)
from schedproof.specs.fusion.operators import COMBINER, identity
from schedproof.specs.fusion.tensors import (
    BLOCK,
    GRID,
    MAX_BLOCK_THREADS,
    Axis,
    Fusion,
    FusionTensor,
    MemoryType,
    ParallelType,
    Ring,
)

_LOCAL, _SHARED, _GLOBAL = MemoryType.local, MemoryType.shared, MemoryType.global_


def lower(fusion: Fusion) -> LoopKernel:
    """Rings are only recorded: `with_rings` makes them."""
    if not fusion.outputs:
        raise FusionError("the fusion has no output")
    return _Lowering(fusion).kernel()


class _Lowering:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion, self.spans = fusion, Spans(fusion)
        self.nests = nests_of(fusion, self.spans)
        self.checks = list(self.spans.checks)
        self.dimensions = self._dimensions()
        self.storage = {tensor: self._storage(tensor) for tensor in fusion.tensors()}
        self.placed: list[Placed] = []
        #: For each tensor, the statement after which its values are there.
        self.done: dict[FusionTensor, Placed] = {}
        self.foreign_readers: dict[FusionTensor, list[Placed]] = {}

    def kernel(self) -> LoopKernel:
        fusion, computed = self.fusion, list(reversed(self.nests))
        for tensor in computed:
            self._compute(tensor)
        for tensor, readers in self.foreign_readers.items():
            outside = self.nests[tensor].loops[: self.nests[tensor].shared]
            if self.storage[tensor].buffer.memory is _SHARED and not all(x.bound for x in outside):
                self._place(tensor, [Barrier()], outside, readers)  # the next iteration reuses it
        rings = {t.name: (t.ring, self._ring_loop(t, t.ring)) for t in computed if t.ring}
        for tensor in fusion.inputs:
            for step in self.storage[tensor].layout.values():
                if step.op == "var" and "_stride" in step.args[0]:
                    self.checks.append(LaunchCheck(const(-1) < step, f"{step} is not negative"))
        checks = {check.condition: check for check in self.checks}
        inner = (self.storage[tensor] for tensor in computed if tensor not in fusion.outputs)
        return LoopKernel(
            inputs=tuple(
                self.storage[t].argument([a.extent for a in t.elements]) for t in fusion.inputs
            ),
            outputs=tuple(self.storage[tensor].argument() for tensor in fusion.outputs),
            workspaces=tuple(each.argument() for each in inner if each.buffer.memory is _GLOBAL),
            dimensions=self.dimensions,
            checks=tuple(check for check in checks.values() if check.condition is not TRUE),
            body=unswitched(arranged(self.placed), rings),
            rings=rings,
        )

    def _dimensions(self) -> dict[ParallelType, Expr]:
        loops = [loop for nest in self.nests.values() for loop in nest.loops]
        dimensions = {}
        for type in BLOCK + GRID:
            if extents := list(dict.fromkeys(x.span.extent for x in loops if x.type is type)):
                size = dimensions[type] = max(extents, key=lambda extent: extent.value or 0)
                self.checks += [
                    LaunchCheck(extent < size + 1, f"{extent} fits {type.name}, which is {size}")
                    for extent in extents
                    if extent is not size
                ]
        threads = product(size for type, size in dimensions.items() if type in BLOCK)
        sentence = f"a block has at most {MAX_BLOCK_THREADS} threads (it has {threads})"
        self.checks.append(LaunchCheck(threads < MAX_BLOCK_THREADS + 1, sentence))
        return dimensions

    def _storage(self, tensor: FusionTensor) -> Allocation:
        if tensor.memory_type is _GLOBAL or tensor in self.fusion.inputs + self.fusion.outputs:
            return global_storage(tensor, self.spans)
        if tensor.memory_type not in (_LOCAL, _SHARED):
            raise FusionError(f"{tensor.name}: {tensor.memory_type.name} memory is not supported")
        return shrunk_storage(
            tensor, self.nests[tensor], self.spans, tensor.memory_type, tensor.name
        )

    def _place(
        self,
        tensor: FusionTensor,
        statements: list[Statement],
        loops: list[Loop],
        after: list[Placed],
    ) -> Placed:
        self.placed.append(Placed(tensor.name, statements, loops, after))
        return self.placed[-1]

    def _compute(self, tensor: FusionTensor) -> None:
        operation, nest, storage = tensor.definition, self.nests[tensor], self.storage[tensor]
        assert operation is not None
        outside, reduces = nest.loops[: nest.shared], operation.name in COMBINER
        target = storage
        if reduces and storage.buffer.memory is not _LOCAL:
            target = shrunk_storage(tensor, nest, self.spans, _LOCAL, f"{tensor.name}_partial")
        buffers = dict.fromkeys(each.buffer for each in (storage, target))
        prologue: list[Statement] = [Alloc(each) for each in buffers if each.memory is not _GLOBAL]
        everywhere = ElementAt(target.buffer, var("lane"), ())
        if reduces:
            fill = Store(everywhere, "set", (identity(operation.name, tensor.dtype),))
            prologue.append(For("lane", target.buffer.size, (fill,)))

        self._check_vector(tensor, nest)
        sources = [
            self.storage[x] if isinstance(x, FusionTensor) else x for x in operation.operands
        ]
        store, known = self._store(target, operation.name, sources, nest.loops, tensor)
        needs = [
            self._ready(each, nest.loops, known) for each in tensor.producers if each in self.done
        ]
        needs.append(self._place(tensor, prologue, outside, []))
        last = self._place(tensor, [replace(store, accumulate=reduces)], nest.loops, needs)
        for producer in tensor.producers:
            if producer in self.foreign_readers:
                self.foreign_readers[producer].append(last)

        if reduces:
            over = tuple(nest.loops[k].type for k in sorted(nest.reduced) if nest.loops[k].bound)
            combine = For(
                "lane", target.buffer.size, (AllReduce(everywhere, operation.name, over),)
            )
            last = self._place(tensor, [combine] if over else [], outside, [last])
        if target is not storage:
            inside = enumerate(nest.loops[nest.shared :], nest.shared)
            kept = [replace(loop) for position, loop in inside if position not in nest.reduced]
            copy, _ = self._store(storage, "set", [target], outside + kept, tensor, tensor.elements)
            last = self._place(tensor, [copy], outside + kept, [last])
        self.done[tensor] = last

    def _store(
        self,
        target: Allocation,
        op: str,
        sources: list[Allocation | float],
        loops: list[Loop],
        tensor: FusionTensor,
        axes: list[Axis] | None = None,
    ) -> tuple[Store, dict[Span, Expr]]:
        """The store over `axes`, or else all of the tensor's, and the indices that it reads at."""
        roots = self.spans.of_all(self.spans.covered(tensor) if axes is None else axes)
        loose = [x.span for x in loops if x.bound and x.span.extent is not self.dimensions[x.type]]
        indexing = backward({loop.span: loop.index for loop in loops}, loose, roots)
        known, idle = indexing.known, self._idle(target, loops)
        if len(indexing.point) > len(roots) and target.buffer.memory is _GLOBAL and self.dimensions:
            raise FusionError(
                f"{target.buffer.name} is in global memory and inlined across a broadcast, so "
                "several threads could write one element; inline it less"
            )
        point = {span: var(f"p{k}") for k, span in enumerate(indexing.point)}
        witness = {loop.index.args[0]: forward(loop.span, point) for loop in loops}
        read_known, read_point = known, point
        if tensor.groups:
            read_known, read_point = (self.spans.before_reshape(tensor, x) for x in (known, point))
        domain = Domain(
            extents=tuple(span.extent for span in point),
            point=tuple(known[span] for span in point),
            witness=witness | dict.fromkeys((type.name for type in idle), ZERO),
            elements=(
                target.element(point),
                *(x.element(read_point) if isinstance(x, Allocation) else () for x in sources),
            ),
        )
        guard = all_of([*indexing.guards, *(var(type.name).equals(0) for type in idle)])
        reads = tuple(
            each.access(read_known) if isinstance(each, Allocation) else each for each in sources
        )
        return Store(target.access(known), op, reads, guard, domain=domain), read_known

    def _idle(self, target: Allocation, loops: list[Loop]) -> list[ParallelType]:
        """The dimensions along which threads would repeat each other's writes."""
        seen_by = {_LOCAL: (), _SHARED: BLOCK, _GLOBAL: BLOCK + GRID}[target.buffer.memory]
        used = {loop.type for loop in loops}
        return [type for type in self.dimensions if type in seen_by and type not in used]

    def _ready(self, producer: FusionTensor, loops: list[Loop], known: dict[Span, Expr]) -> Placed:
        """What a reader in `loops` has to follow: the producer, or a barrier after it."""
        done, nest, storage = self.done[producer], self.nests[producer], self.storage[producer]
        theirs = [loop for position, loop in enumerate(nest.loops) if position not in nest.reduced]
        across = [x.type for x in theirs if x.bound and forward(x.span, known) is not x.index]
        across += self._idle(storage, theirs)
        if not across:
            return done
        grid, memory = any(type in GRID for type in across), storage.buffer.memory
        if memory is _LOCAL or (grid and memory is _SHARED):
            place = "global" if grid else "shared or global"
            who = (
                "thread-local but another thread"
                if memory is _LOCAL
                else "shared but another block"
            )
            raise FusionError(f"{producer.name} is {who} reads it; put it in {place} memory")
        self.foreign_readers.setdefault(producer, [])
        common = [a for a, b in zip(done.loops, loops, strict=False) if a is b]
        return self._place(producer, [Barrier(grid)], common, [done])

    def _check_vector(self, tensor: FusionTensor, nest: Nest) -> None:
        for loop in nest.loops:
            if loop.type is not ParallelType.vectorize:
                continue
            if tensor.definition is None or tensor.definition.name not in ("set", "where"):
                raise FusionError(f"{tensor.name} is vectorized, but is no copy")
            if any(not each.bound for each in nest.loops[nest.loops.index(loop) + 1 :]):
                raise FusionError(f"the vectorized loop of {tensor.name} is not its innermost")
            own = self.spans.of_all(self.spans.covered(tensor))
            last = merged_axes(loop.span)[1][-1]
            if not descends(last, own) and not any(descends(span, [last]) for span in own):
                loop.type = ParallelType.unroll  # it is a broadcast along the vector
                continue
            for each in (tensor, *tensor.producers):
                is_input = each in self.fusion.inputs
                self.checks += vector_checks(loop.span, self.storage[each], is_input=is_input)

    def _ring_loop(self, tensor: FusionTensor, ring: Ring) -> str:
        """Inlining may have added loops since the ring was asked for, or changed their types."""
        nest = self.nests[tensor]
        place = ring_place(dict(enumerate(x.type for x in nest.loops[: nest.shared])), ring)
        if place is None:
            raise FusionError(f"{tensor.name} has no serial loop left of its compute-at position")
        return nest.loops[place].name
