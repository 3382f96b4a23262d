"""What RCCL refuses to load, and what it loads although its tables cannot hold it."""

from collections import Counter
from collections.abc import Iterator

from schedproof.specs.msccl.algorithm import Algorithm, Remark, ThreadBlock

_BLOCKS = 64
_STEPS = 64
_COUNT = 71
_CHANNELS = 128
_PEERS_ON_A_CHANNEL = 32
_GPUS = 1024
#: For one rank: the `algo`, every `gpu`, and its own blocks and steps.
_ELEMENTS = 4095
#: Offsets are kept in 16 bits with a sign.
_OFFSET = 2**15 - 1

#: A rule that is broken, and where.
_Breach = tuple[str, Remark]


def rejections(algorithm: Algorithm) -> list[Remark]:
    """The first breach of each rule."""
    first: dict[str, Remark] = {}
    for rule, remark in _breaches(algorithm):
        first.setdefault(rule, remark)
    return sorted([*algorithm.rejections, *first.values()])


def overflows(algorithm: Algorithm) -> Iterator[Remark]:
    """Where RCCL checks no limit, and so would run something else than the file says."""
    blocks = {(block.gpu, block.id): block for block in algorithm.blocks}
    # A rank that refuses the file runs nothing of it. Without that breach, these would come up.
    if any(rule in ("s", "cnt") for block in algorithm.blocks for rule, _ in _in_steps(block)):
        return
    ends_late = {
        key
        for key, block in blocks.items()
        if any(step.publishes and step.number == _STEPS - 1 for step in block.steps)
    }
    for block in algorithm.blocks:
        if sum(step.type != "nop" or bool(step.dependency) for step in block.steps) > _STEPS:
            yield Remark(block.line, f"{block.name} has more than RCCL's {_STEPS} steps")
        for step in block.steps:
            if any(place and place.offset > _OFFSET for place in (step.source, step.destination)):
                yield Remark(step.line, f"an offset above {_OFFSET:,} wraps round in RCCL")
            # A large call repeats the steps, and step -1 of one round is step 63 of the one before.
            other, number = step.dependency or (0, 0)
            if number < 0 and (block.gpu, other) in ends_late:
                yield Remark(step.line, 'in a large call, deps="-1" may wait for nothing')


def _breaches(algorithm: Algorithm) -> Iterator[_Breach]:
    if algorithm.gpus > _GPUS:
        yield "gpus", Remark(algorithm.line, f"RCCL has room for only {_GPUS:,} <gpu>s")
    if (algorithm.channels or 0) > _CHANNELS:
        yield "nchannels", Remark(algorithm.line, f"RCCL has at most {_CHANNELS} channels")
    by_gpu: dict[int, list[ThreadBlock]] = {gpu: [] for gpu in range(algorithm.gpus)}
    for block in algorithm.blocks:
        by_gpu[block.gpu].append(block)
        yield from _in_steps(block)
    for gpu, blocks in by_gpu.items():
        if not blocks:
            text = f"gpu {gpu} has no <tb>, and RCCL cannot launch a kernel without one"
            yield "no tb", Remark(algorithm.line, text)
        elif 1 + algorithm.gpus + sum(1 + len(block.steps) for block in blocks) > _ELEMENTS:
            text = f"gpu {gpu} needs more than the {_ELEMENTS:,} elements that RCCL reads for a gpu"
            yield "elements", Remark(blocks[0].line, text)
        yield from _in_blocks(blocks)


def _in_blocks(blocks: list[ThreadBlock]) -> Iterator[_Breach]:
    peers: Counter[tuple[str, int]] = Counter()
    for expected, block in enumerate(blocks):
        if block.id != expected:
            text = f"gpu {block.gpu} has no tb {expected}; RCCL needs ids from 0 up, with no gap"
            yield "gap", Remark(block.line, text)
        if expected >= _BLOCKS:
            yield "tbs", Remark(block.line, f"RCCL takes at most {_BLOCKS} tbs on a gpu")
        if block.channel >= _CHANNELS:
            yield "chan", Remark(block.line, f"RCCL takes only a chan below {_CHANNELS}")
        for verb, end in (("send", block.outgoing), ("receive", block.incoming)):
            peers[verb, block.channel] += end is not None
            if peers[verb, block.channel] > _PEERS_ON_A_CHANNEL:
                text = f"RCCL lets at most {_PEERS_ON_A_CHANNEL} tbs of a gpu {verb} on one chan"
                yield "peers", Remark(block.line, text)


def _in_steps(block: ThreadBlock) -> Iterator[_Breach]:
    waiting = None
    for step in block.steps:
        if (step.label or 0) >= _STEPS:
            yield "s", Remark(step.line, f"s is {step.label}, and RCCL takes at most {_STEPS - 1}")
        if step.type == "nop":
            waiting = step if step.dependency else waiting
            continue
        if step.count > _COUNT:
            yield "cnt", Remark(step.line, f"cnt is {step.count}, and RCCL takes at most {_COUNT}")
        if step.hasdep > 1:
            yield "hasdep", Remark(step.line, f"hasdep is {step.hasdep}, and RCCL takes 0 or 1")
        if waiting and not step.dependency:
            text = (
                f"RCCL needs a depid on the step that takes up the wait of the nop at line "
                f"{waiting.line}; move that nop's depid and deps here"
            )
            yield "nop", Remark(step.line, text)
        waiting = None
