"""Whether the gpus of an allreduce add in one order, against their bits in float32."""

import random
from collections import Counter
from functools import reduce

import numpy as np
import pytest

from schedproof.proofs.msccl.orders import Orders
from tests.support.msccl import algo, check, from_xml, outputs_in_float32, ring, step, tb, xml
from tests.support.shared import public_file


def one_shot(sums, *, chunks=1):
    """Each gpu gets every input in its scratch. `sums(gpu, chunk)` lists pairs (from, into)."""
    gpus = range(4)

    def blocks(gpu):
        peers = [peer for peer in gpus if peer != gpu]
        steps = [step("nop", dep=(at + 1, 1)) for at in range(len(peers) - 1)]
        steps.append(step("cpy", "i0", f"s{gpu * chunks}", cnt=chunks, dep=(len(peers), 1)))
        for chunk in range(chunks):
            for pair in sums(gpu, chunk):
                steps.append(step("re", *(f"s{each * chunks + chunk}" for each in pair)))
            steps.append(step("cpy", f"s{pair[1] * chunks + chunk}", f"o{chunk}"))
        swaps = [
            tb(
                step("s", cnt=chunks),
                step("r", f"s{p * chunks}", cnt=chunks, hasdep=1),
                send=p,
                recv=p,
            )
            for p in peers
        ]
        return [tb(*steps), *swaps]

    return algo("allreduce", chunks, list(map(blocks, gpus)))


def checked(folder, algorithm):
    report = check(folder, xml(algorithm).replace('s_chunks="', 's_chunks="1'))
    assert report.verdict == "proved", report
    return report


def results(algorithm):
    """How many different outputs the gpus have."""
    outputs = outputs_in_float32(algorithm, algorithm["inplace"])
    assert outputs[0].dtype == np.float32
    return len({output.tobytes() for output in outputs})


IN_TURN = [(1, 0), (2, 0), (3, 0)]


def test_the_warning_names_a_chunk_and_two_orders(tmp_path):
    def sums(gpu, chunk):
        return [(1, 0), (2, 3), (3, 0)] if (gpu, chunk) == (2, 1) else IN_TURN

    (warning,) = checked(tmp_path, one_shot(sums, chunks=2)).warnings
    assert (warning.code, warning.message) == (
        "ranks-differ",
        "gpu0 adds up output chunk 1 as ((gpu0 + gpu1) + gpu2) + gpu3, and gpu2 as "
        "(gpu0 + gpu1) + (gpu2 + gpu3), so their floating-point results may differ",
    )
    assert list(warning.where) == ["gpu0.tb0.step10", "gpu2.tb0.step10"]


def test_a_chunk_is_found_inside_a_run_that_gpu_0_added_at_once(tmp_path):
    algorithm = one_shot(
        lambda gpu, chunk: IN_TURN[:: -1 if (gpu, chunk) == (1, 2) else 1], chunks=3
    )
    sums = [step("re", f"s{3 * peer}", "s0", cnt=3) for peer in (1, 2, 3)]
    algorithm["gpus"][0][0]["steps"][3:] = [*sums, step("cpy", "s0", "o0", cnt=3)]
    (warning,) = checked(tmp_path, algorithm).warnings
    assert warning.message.startswith("gpu0 adds up output chunk 2 as")


def test_a_warning_comes_just_when_the_bits_differ(tmp_path):
    rng, seen = random.Random(0), Counter()

    def tree():
        left = rng.sample(range(4), 4)
        return [(left.pop(), rng.choice(left)) for _ in range(3)]

    def commuted(pairs):
        """The same tree, with some sums kept in the other operand's place."""
        place, made = list(range(4)), []
        for source, target in pairs:
            made.append(tuple(rng.sample([place[source], place[target]], 2)))
            place[target] = made[-1][1]
        return made

    for _ in range(40):
        common = tree()
        trees = [tree() if rng.random() < 0.2 else commuted(common) for _ in range(4)]
        algorithm = one_shot(lambda gpu, chunk, trees=trees: trees[gpu])
        warned = [warning.code for warning in checked(tmp_path, algorithm).warnings]
        assert warned == ["ranks-differ"] * (results(algorithm) > 1)
        seen[bool(warned)] += 1
    assert min(seen[True], seen[False]) >= 10


def test_chunks_may_have_different_orders_if_all_gpus_share_them(tmp_path):
    algorithm = ring("allreduce", 4)
    assert (checked(tmp_path, algorithm).warnings, results(algorithm)) == ([], 1)


@pytest.mark.parametrize(
    ("name", "different"),
    [
        ("withdrawn/allreduce-1step-4n-ll-1pass", 3),
        ("msccl/ar_tree_12_LL", 1),
        ("msccl/ar_hier_12_Simple", 1),
    ],
)
def test_public_allreduces_are_warned_of_if_their_bits_differ(tmp_path, name, different):
    path = public_file(f"{name}.xml")
    report = check(tmp_path, path.read_bytes())
    assert (report.verdict, results(from_xml(path))) == ("proved", different)
    assert [warning.code for warning in report.warnings] == ["ranks-differ"] * (different > 1)


def test_of_a_long_order_the_end_is_shown():
    orders = Orders(5000)
    text = orders.written(reduce(orders.added, range(5000)))
    assert (text[:3], text[-20:], len(text) < 320) == ("...", "+ gpu4998) + gpu4999", True)
