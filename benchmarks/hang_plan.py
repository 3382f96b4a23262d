"""Lowers and proves hand-written traces like FSDP2's: for many ranks, and for many steps.

Times are CPU seconds.
"""

import time
import timeit

from msgspec.structs import replace

from benchmarks.table import Row
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.recording.check import check_recording
from schedproof.proofs.settings import Settings
from schedproof.specs.recording import events as e
from schedproof.specs.recording.hang_plan import hang_plan
from tests.support.traces import HOST, MAIN, all_reduce, recording_of

_OPERATORS_A_LAYER = 12


def training(layers, steps, *, callbacks=False):
    """With `callbacks`, each reduction is followed up on a new stream, as a DDP hook's is."""

    def program(s):
        gathering, scattering = s.stream(), s.stream()
        shards = [s.tensor() for _ in range(layers)]

        def gathered(shard):
            whole = s.tensor(gathering, at=10)
            own = replace(whole, start=s.rank % 64, length=1)
            s.run("copy_", gathering, 11, reads=[shard], writes=[own])
            gather = e.Operation("all_gather", (e.Contents("bfloat16", (64,)),), (own,), (whole,))
            s.call(gather, stream=gathering, at=12)
            s.wait_stream(MAIN, gathering)
            for line in range(_OPERATORS_A_LAYER):
                result = s.tensor(at=20 + line)
                s.run("mm", at=20 + line, reads=[whole], writes=[result])
                s.free(result)
            s.wait_stream(gathering, MAIN)
            s.free(whole)

        for _ in range(steps):
            for shard in shards:
                gathered(shard)
            for shard in reversed(shards):
                gathered(shard)
                s.wait_stream(scattering, MAIN)
                work = s.start(all_reduce(shard), stream=scattering, at=13)
                s.wait(work, stream := s.stream(14) if callbacks else scattering)
                s.write(shard, stream, 15)
                s.wait_stream(MAIN, stream)
            s.wait_stream(HOST, MAIN)
            s.events.append(e.Stepped())

    return program


def cpu_seconds(action):
    return min(
        timeit.repeat(action, "import gc; gc.enable()", time.process_time, repeat=3, number=1)
    )


def run():
    settings = Settings(engine="graph")
    return [many_ranks(settings), *many_steps(settings)]


def many_ranks(settings):
    recording = recording_of(training(66, 2), 256)
    plan = hang_plan(recording).lowered.plan
    assert check_plan(plan, settings=settings)
    lowering = cpu_seconds(lambda: hang_plan(recording))
    proving = cpu_seconds(lambda: check_plan(plan, settings=settings))
    events = sum(len(trace.events) for trace in recording.ranks.values())
    return Row(
        f"256 ranks: {events:,} events to a hang plan of {len(plan):,} tasks",
        f"lowered in {lowering:.2f} s, proved in {proving:.2f} s: {lowering / proving:.1f}x",
        "3x",
        lowering <= 3 * proving,
    )


def many_steps(settings):
    for callbacks, what in ((False, "two side streams"), (True, "a new stream for each reduction")):
        runs = [recording_of(training(16, steps, callbacks=callbacks)) for steps in (10, 100)]
        assert check_recording(runs[0], settings)
        few, many = (cpu_seconds(lambda r=r: check_recording(r, settings)) for r in runs)
        measured = f"{few:.2f} s and {many:.2f} s: {many / few:.1f}x"
        yield Row(f"all claims for 10 and 100 steps, {what}", measured, "12x", many <= 12 * few)
