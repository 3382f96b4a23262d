import random
from collections import Counter

from schedproof.proofs.msccl.chunks import UNWRITTEN, Allowance, ChunkBuffer, ChunkRun, added
from schedproof.proofs.msccl.orders import Orders

SIZE, FAR = 12, 2**62


def chunkwise(runs):
    return [
        {(gpu, chunk + at): times for (gpu, chunk), times in run.terms.items()}
        for run in runs
        for at in range(run.length)
    ]


def test_runs_hold_what_a_list_with_one_sum_for_each_chunk_does():
    rng = random.Random(0)
    for _ in range(30):
        budget = Allowance(runs=10**6, terms=10**6)
        buffer, plain = ChunkBuffer(budget), [{(UNWRITTEN, FAR + at): 1} for at in range(SIZE)]
        for gpu in range(8):
            length = rng.randint(1, SIZE // 2)
            a, b, target = (rng.randint(0, SIZE - length) for _ in range(3))
            if gpu < 4:
                runs, sums = (
                    [ChunkRun(length, {(gpu, a): 1})],
                    [{(gpu, a + n): 1} for n in range(length)],
                )
            else:
                runs = added(
                    buffer.read(FAR + a, length), buffer.read(FAR + b, length), budget, Orders(4)
                )
                totals = (Counter(plain[a + n]) + Counter(plain[b + n]) for n in range(length))
                sums = [{term: min(times, 2) for term, times in each.items()} for each in totals]
            buffer.write(FAR + target, runs, "")
            plain[target : target + length] = sums
            assert chunkwise(buffer.read(FAR, SIZE)) == plain
