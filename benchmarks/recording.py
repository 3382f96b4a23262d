"""The recorder, beside `FakeTensorMode` and beside a plain run. Times are CPU seconds."""

import json
import resource
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import recording_work as work
from benchmarks.table import Row, measure
from schedproof import record, verify


def run():
    yield from _large_job()
    for name in work.SMALL:
        yield _overhead(name)
    yield _growth()


def _large_job():
    recording, ranks = _recorded(work.large_step, work.WORLD_SIZE, hollow=True, ranks=(0, 1))
    seconds, megabytes = (max(rank[part] for rank in ranks) for part in (0, 1))
    fake = _unrecorded("fake_large_step()")
    what = "a 70B Llama under FSDP2 at world size 256, two ranks recorded"
    verdict = verify(recording).verdict
    yield Row(f"{what}: memory a rank", f"{megabytes:.0f} MB, {verdict}", "2 GB", megabytes < 2048)
    measured = f"{seconds:.1f} s, and {fake:.1f} s under FakeTensorMode: {seconds / fake:.2f}x"
    yield Row(f"{what}: time a rank", measured, "0.5x", seconds <= fake / 2)


def _overhead(name):
    _, ((seconds, _),) = _recorded(partial(work.small_step, name, "cuda"), 1)
    plain = _unrecorded(f"small_step({name!r}, 'cpu')")
    measured = f"{seconds * 1e3:.1f} ms, and {plain * 1e3:.1f} ms plain: {seconds / plain:.1f}x"
    return Row(f"a recorded step of {name}", measured, "3x", seconds <= 3 * plain)


def _growth():
    def cost(steps):
        start = time.process_time()
        recording, ranks = _recorded(partial(work.sharded_steps, steps), 2)
        verdict = verify(recording).verdict
        return time.process_time() - start + sum(seconds for seconds, _ in ranks), verdict

    cost(1)  # the prover's imports and compiled kernels
    (few, _), (many, verdict) = cost(20), cost(200)
    measured = f"{few:.1f} to {many:.1f} s: {many / few:.1f}x, {verdict}"
    what = "FSDP2 on two ranks, recorded and proved, from 20 steps to 200"
    return Row(what, measured, "12x", many <= 12 * few and verdict == "proved")


def _recorded(timed, world_size, **options):
    """The recording, and for each rank what `timed` returned and its peak memory in MB."""
    with TemporaryDirectory() as folder:
        recording = record(partial(_rank, timed, folder), world_size, allow_writes=True, **options)
        if failures := [trace.detail for trace in recording.ranks.values() if trace.detail]:
            raise RuntimeError(failures[0])
        return recording, [json.loads(file.read_text()) for file in Path(folder).iterdir()]


def _rank(timed, folder, rank):
    figures = timed(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    Path(folder, str(rank)).write_text(json.dumps(figures))


def _unrecorded(call):
    snippet = f"from benchmarks import recording_work as work; print(work.{call})"
    return float(measure(sys.executable, "-c", snippet, repeats=1).printed)
