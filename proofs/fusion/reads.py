"""A read finds the element that it wants.

For each read, some run of the buffer's one store came first, in the same iteration of the loops
that they share and in the same copy of the buffer, and put that element at that address. No other
run in that iteration puts anything else there. Other threads' timing is left to `races.py`.

A reduction's cell is filled with the identity, then gets every point of its element and no other,
then is combined across threads exactly once. That no point comes twice is the claim `once`.
"""

from collections.abc import Iterator, Sequence

from schedproof.proofs.fusion.accesses import (
    box,
    coordinates,
    domain_of,
    is_fill,
    used_coordinates,
    witness_at,
)
from schedproof.proofs.fusion.decide import Requirement
from schedproof.proofs.fusion.sites import (
    OWNERS,
    KernelSites,
    NotModelled,
    Site,
    at,
    equal,
    row_major,
    unchanged,
    within,
)
from schedproof.proofs.smt.symbolic import as_int, variables
from schedproof.specs.fusion.expr import ONE, ZERO, Expr, all_of, const, evaluate, substitute, var
from schedproof.specs.fusion.loops import AllReduce, ElementAt, Store
from schedproof.specs.fusion.operators import COMBINER, identity
from schedproof.specs.fusion.tensors import MemoryType


def reads(program: KernelSites) -> Iterator[Requirement]:
    kernel, position = program.kernel, program.sites.index
    inputs = {each.buffer for each in kernel.inputs}
    for buffer in dict.fromkeys(site.target.buffer for site in program.accesses):
        writers = program.writers(buffer)
        plain = len(writers) == 1 and isinstance(writers[0].statement, Store)
        plain = plain and not (writers[0].store.accumulate or is_fill(writers[0]))
        if buffer in inputs or not (plain or buffer.memory is MemoryType.local):
            raise NotModelled(f"{buffer.name} is an input that is written, or has several stores")
    for reader in program.stores:
        for access in reader.sources:
            if (buffer := access.buffer) in inputs:
                continue
            writers = program.writers(buffer)
            if not writers or position(writers[0]) >= position(reader):
                sentence = f"{buffer.name} is written before {reader.name} reads it"
                yield Requirement("wrong-element", sentence, reader.runs, const(False))
            elif position(writers[-1]) >= position(reader):
                raise NotModelled(f"{buffer.name} is written again after {reader.name} reads it")
            elif any(w.live.get(buffer, 0) is not reader.live.get(buffer, 1) for w in writers):
                raise NotModelled(f"{buffer.name} is not in one allocation from write to read")
            elif len(writers) > 1 or writers[0].store.accumulate:
                yield from _reduction(writers, reader, access)
            else:
                (writer,) = writers
                same = [*OWNERS[buffer.memory], *writer.shared_loops(reader)]
                yield _found(writer, reader, access, same)
                if (
                    buffer.memory is not MemoryType.global_
                ):  # whose layout has a requirement of its own
                    yield _kept(writer, same, writer.target.element)


def _found(writer: Site, reader: Site, access: ElementAt, same: list[str]) -> Requirement:
    domain, other, target = domain_of(writer), writer.another(same), writer.target
    if len(target.element) != len(access.element):
        raise NotModelled(f"{reader.name} reads {writer.name} with another rank")
    wrote = at((target.address, *target.element), other)
    goal = all_of([writer.runs_at(other), equal(wrote, (access.address, *access.element))])
    named = dict(zip(domain.elements[0], access.element, strict=False))
    # A coordinate along which the writer is only recomputed follows from the variables in common.
    rest = at(domain.point, dict.fromkeys(other, ZERO))
    by_element = witness_at(
        writer, [named.get(p, x) for p, x in zip(box(domain), rest, strict=True)]
    )
    guesses = [_matched(writer, reader, access.address), by_element, digits(writer, access.address)]
    if access.buffer.memory is MemoryType.global_:
        guesses = [by_element]
    witnesses = tuple({f"{name}'": each.get(name, ZERO) for name in other} for each in guesses)
    sentence = f"{reader.name} finds the element of {writer.name} that it reads"
    return Requirement("wrong-element", sentence, reader.runs, goal, witnesses)


