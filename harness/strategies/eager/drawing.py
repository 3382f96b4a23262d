"""The strategy itself: which steps a program takes."""

from hypothesis import strategies as st

from schedproof.specs.errors import InputError
from schedproof.strategies.eager import damage
from schedproof.strategies.eager.ordering import Orderer
from schedproof.strategies.eager.program import HOST, MAIN, EagerProgram, source_of
from schedproof.strategies.eager.tensors import LENGTH, LiveTensors, run_of
from schedproof.strategies.eager.traffic import Traffic


def eager_programs(
    *,
    max_ranks: int = 4,
    max_steps: int = 12,
    cuda: bool | None = None,
    damaged: bool | None = None,
) -> st.SearchStrategy[EagerProgram]:
    """Programs for `record(program, program.world_size)`, with 2 to `max_ranks` ranks.

    They have collectives, messages, batches and futures on several groups, strided views, and
    branches on values. With `cuda` they also have NCCL, streams, events, pinned copies and frees.
    A sound one can neither hang nor race. A `damaged` one has one mistake, which may be harmless.
    None draws both forms.
    """
    if not 2 <= max_ranks <= 4:
        raise InputError(f"max_ranks must be 2, 3 or 4, not {max_ranks}")
    if max_steps < 1:
        raise InputError(f"max_steps must be at least 1, not {max_steps}")
    return _programs(max_ranks, max_steps, cuda, damaged)


@st.composite
def _programs(
    draw: st.DrawFn, max_ranks: int, max_steps: int, cuda: bool | None, damaged: bool | None
) -> EagerProgram:
    world_size = draw(st.integers(2, max_ranks))
    orderer = Orderer(draw, world_size, ["event0", "event1"])
    cuda = orderer.pick([False, True, True, True]) if cuda is None else cuda
    damaged = orderer.pick([False, True, True]) if damaged is None else damaged
    streams = [MAIN, "side", "other"][: orderer.pick([2, 3])] if cuda else []
    tensors = LiveTensors(orderer, streams)
    traffic = Traffic(tensors)
    _begin(tensors, traffic)

    launches = [traffic.collective, traffic.message, traffic.batch, traffic.future]
    launches += [traffic.collective, traffic.collective, traffic.agreed_branch, traffic.functional]
    steps = [tensors.scale, tensors.add, tensors.read, tensors.branch, traffic.wait, *launches]
    if cuda:
        steps += [tensors.copy, tensors.recycle, tensors.mark, tensors.copy, tensors.recycle]
        steps.append(traffic.staged)
    for _ in range(draw(st.integers(0, max_steps - 1))):
        orderer.pick(steps)()
    if not any(line.role == "launches" for line in orderer.lines):
        orderer.pick(launches)()  # A run without communication is never proved.
    _end(tensors)

    lines, mistake = damage.damaged(orderer, streams) if damaged else (orderer.lines, None)
    source = source_of(lines, world_size)
    return EagerProgram(source=source, world_size=world_size, cuda=cuda, damage=mistake)


def _begin(tensors: LiveTensors, traffic: Traffic) -> None:
    orderer, streams = tensors.orderer, tensors.streams
    if streams:
        orderer.say("torch.cuda.set_device(rank)")
        orderer.say(f"{MAIN} = torch.cuda.current_stream()")
        for stream in streams[1:]:
            orderer.say(f"{stream} = torch.cuda.Stream()")
        for event in orderer.events:
            orderer.say(f"{event} = torch.cuda.Event()")
    for index in range(orderer.pick([1, 2, 3])):
        traffic.new_group(nccl=bool(streams) and (not index or orderer.pick([True, False])))
    orderer.say("seen = []")
    tensors.allocate(HOST)
    tensors.allocate(HOST, pinned=bool(streams))
    for _ in range(orderer.pick([2, 3]) if streams else 0):
        tensors.allocate(orderer.pick(streams))


def _end(tensors: LiveTensors) -> None:
    """Every tensor is read, so that a race shows in the numbers."""
    orderer = tensors.orderer
    for name, owner in tensors.owners.items():
        actor = HOST if owner == HOST else orderer.pick(tensors.streams)
        tensors.show(run_of(name, 0, LENGTH), actor)
    for work in orderer.unawaited():
        orderer.wait(work, MAIN)
    if tensors.streams:
        orderer.say("torch.cuda.synchronize()")
    orderer.say("return seen")
