"""How the check of a KV cache, and of other nested ranges, grows, beside the release 0.2.0."""

from functools import cache

from benchmarks.ranges import RANGES
from benchmarks.release import both
from benchmarks.table import Row

STEPS = (10_000, 100_000, 1_000_000)
MOST_GROWTH = 15

#: Prints the verdict, the CPU time of `verify`, and the peak of the bytes that it allocates. Two
#: checks come before the timed ones, so that they pay for no import and no compiler, and every size
#: runs compiled, so that the interpreter does not flatter the growth.
_CHECK = """
import sys, time, tracemalloc
from benchmarks import ranges
from schedproof import verify
from schedproof.proofs.checker import jit  # its name in the release

jit.COMPILE_ABOVE = 0
shape, steps, which, race = sys.argv[1:]
def planned(steps):
    return getattr(ranges, shape)(int(steps), which, race=race == "True")
verify(planned(2000), engine="graph")
plan = planned(steps)
tracemalloc.start()
verify(plan, engine="graph")
peak = tracemalloc.get_traced_memory()[1]
tracemalloc.stop()
times = []
while len(times) < 5 and sum(times) < 1:
    start = time.process_time()
    verdict = verify(plan, engine="graph").verdict
    times.append(time.process_time() - start)
print(verdict, min(times), peak / 2**20)
"""


def run():
    with both() as (old, new):
        rows = []
        for steps in STEPS[:2]:
            before, after = (_text(*checked(code, steps)) for code in (old, new))
            rows.append(Row(f"KV cache, {steps:,} steps", f"{after}; {old.name}: {before}"))
        found = checked(new, STEPS[1], race=True)
        what = f"KV cache, {STEPS[1]:,} steps, with a race"
        rows.append(Row(what, _text(*found), "refuted", found[0] == "refuted"))
        rows.append(growth("KV cache", new, *STEPS[:2]))
        rows.append(growth("KV cache", new, *STEPS[1:]))
        rows.append(growth("a queue for each access", new, *STEPS[:2], shape="as_transfers"))
        rows += [growth(name, new, *STEPS[:2], ranges=name) for name in list(RANGES)[1:]]
    return rows


def growth(what, code, few, many, **plan):
    (first, quick, little), (second, slow, much) = (checked(code, n, **plan) for n in (few, many))
    time, memory = slow / quick, much / little
    measured = f"{second}; time {time:.1f}x ({slow:.2f} s), memory {memory:.1f}x ({much:,.0f} MB)"
    met = first == second == "proved" and max(time, memory) <= MOST_GROWTH
    return Row(f"{what}: {few:,} to {many:,} steps", measured, f"proved, {MOST_GROWTH}x", met)


@cache
def checked(code, steps, shape="in_queues", ranges="growing prefixes", race=False):
    verdict, seconds, megabytes = code.python(_CHECK, shape, steps, ranges, race).printed.split()
    return verdict, float(seconds), float(megabytes)


def _text(verdict, seconds, megabytes):
    return f"{verdict} in {seconds:.2f} s, {megabytes:,.0f} MB"