def _kept(writer: Site, same: list[str], what: Sequence[Expr]) -> Requirement:
    """Within one copy of the buffer, the address settles `what`."""
    other, address = writer.another(same), writer.target.address
    back = digits(writer, address)
    return Requirement(
        "wrong-element",
        f"nothing in {writer.name} is overwritten before it is read",
        (*writer.runs, *at(writer.runs, other), unchanged([address], other)),
        unchanged(what, other),
        shortcut=Requirement(
            "", "", writer.runs, unchanged(what, {n: back.get(n, ZERO) for n in other})
        ),
    )


def digits(writer: Site, address: Expr) -> dict[str, Expr]:
    """A guess at the writer's variables from `address` alone, if its own is a sum of strides."""
    if address is writer.target.address and _is_row_major(writer):
        return {name: var(name) for name in _in_order(writer, address)}
    found, zeros = {}, dict.fromkeys(writer.extents, ZERO)
    for name in writer.target.address.variables & writer.extents.keys():
        stride = substitute(writer.target.address, {**zeros, name: ONE})
        if _is_product_of(stride, set(writer.extents.values())):
            found[name] = address // stride % writer.extents[name]
    return found


def _in_order(site: Site, expr: Expr) -> list[str]:
    if expr.op in ("var", "const"):
        return [name for name in expr.variables if name in site.extents]
    return list(dict.fromkeys(name for arg in expr.args for name in _in_order(site, arg)))


def _is_row_major(site: Site) -> bool:
    """Whether its address has its variables as digits, and so settles each of them."""
    names = _in_order(site, site.target.address)
    gap = row_major(map(var, names), [site.extents[name] for name in names]) - site.target.address
    symbols = {name: variables(name)[0] for name in gap.variables}
    return not as_int(evaluate(gap, symbols)).terms


def _is_product_of(expr: Expr, extents: set[Expr]) -> bool:
    """Such a product is positive, so it is safe to divide by."""
    if expr.op == "*" and all(_is_product_of(each, extents) for each in expr.args):
        return True
    return expr in extents or (expr.value or 0) > 0


def _matched(writer: Site, reader: Site, address: Expr) -> dict[str, Expr]:
    """A guess at the writer's variables: the parts of `address` that stand where they do."""
    found: dict[str, Expr] = {}

    def match(pattern: Expr, expr: Expr) -> None:
        if pattern.op == "var":
            found[pattern.args[0]] = expr
        elif pattern.op == expr.op and pattern.op in ("+", "*"):
            for pair in zip(pattern.args, expr.args, strict=True):
                match(*pair)

    def bare(site: Site, expr: Expr) -> Expr:
        return substitute(expr, {n: ZERO for n, extent in site.extents.items() if extent is ONE})

    match(bare(writer, writer.target.address), bare(reader, address))
    return found


