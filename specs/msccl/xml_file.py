"""Reads the XML files of MSCCL and RCCL. The caller names the file in errors."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from schedproof.specs.io.errors import error_at
from schedproof.specs.io.files import as_text, read_bytes
from schedproof.specs.msccl.algorithm import (
    ACTIONS,
    BUFFERS,
    SLOT_BYTES,
    Algorithm,
    BlockStep,
    Chunk,
    Connection,
    Remark,
    ThreadBlock,
)
from schedproof.specs.msccl.elements import Element, check_well_formed, parse, root_name
from schedproof.specs.msccl.loading import as_run
from schedproof.specs.msccl.spelling import spelling_of
from schedproof.specs.text.prose import counted


def looks_like_algorithm(path: Path, head: bytes, max_bytes: int) -> bool:
    """Whether the root is `algo`. Raises for a file named .xml that is too broken to tell."""
    named = path.name.lower().removesuffix(".gz").endswith(".xml")
    if not named and not head.lstrip().startswith(b"<"):
        return False
    root = root_name(head)
    if root == "algo" or (root and not named):
        return root == "algo"
    text = _text(read_bytes(path, max_bytes=max_bytes))
    # A file that breaks off inside its first tag has no root yet.
    if root_name(text) == "algo" or re.match(rb"\s*<algo\s", head, re.IGNORECASE):
        return True
    if named:
        check_well_formed(text)
    return False


def read_algorithm(path: Path, max_bytes: int) -> Algorithm:
    content = read_bytes(path, max_bytes=max_bytes)
    root = parse(_text(content), ("algo", "gpu", "tb", "step"))
    gpus = root.integer("ngpus", least=1)
    in_place = root.integer("inplace") > 0
    out_of_place = root.integer("outofplace", default=int(not in_place)) > 0
    if not in_place and not out_of_place:
        root.fail("inplace and outofplace are both 0, so no call would use this algorithm")
    departures: list[Remark] = []
    spelling = spelling_of(content)
    outside: list[Remark] = []
    algorithm = Algorithm(
        path=str(path),
        collective=re.sub(r"[\s_-]", "", root.attributes.get("coll", "")).lower(),
        protocol=root.choice("proto", SLOT_BYTES),
        gpus=gpus,
        chunks=root.integer("nchunksperloop", least=1),
        channels=root.integer("nchannels") if root.has("nchannels") else None,
        placements=tuple(
            value for value, is_set in ((True, in_place), (False, out_of_place)) if is_set
        ),
        min_bytes=root.integer("minBytes", default=0),
        max_bytes=root.integer("maxBytes", default=0),
        blocks=[
            block
            for id, gpu in _by_id(root).items()
            for block in _blocks(gpu, id, gpus, departures, outside)
        ],
        line=root.line,
        departures=departures,
        rejections=[*spelling.rejections, *outside[:1]],
        misreadings=spelling.misreadings,
    )
    if len(root.children) != gpus:
        root.fail(f"ngpus is {gpus}, but the file has {counted(len(root.children), '<gpu>')}")
    if not any(algorithm.steps()):
        root.fail("the algorithm has no <step>")
    return algorithm


def _text(content: bytes) -> bytes:
    # All that matters is ASCII, so a comment in a legacy encoding does no harm.
    return as_text(content, errors="replace").encode()


def _by_id(parent: Element) -> dict[int, Element]:
    children: dict[int, Element] = {}
    for child in parent.children:
        id = child.integer("id")
        if (first := children.setdefault(id, child)) is not child:
            child.fail(f"{child.name} {id} is already defined at line {first.line}")
    return dict(sorted(children.items()))


def _blocks(
    element: Element, gpu: int, gpus: int, departures: list[Remark], outside: list[Remark]
) -> list[ThreadBlock]:
    """Adds to `departures`, and to `outside` the offsets that RCCL refuses."""
    if gpu >= gpus:
        element.fail(f"there is no gpu {gpu}, since ngpus is {gpus}")
    sizes = {buffer: element.integer(f"{buffer}_chunks") for buffer in BUFFERS}
    blocks = []
    ends: dict[Connection, int] = {}
    for id, tb in _by_id(element).items():
        channel = tb.integer("chan")
        connections: dict[str, Connection] = {}
        for end in ("send", "recv"):
            peer = tb.integer(end, least=-1)
            if peer == gpu or peer >= gpus:
                tb.fail(f"{end} is {peer}, and must be -1 or another gpu below ngpus ({gpus})")
            if peer >= 0:
                sender, receiver = (gpu, peer) if end == "send" else (peer, gpu)
                connections[end] = Connection(sender, receiver, channel)
                if (other := ends.setdefault(connections[end], id)) != id:
                    tb.fail(
                        f"tb {other} and tb {id} of gpu {gpu} both have {end}={peer} on chan "
                        f"{channel}; a connection has one tb at each end"
                    )
        outgoing, incoming = connections.get("send"), connections.get("recv")
        block = ThreadBlock(
            gpu=gpu,
            id=id,
            channel=channel,
            outgoing=outgoing,
            incoming=incoming,
            steps=[],
            line=tb.line,
        )
        written = [_step(child, block, position) for position, child in enumerate(tb.children)]
        for step in written:
            _check_range(step, gpu, sizes, "cnt")
            outside += _offsets_outside(step, sizes)
        steps, remarks = as_run(written)
        for step in steps:
            _check_range(step, gpu, sizes, "the cnt of the last re that is fused with it")
        departures += remarks
        blocks.append(replace(block, steps=steps, written=written))
    return blocks


def _check_range(step: BlockStep, gpu: int, sizes: dict[str, int], count: str) -> None:
    for side, place in (("src", step.source), ("dst", step.destination)):
        if place and (stop := place.offset + step.count) > sizes[place.buffer]:
            raise error_at(
                step.line,
                f"{side}off and {count} give the chunks {place.buffer}[{place.offset}:{stop}], "
                f"but gpu {gpu} has {place.buffer}_chunks={sizes[place.buffer]}",
            )


def _offsets_outside(step: BlockStep, sizes: dict[str, int]) -> Iterator[Remark]:
    """With a count of 0 a range may start at its buffer's end. RCCL checks all but an `rrc`."""
    for buffer, offset in filter(None, (step.source, step.destination)):
        if offset == sizes[buffer] and step.type != "rrc":
            text = f"RCCL needs an offset below {buffer}_chunks={offset}, even with cnt=0"
            yield Remark(step.line, text)


def _step(element: Element, block: ThreadBlock, position: int) -> BlockStep:
    type = element.choice("type", ACTIONS)
    action = ACTIONS[type]
    if action.sends and not block.outgoing:
        element.fail(f"a step of type {type} sends, but its tb has send=-1")
    if action.receives and not block.incoming:
        element.fail(f"a step of type {type} receives, but its tb has recv=-1")
    count = 0 if type == "nop" else element.integer("cnt")

    def place(side: str) -> Chunk:
        return Chunk(element.choice(f"{side}buf", BUFFERS), element.integer(f"{side}off"))

    other = element.integer("depid", least=-1)
    return BlockStep(
        type=type,
        source=place("src") if action.reads else None,
        destination=place("dst") if action.writes else None,
        count=count,
        dependency=(other, element.integer("deps", least=-1)) if other >= 0 else None,
        hasdep=element.integer("hasdep"),
        position=position,
        label=element.integer("s") if element.has("s") else None,
        line=element.line,
    )
