"""How two algorithms of the same steps differ: in `depid` and `deps`, `hasdep`, and protocol.

A step is known by its position, so one that moved is a changed task, and its finding says so.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from schedproof.proofs.blame.delta import Alterations, Delta
from schedproof.proofs.blame.order import QueueOrder
from schedproof.proofs.blame.search import with_blame
from schedproof.specs.blame import Alteration, DependencyChanged, HasdepChanged, ProtocolChanged
from schedproof.specs.msccl.algorithm import Algorithm, BlockStep, ThreadBlock
from schedproof.specs.msccl.loading import as_run
from schedproof.specs.report import Report

#: Lowering a step and following its chunks cost about as much as checking so many tasks.
_TASKS_PER_STEP = 16

_Check = Callable[[Algorithm, Algorithm | None], Report]


def with_step_blame(
    report: Report, algorithm: Algorithm, baseline: Algorithm, check: _Check
) -> Report:
    forms = len(algorithm.placements) * (1 + len(algorithm.cuts()))
    tasks = _TASKS_PER_STEP * forms * sum(len(block.steps) for block in algorithm.blocks)
    return with_blame(report, lambda: _StepDelta(algorithm, baseline, check), tasks)


class _StepDelta(Delta):
    order = QueueOrder({}, {})

    def __init__(self, algorithm: Algorithm, baseline: Algorithm, check: _Check) -> None:
        self._algorithm, self._baseline, self._check = algorithm, baseline, check

    def differences(self) -> list[Alteration]:
        was = self._baseline.protocol
        protocol = [ProtocolChanged(was)] if was != self._algorithm.protocol else []
        return [*self._of_steps(), *protocol]

    def _of_steps(self) -> Iterator[Alteration]:
        before = _steps(self._baseline)
        for name, step in _steps(self._algorithm).items():
            if step.dependency != before[name].dependency:
                yield DependencyChanged(name, before[name].dependency)
            if step.hasdep != before[name].hasdep:
                yield HasdepChanged(name, before[name].hasdep)

    def check_baseline(self) -> Report:
        return self._check(self._baseline, None)

    def check(self, undone: Alterations) -> Report:
        steps, protocol = _steps(self._algorithm), self._algorithm.protocol
        for each in undone:
            match each:
                case DependencyChanged(name, was):
                    steps[name] = replace(steps[name], dependency=was)
                case HasdepChanged(name, flag):
                    steps[name] = replace(steps[name], hasdep=flag)
                case ProtocolChanged():
                    protocol = each.was

        def reloaded(block: ThreadBlock) -> ThreadBlock:
            """Both attributes bear on how the runtime fuses and numbers the steps."""
            written = [steps[block.name_of(step)] for step in _written(block)]
            return replace(block, steps=as_run(written)[0], written=written)

        blocks = list(map(reloaded, self._algorithm.blocks))
        copy = replace(self._algorithm, blocks=blocks, protocol=protocol)
        return self._check(copy, self._baseline)


def _steps(algorithm: Algorithm) -> dict[str, BlockStep]:
    return {block.name_of(step): step for block in algorithm.blocks for step in _written(block)}


def _written(block: ThreadBlock) -> Sequence[BlockStep]:
    return block.written or block.steps
