import pickle

import numpy as np
import pytest

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, ZERO
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import run, seeded_inputs
from schedproof.specs.fusion.loops import For
from schedproof.specs.fusion.printer import code
from schedproof.specs.fusion.tensors import ParallelType
from tests.support import loop_kernels as k


def outcome(kernel, size, seed=0, offset=0):
    data = np.arange(size, dtype="float32")
    try:
        return run(kernel, {"T0_size0": size, "T0_offset": offset}, [data], seed=seed)[0].tolist()
    except KernelFault as fault:
        return fault


@pytest.mark.parametrize("size", [0, 1, 7, 4099])
def test_a_guarded_copy_is_right(size):
    assert outcome(k.guarded_copy(), size) == list(range(size))


def test_a_loose_guard_names_its_thread():
    fault = outcome(k.guarded_copy(k.N + 1), 7)
    assert (fault.kind, fault.buffer, fault.thread["grid_x"]) == ("out_of_range", "T0", 1)
    assert str(fault) == "T0[7] is outside its 7 elements, at block_x=3, grid_x=1"
    assert str(pickle.loads(pickle.dumps(fault))) == str(fault)


def test_a_tight_guard_leaves_an_element_unwritten():
    assert str(outcome(k.guarded_copy(k.N - 1), 7)) == "no thread writes T1[6]"


@pytest.mark.parametrize("seed", range(5))
def test_each_missing_barrier_shows(seed):
    right = [index ^ 3 for index in range(32)]
    assert outcome(k.reversed_tiles(), 32, seed) == right
    assert outcome(k.reversed_tiles(filled=False), 32, seed) != right
    assert outcome(k.reversed_tiles(drained=False), 32, seed) != right


def test_an_undefined_value_is_a_fault_at_the_output():
    fault = outcome(k.reversed_tiles(filled=False), 4)
    assert (fault.kind, fault.variables) == ("undefined", {"i": 0})


def test_a_seed_fixes_the_interleaving():
    racy = k.reversed_tiles(drained=False)
    assert outcome(racy, 64, 1) == outcome(racy, 64, 1) != outcome(racy, 64, 2)


def test_the_default_inputs_do_not_depend_on_the_seed():
    kernel, sizes = k.guarded_copy(), {"T0_size0": 9}
    (data,) = seeded_inputs(kernel, sizes)
    assert len(set(data)) == 9
    assert (run(kernel, sizes, seed=5)[0] == data).all()


def test_a_broken_ring_goes_wrong():
    right = list(range(13))
    assert all(outcome(k.ring(), 13, seed) == right for seed in range(20))
    assert outcome(k.ring(released=0), 13).kind == "deadlock"
    assert outcome(k.ring(parity=ZERO), 13) != right
    assert outcome(k.ring(waits=False), 13) != right


def test_a_reduction_needs_every_thread():
    assert outcome(k.totals(ParallelType.block_x, who=k.THREAD < 3), 4).kind == "deadlock"


def test_vectors_are_whole_contiguous_and_aligned():
    assert outcome(k.vectors(), 8) == list(range(8))
    assert "not aligned" in str(outcome(k.vectors(), 8, offset=1))
    assert "not contiguous" in str(outcome(k.vectors(k.STEP * 2 + k.THREAD), 8))
    assert "partly guarded off" in str(outcome(k.vectors(guard=k.STEP < 3), 8))


def test_loops_nest_deeper_than_pythons_limit():
    body = k.guarded_copy().body
    for depth in range(40):
        body = (For(f"i{depth}", ONE, body),)
    assert outcome(k.kernel(*body), 3) == [0, 1, 2]


def test_a_huge_launch_is_refused():
    with pytest.raises(FusionError, match="at most 1,048,576 threads"):
        run(k.guarded_copy(), {"T0_size0": 10**12})


def test_a_kernel_prints_as_code():
    assert code(k.reversed_tiles(drained=False)).splitlines() == [
        "# input T0: float32[T0_size0]",
        "# output T1: float32[T0_size0]",
        "# launch: grid_x < 1, block_x < 4",
        "def kernel(T0, T1):",
        "    for i in range(T0_size0 // 4):",
        "        tile = shared(float32, 4)",
        "        tile[block_x] = T0[i * 4 + block_x]",
        "        barrier()",
        "        T1[i * 4 + block_x] = tile[3 - block_x]",
    ]
    assert "wait(full[i % 2], parity=i // 2 % 2)" in code(k.ring())
    assert "all_reduce(mine[0], sum, over=[grid_x])" in code(k.totals(ParallelType.grid_x))
