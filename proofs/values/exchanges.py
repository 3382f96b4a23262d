"""What a collective gives, from what its members put in.

With one rank, `payloads` is that rank's alone, and every member is taken to put in the same terms.
Its own place in the group is then not known, and `member` is None.
"""

from collections.abc import Sequence

from schedproof.proofs.values.boxes import Box, box, run
from schedproof.proofs.values.contents import Content
from schedproof.proofs.values.terms import GatherTerm, ReduceTerm, ShardTerm, TermTable
from schedproof.specs.values.program import Exchange

#: Every size of an element divides this, so a member's part of a gather starts at an element.
_ALIGNMENT = 16


def shared_result(table: TermTable, step: Exchange, payloads: Sequence[Content]) -> Content:
    """What all members share: the payloads in a row, their reduction, or the root's."""
    if step.kind in ("all_reduce", "reduce_scatter"):
        return _reduced(table, step, payloads)
    size = payloads[0].size
    if step.kind == "broadcast":
        payload = payloads[step.root if payloads[1:] else 0]
        return table.of([_from(table, step, b, step.root, 0) for b in payload.boxes], size)
    assert step.size is not None
    common = set(payloads[0].boxes).intersection(*(each.boxes for each in set(payloads)))
    boxes = []
    for start, axes, source, offset in common:
        gathered, pitch = _gathered(table, step.group, source)
        boxes.append(box(start, [(step.size, size, pitch), *axes], gathered, offset))
    for member, payload in enumerate(payloads if len(common) < len(payloads[0].boxes) else ()):
        own = [each for each in payload.boxes if each not in common]
        boxes += [_from(table, step, each, member, member * size) for each in own]
    return table.of(boxes, size * step.size)


def own_result(table: TermTable, step: Exchange, shared: Content, member: int | None) -> Content:
    if step.kind not in ("reduce_scatter", "all_to_all"):
        return shared
    assert step.size is not None
    size = step.target.nbytes
    if step.kind == "reduce_scatter":
        pointer, stride = run(size), size
    else:
        stride = size // step.size
        pointer = box(0, [(step.size, stride, size), (stride, 1, 1)], 0, 0)
    if member is not None or step.size == 1:
        return table.of(shared.through(pointer._replace(offset=(member or 0) * stride)), size)
    # A row for each place that this rank may have. The gaps keep the rows' axis from merging.
    rows = shared.through(box(0, [(step.size, 2 * size, stride), *pointer.axes], 0, 0))
    boxes = []
    for low, high, cluster in _columns(rows, 2 * size):
        if not all(each.axes and each.axes[0][:2] == (step.size, 2 * size) for each in cluster):
            cluster = _in_rows(table, cluster, step.size, 2 * size, low, high)
        for start, ((_, _, between), *axes), source, offset in cluster:
            if between:
                source = table.source(ShardTerm(step.group, source, between), table.spans[source])
            boxes.append(Box(start, tuple(axes), source, offset))
    return table.of(boxes, size)


def _gathered(table: TermTable, group: str, source: int) -> tuple[int, int]:
    pitch = (table.spans[source] // _ALIGNMENT + 2) * _ALIGNMENT
    return table.source(GatherTerm(group, source, pitch), pitch << 64), pitch


def _from(table: TermTable, step: Exchange, each: Box, member: int, shift: int) -> Box:
    gathered, pitch = _gathered(table, step.group, each.source)
    return Box(each.start + shift, each.axes, gathered, each.offset + member * pitch)


def _reduced(table: TermTable, step: Exchange, payloads: Sequence[Content]) -> Content:
    if len(set(payloads)) == 1:
        payloads = payloads[:1]
    payloads = [table.in_elements(each, step.source.itemsize) for each in payloads]
    if len({tuple(each[:2] for each in payload.boxes) for payload in payloads}) > 1:
        payloads = list(map(table.sealed, payloads))
    boxes = []
    for places in zip(*(payload.boxes for payload in payloads), strict=True):
        first = places[0]
        parts = tuple((each.source, each.offset - first.offset) for each in places)
        parts = parts[:1] if len(set(parts)) == 1 else parts
        term = ReduceTerm(step.group, step.reduction, step.source.dtype, parts)
        boxes.append(first._replace(source=table.source(term, table.spans[first.source])))
    return table.of(boxes, payloads[0].size)


def _columns(boxes: Sequence[Box], pitch: int) -> list[tuple[int, int, list[Box]]]:
    """The ranges of columns that no box crosses, each with its boxes."""
    clusters: list[tuple[int, int, list[Box]]] = []
    for each in sorted(boxes, key=lambda each: each.start % pitch):
        low = each.start % pitch
        high = low + sum((n - 1) * (step % pitch) for n, step, _ in each.axes) + 1
        if clusters and low < clusters[-1][1]:
            first, last, members = clusters[-1]
            members.append(each)
            clusters[-1] = (first, max(last, high), members)
        else:
            clusters.append((low, high, [each]))
    return clusters


def _in_rows(
    table: TermTable, boxes: Sequence[Box], rows: int, pitch: int, low: int, high: int
) -> list[Box]:
    """The same columns, in boxes that each span all the rows.

    If the rows do not repeat the first, as those of a padded tensor do not, they become one source.
    """
    width = high - low
    packed = [
        box(
            start // pitch * width + start % pitch - low,
            [(n, step // pitch * width + step % pitch, stride) for n, step, stride in axes],
            source,
            offset,
        )
        for start, axes, source, offset in boxes
    ]
    content = table.of(packed, rows * width)
    firsts = content.through(run(width))
    strides = [content.through(run(1, 0, b.start + width))[0].offset - b.offset for b in firsts]

    def repeated(step: int, shift: int) -> list[Box]:
        return [
            box(start + shift, [(rows, step, stride), *axes], source, offset)
            for (start, axes, source, offset), stride in zip(firsts, strides, strict=True)
        ]

    if min(strides) >= 0 and table.normal(
        table.of(repeated(width, 0), content.size)
    ) is table.normal(content):
        return repeated(pitch, low)
    sealed = table.sealed(content).boxes[0].source
    return [box(low, [(rows, pitch, width), (width, 1, 1)], sealed, 0)]