def _reduction(writers: list[Site], reader: Site, access: ElementAt) -> Iterator[Requirement]:
    name = access.buffer.name
    if len(writers) == 1:
        sentence = f"{name} is set to the identity before it accumulates"
        yield Requirement("wrong-element", sentence, writers[0].runs, const(False))
        return
    fill, adder, over = _stages(writers, reader)
    owners = [*OWNERS[MemoryType.local], *adder.shared_loops(reader)]
    for site in (fill, *writers[2:]):
        other, address = site.another(owners), site.target.address
        goal = all_of([site.runs_at(other), substitute(address, other).equals(access.address)])
        guesses = (_matched(site, reader, access.address), digits(site, access.address))
        witnesses = tuple({f"{n}'": each.get(n, ZERO) for n in other} for each in guesses)
        what = "starts from the identity" if site is fill else "is combined across threads"
        sentence = f"the part of {name} that {reader.name} reads {what}"
        yield Requirement("wrong-element", sentence, reader.runs, goal, witnesses)
        if site is not fill:
            yield _kept(site, owners, [var(each) for each in other])

    domain, target = domain_of(adder), adder.target
    if len(target.element) != len(access.element):
        raise NotModelled(f"{reader.name} reads {name} with another rank")
    same = [each for each in owners if each not in over]
    other = adder.another(same)
    # A cell is one address in one group of threads. These coordinates only repeat the reduction.
    used = used_coordinates(domain)
    spare = {p: x for p, x in zip(box(domain), domain.point, strict=True) if p not in used}
    yield _kept(adder, same, [*target.element, *spare.values()])

    # The reader's cell is for its element, if anything at all goes into it.
    matched = _matched(adder, reader, access.address)
    cell = {n: matched.get(n, digits(adder, access.address).get(n, ZERO)) for n in other}
    theirs = at(target.element, other)
    same_cell = substitute(target.address, other).equals(access.address)
    sentence = f"the part of {name} that {reader.name} reads holds no other element"
    given = (*reader.runs, *at(adder.runs, other), same_cell)
    shortcut = None
    if _is_row_major(adder):  # then only the cell's own digits give its address
        own = {n: cell[n] if n in target.address.variables else other[n] for n in other}
        ours = equal(at((target.address, *target.element), own), (access.address, *access.element))
        shortcut = Requirement(
            "", "", reader.runs, all_of([adder.runs_at(cell, guarded=False), ours])
        )
    yield Requirement(
        "wrong-element", sentence, given, equal(theirs, access.element), shortcut=shortcut
    )

    # Every point of that element goes into it.
    named = dict(zip(domain.elements[0], access.element, strict=False))
    fixed = {p: substitute(x, cell) for p, x in spare.items()} | named
    point = [fixed.get(p, p) for p in box(domain)]
    # An rfactor's padding lane is an element that no point has, and it rightly holds the identity.
    sides = zip(box(domain), domain.extents, strict=True)
    free = [(named.get(p, p), n) for p, n in sides if p in named or p not in fixed]
    belongs = equal(access.element, at(domain.elements[0], coordinates(point)))
    given = (*reader.runs, *(within([p], [n]) for p, n in free), belongs)
    goal = all_of([adder.runs_at(other), same_cell, equal(at(domain.point, other), point)])
    ideal = witness_at(adder, point)
    mixed = {n: cell[n] if n in target.address.variables else ideal[n] for n in other}
    witnesses = tuple({f"{n}'": each[n] for n in other} for each in (mixed, ideal))
    sentence = f"the part of {name} that {reader.name} reads holds every term of its reduction"
    yield Requirement("wrong-element", sentence, given, goal, witnesses)


def _stages(writers: list[Site], reader: Site) -> tuple[Site, Site, list[str]]:
    """The fill, the accumulation, and the dimensions across which the results are combined."""
    fill, adder, *rest = writers
    name, over = fill.name, list[str]()
    if not (is_fill(fill) and isinstance(adder.statement, Store) and adder.store.accumulate):
        raise NotModelled(f"{name} has several stores, which are not a reduction")
    op = adder.store.op
    start = ("set", (identity(op, fill.target.buffer.dtype),))
    if op not in COMBINER or (fill.store.op, fill.store.sources) != start:
        raise NotModelled(f"{name} does not start from the identity of {op}")
    for site in rest:
        if len(rest) > 1 or not isinstance(site.statement, AllReduce) or site.statement.op != op:
            raise NotModelled(f"{name} is written again after its reduction")
        over = [each.name for each in site.statement.over]
    if len({tuple(adder.shared_loops(site)) for site in (fill, *rest, reader)}) > 1:
        raise NotModelled(f"{name} is filled, accumulated and read in different loops")
    uniform = [fill.guard, *(site.target.address for site in writers)]
    if any(expr.variables.intersection(over) for expr in uniform):
        raise NotModelled(f"threads that combine {name} keep it at different addresses")
    return fill, adder, over
