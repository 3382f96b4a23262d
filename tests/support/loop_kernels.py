"""Small kernels in the loop IR, each with switches that break it. All take T0 and give T1."""

from schedproof.specs.fusion import loops
from schedproof.specs.fusion.expr import ONE, TRUE, ZERO, ceil_div, const, var
from schedproof.specs.fusion.loops import Alloc, AllReduce, Arrive, For, If, PhaseWait, Store
from schedproof.specs.fusion.tensors import MemoryType, ParallelType

N, THREAD, BLOCK, STEP = var("T0_size0"), var("block_x"), var("grid_x"), var("i")
IN, OUT = (loops.LoopBuffer(name, "float32", MemoryType.global_, N) for name in ("T0", "T1"))
TILE = loops.LoopBuffer("tile", "float32", MemoryType.shared, const(4))


def at(buffer, address):
    return loops.ElementAt(buffer, address, ())


def copy(target, source, guard=TRUE):
    return Store(target, "set", (source,), guard)


def kernel(*body, threads=4, blocks=ONE):
    dimensions = {ParallelType.block_x: const(threads), ParallelType.grid_x: blocks}
    source, result = (loops.Argument(buffer, (N,), (ONE,)) for buffer in (IN, OUT))
    return loops.LoopKernel((source,), (result,), (), dimensions, (), body)


def guarded_copy(limit=N):
    index = BLOCK * 4 + THREAD
    return kernel(copy(at(OUT, index), at(IN, index), index < limit), blocks=ceil_div(N, const(4)))


def reversed_tiles(*, filled=True, drained=True):
    """Reverses each four elements through shared memory."""
    index, barrier = STEP * 4 + THREAD, [loops.Barrier()]
    body = (
        Alloc(TILE),
        copy(at(TILE, THREAD), at(IN, index)),
        *barrier * filled,
        copy(at(OUT, index), at(TILE, const(3) - THREAD)),
        *barrier * drained,
    )
    return kernel(For("i", N // 4, body))


def totals(*over, who=TRUE):
    """Gives each element the sum over its group."""
    mine = at(loops.LoopBuffer("mine", "float32", MemoryType.local, ONE), ZERO)
    index = BLOCK * 4 + THREAD
    return kernel(
        Alloc(mine.buffer),
        copy(mine, at(IN, index)),
        If(who, (AllReduce(mine, "sum", over),)),
        copy(at(OUT, index), mine),
        blocks=N // 4,
    )


def ring(*, released=2, parity=STEP // 2 % 2, waits=True):
    """Thread 0 loads through two slots, and thread 1 copies out."""
    slot = STEP % 2
    load = loops.AsyncCopy((copy(at(TILE, slot), at(IN, STEP)),), Arrive("full", slot))
    use = (copy(at(OUT, STEP), at(TILE, slot)), Arrive("empty", slot))
    loader = For("i", N, (PhaseWait("empty", slot, STEP // 2 % 2), load))
    consumer = For("i", N, (*[PhaseWait("full", slot, parity)] * waits, *use))
    first = For("i", const(released), (Arrive("empty", STEP),))
    return kernel(
        Alloc(TILE),
        loops.InitBarriers("full", 2, ONE),
        loops.InitBarriers("empty", 2, ONE),
        loops.Barrier(),
        If(THREAD.equals(0), (loader,), (first, consumer)),
        threads=2,
    )


def vectors(source=THREAD * 4 + STEP, guard=TRUE):
    store = copy(at(OUT, THREAD * 4 + STEP), at(IN, source), guard)
    return kernel(For("i", const(4), (store,), ParallelType.vectorize), threads=2)
