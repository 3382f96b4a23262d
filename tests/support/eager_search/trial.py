"""Compares schedproof's verdict on a drawn program with what the program does."""

from collections import Counter
from functools import partial

from schedproof import InputError, record, verify
from schedproof.specs.recording.events import Guessed
from tests.support.eager_search.emulator import emulate
from tests.support.eager_search.expecting import run_expecting
from tests.support.eager_search.machine import Fault
from tests.support.eager_search.real import on_real_gloo
from tests.support.gloo_pool import RankRaised, RanksHung
from tests.support.limits import PATIENCE


class Disagreement(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Judge:
    def __init__(self, pool):
        self.pool = pool
        self.tally = Counter()
        self.recordings = 0

    def try_program(self, program):
        numbers, fault = emulated(program)
        if fault and not program.damage:
            raise Disagreement("unsound program", fault)
        self.recordings += 1
        report = _report(program, numbers)
        if report.verdict == "proved":
            if fault:
                raise Disagreement("false proof", fault)
            # Gloo lacks NCCL's order, on which a damaged program for CUDA may rightly rely.
            if not (program.cuda and program.damage):
                self._try_on_gloo(program, numbers)
        elif not program.damage:
            raise Disagreement("false alarm", report)
        state = "faulty" if fault else "damaged, with no fault seen" if program.damage else "sound"
        self.tally[f"{state}: {report.verdict}"] += 1
        return report

    def _try_on_gloo(self, program, numbers):
        late = len(program.source) % program.world_size
        try:
            real = on_real_gloo(self.pool, program, late)
        except (RankRaised, RanksHung) as error:
            raise Disagreement("false proof", f"on gloo, with rank {late} late, {error}") from None
        if real != numbers:
            raise Disagreement("wrong numbers", f"gloo gives {real}, and the recording {numbers}")
        self.tally["run on gloo"] += 1


def emulated(program):
    """The numbers that all schedules give, or else the fault."""
    try:
        return emulate(program), None
    except Fault as fault:
        return None, str(fault)


def _report(program, numbers):
    function = partial(run_expecting, program, numbers)
    recording = record(function, program.world_size, timeout=PATIENCE)
    events = (event for trace in recording.ranks.values() for event in trace.events)
    if numbers and any(isinstance(event, Guessed) for event in events):
        return _report(program, None)  # The recorder admits that its numbers are made up.
    try:
        return verify(recording, engine="graph")
    except InputError as error:
        raise Disagreement("a rank raised", error) from None
