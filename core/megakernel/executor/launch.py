"""One launch of a megakernel on the CPU, in an order chosen by a seed or by a finding."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

from torch import Tensor

from schedproof.core.megakernel.executor.arguments import Arguments
from schedproof.core.megakernel.executor.cores import Cores, Hold
from schedproof.core.megakernel.executor.mhc import MhcLaunch
from schedproof.core.megakernel.executor.moe import MoeLaunch
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import RuntimeConfigC
from schedproof.specs.megakernel.lowering import LoweredConfigs, lower
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import clipped


def execute(
    configs: RuntimeConfigC | Sequence[RuntimeConfigC],
    inputs: Mapping[str, Tensor],
    *,
    seed: int = 0,
    witness: Finding | None = None,
    reuse_buffers: bool = False,
) -> dict[str, Tensor]:
    """Runs all ranks' queues on `inputs`, and returns the kernel's results by name.

    What no task has written is NaN. `witness` is a finding that `verify` made of these configs.
    Raises `HangError` if the queues cannot finish, and `AccessError` if a task touches rows that
    it does not declare.
    """
    if not isinstance(seed, Integral):
        raise InputError(f"seed must be an integer, not {type(seed).__name__}")
    configs = list(configs) if isinstance(configs, Iterable) else [configs]
    lowered = lower(configs, reuse_buffers=reuse_buffers)
    for doubt in lowered.reading.doubts:
        raise InputError(f"cannot run these configs: {doubt.reason}")
    for stray in lowered.plan.strays:
        raise InputError(f"cannot run these configs: {stray} is queued, but is no task")
    hold = None if witness is None else _hold(witness, lowered)
    launch: MoeLaunch | MhcLaunch
    match lowered.reading.layout.name.split()[0]:
        case "MoE":
            launch = MoeLaunch(configs, Arguments(inputs), reuse_buffers=reuse_buffers)
        case "mHC":
            launch = MhcLaunch(configs, Arguments(inputs))
        case kernel:
            raise InputError(f"the executor has no task bodies for the {kernel} kernel")
    Cores(configs, lowered, launch.run, hold).run(int(seed))
    return launch.results()


def _hold(witness: Finding, lowered: LoweredConfigs) -> Hold | None:
    if not isinstance(witness, Finding):
        raise InputError(
            f"witness must be one of a report's findings, not {type(witness).__name__}"
        )
    if witness.claim not in ("race-free", "dependencies") or len(witness.tasks) != 2:
        return None  # any order shows a hang, a lost task or a shared core
    numbers = {name: number for number, name in enumerate(lowered.plan.ids)}
    for name in witness.tasks:
        if name not in numbers:
            raise InputError(f"the witness names {clipped(name)!r}, which is not a task here")
    pair = [numbers[name] for name in witness.tasks]
    if witness.claim == "race-free":
        # A race can go either way, and the serial order is the way that gives right numbers.
        pair.sort(key=lowered.serial().tolist().index)
    return Hold(*pair)
