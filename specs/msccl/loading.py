"""What the runtime's parser and kernel make of a block's steps, which is not always what they say.

The parser turns steps into transfers. A `nop` is none: its wait is kept for the next transfer, and
is lost if there is none. An `re` that continues the sum of the `re` before it is none either. It
joins that transfer, even across a `nop`, and so runs ahead of that `nop`'s wait. The kernel counts
waits and operands as it goes, and that count is what `deps` is compared with.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from schedproof.specs.msccl.algorithm import BlockStep, Remark

#: The parser counts a block's `re` steps, over all its sums, and ends a sum at this one alone.
_SUM_ENDS_AT = 16


@dataclass(slots=True)
class _Transfer:
    nops: list[BlockStep]
    #: One step, or the `re` steps of one sum.
    steps: list[BlockStep]


def as_run(written: list[BlockStep]) -> tuple[list[BlockStep], list[Remark]]:
    """The steps as the kernel runs them, numbered, and where that departs from the file."""
    transfers, unused = _transfers(written)
    steps: list[BlockStep] = []
    number = 0
    for transfer in transfers:
        steps += transfer.nops
        number += sum(nop.dependency is not None for nop in transfer.nops)
        last = transfer.steps[-1]
        for at, step in enumerate(transfer.steps):
            # The kernel counts further operands in its loop over the chunks.
            own = number + (at if last.count else 0)
            steps.append(replace(step, number=own, count=last.count, fused=step is not last))
        number = steps[-1].number + 1
    steps += [replace(nop, dependency=None) for nop in unused]
    return steps, list(_departures(transfers, unused))


def _transfers(written: list[BlockStep]) -> tuple[list[_Transfer], list[BlockStep]]:
    """The transfers, and the `nop` steps that none of them takes up."""
    transfers: list[_Transfer] = []
    nops: list[BlockStep] = []
    reductions = 0
    for step in written:
        if step.type == "nop":
            nops.append(step)
        elif transfers and reductions != _SUM_ENDS_AT and _continues(transfers[-1].steps[-1], step):
            transfers[-1].steps.append(step)
        else:
            transfers.append(_Transfer(nops, [step]))
            nops = []
        reductions += step.type == "re"
    return transfers, nops


def _continues(before: BlockStep, step: BlockStep) -> bool:
    return (
        before.type == step.type == "re"
        and before.destination == step.destination
        and len({each.source.buffer for each in (before, step) if each.source}) == 1
        and not before.publishes
        and step.dependency is None
    )


def _departures(transfers: list[_Transfer], unused: list[BlockStep]) -> Iterator[Remark]:
    for at, transfer in enumerate(transfers):
        first, last = transfer.steps[0], transfer.steps[-1]
        later = transfers[at + 1].nops if at + 1 < len(transfers) else unused
        passed = next((nop for nop in later if nop.dependency), None)
        fuses = f"the runtime fuses this re into one sum with the re at line {first.line}"
        for step in transfer.steps[1:]:
            if passed and passed.position < step.position:
                yield Remark(
                    step.line,
                    f"{fuses}, so it runs ahead of the wait of the nop at line {passed.line}; "
                    "a depid of its own would keep it apart",
                )
            if step.source == step.destination:
                yield Remark(step.line, f"{fuses}, so it reads what was there before that sum")
        if any(step.count != last.count for step in transfer.steps):
            yield Remark(last.line, f"{fuses}, and the whole sum takes its cnt={last.count}")
    for nop in unused:
        if nop.dependency:
            yield Remark(nop.line, "the runtime drops this nop's wait, as no step takes it up")
