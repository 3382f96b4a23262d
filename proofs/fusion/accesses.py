"""What each statement must satisfy on its own: ranges, its domain, vectors and hoisted guards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedproof.proofs.fusion.decide import Requirement
from schedproof.proofs.fusion.sites import (
    PARAMETER,
    KernelSites,
    NotModelled,
    Site,
    at,
    equal,
    row_major,
    unchanged,
    within,
)
from schedproof.specs.fusion.expr import ONE, ZERO, Expr, all_of, const, product, substitute, var
from schedproof.specs.fusion.loops import Argument, Domain, ElementAt, Store
from schedproof.specs.fusion.tensors import MemoryType, ParallelType


def domain_of(site: Site) -> Domain:
    domain = site.store.domain
    if domain is None or len(domain.point) != len(domain.extents):
        raise NotModelled(f"a store to {site.name} does not say which points it computes")
    if len(domain.elements) != 1 + len(site.store.sources):
        raise NotModelled(f"a store to {site.name} does not say which elements it uses")
    return domain


def is_fill(site: Site) -> bool:
    """Whether it sets a reduction's buffer to a constant, and so has no domain."""
    store = site.statement
    return isinstance(store, Store) and not (store.domain or site.sources or store.accumulate)


def coordinates(values: Sequence[Expr]) -> dict[str, Expr]:
    return {f"p{k}": value for k, value in enumerate(values)}


def box(domain: Domain) -> list[Expr]:
    return [var(f"p{k}") for k in range(len(domain.extents))]


def used_coordinates(domain: Domain) -> set[Expr]:
    """Those that settle some element. Along the others, the store is only repeated."""
    names = {name for element in domain.elements for index in element for name in index.variables}
    return {p for p in box(domain) if p.args[0] in names}


def witness_at(site: Site, point: Sequence[Expr]) -> dict[str, Expr]:
    witness, values = domain_of(site).witness, coordinates(point)
    return {name: substitute(witness.get(name, ZERO), values) for name in site.extents}


def address_of(argument: Argument, element: Sequence[Expr]) -> Expr:
    if len(element) != len(argument.shape):
        raise NotModelled(f"an access to {argument.buffer.name} names no element of its shape")
    return sum((i * step for i, step in zip(element, argument.strides, strict=True)), ZERO)


def _any_element(argument: Argument, mark: str = "") -> list[Expr]:
    return [var(f"element.{k}{mark}") for k in range(len(argument.shape))]


def well_formed(program: KernelSites) -> Iterator[Requirement]:
    """What all other proofs lean on: no loop is empty, and divisors are positive."""
    kernel = program.kernel
    fixed = [check.condition for check in kernel.checks]
    fixed += [x for each in kernel.arguments for x in (*each.shape, *each.strides)]
    positive, every = list(kernel.dimensions.values()), []
    for condition, fast, _ in program.hoists:
        every += [condition, *_bound(fast, [fast.guard])]
    for site in program.sites:
        positive += site.extents.values()
    for site in program.accesses:
        accesses = [site.target, *site.sources]
        fixed += [access.buffer.size for access in accesses]
        every += _bound(site, [site.guard, *(x for a in accesses for x in (a.address, *a.element))])
        every += _bound(site, [x for a in accesses for digit in a.digits for x in digit])
        if isinstance(site.statement, Store) and not is_fill(site):
            domain = domain_of(site)
            positive += domain.extents
            claims = [*domain.witness.values(), *(x for each in domain.elements for x in each)]
            every += [*claims, *_bound(site, list(domain.point))]
            _bound(replace(site, extents=coordinates(domain.extents)), claims)
    seen: dict[Expr, None] = {}
    todo = [*fixed, *positive, *every]
    while todo:
        if (expr := todo.pop()) not in seen and expr.op not in ("var", "const"):
            seen[expr] = None
            todo += expr.args
    positive += [expr.args[1] for expr in seen if expr.op in ("//", "%")]
    for expr in dict.fromkeys(fixed + positive):
        if not all(map(PARAMETER.fullmatch, expr.variables)):
            raise NotModelled(f"{expr} is not fixed at launch")
    for expr in dict.fromkeys(positive):
        yield Requirement(
            "empty-extent", f"the extent or divisor {expr} is positive", (), expr > ZERO
        )


def _bound(site: Site, exprs: list[Expr]) -> list[Expr]:
    if any(map(PARAMETER.fullmatch, site.extents)):
        raise NotModelled("a loop variable is named like a launch parameter")
    for name in sorted({name for expr in exprs for name in expr.variables} - site.extents.keys()):
        if not PARAMETER.fullmatch(name):
            raise NotModelled(f"a statement on {site.name} uses {name}, which has no value there")
    return exprs


def in_range(program: KernelSites) -> Iterator[Requirement]:
    """An argument's address is its element's, and the rest is a question about its layout."""
    kernel = program.kernel
    arguments = {each.buffer: each for each in kernel.arguments}
    for buffer, each in arguments.items():
        element = _any_element(each)
        inside = within([address_of(each, element)], [buffer.size])
        sentence = f"each element of {buffer.name} lies in its buffer"
        given = (within(element, each.shape),)
        last = address_of(each, [extent - 1 for extent in each.shape])
        rising = all_of([*(const(-1) < step for step in each.strides), last < buffer.size])
        yield Requirement(
            "out-of-range", sentence, given, inside, shortcut=Requirement("", "", given, rising)
        )
    for site in program.accesses:
        for access in (site.target, *site.sources):
            buffer = access.buffer
            if buffer not in site.live:
                raise NotModelled(f"{buffer.name} is used where it is not allocated")
            verb = "write to" if access is site.target else f"read, for {site.name}, of"
            goal, shortcut = within([access.address], [buffer.size]), None
            if argument := arguments.get(buffer):
                laid_out = access.address.equals(address_of(argument, access.element))
                sentence = f"the {verb} {buffer.name} is at its element's address"
                yield Requirement("wrong-address", sentence, site.runs, laid_out)
                goal = within(access.element, argument.shape)
            elif access.digits:  # by the rule `joined-range`
                indices, extents = zip(*access.digits, strict=True)
                joined = equal(
                    [access.address, buffer.size], [row_major(indices, extents), product(extents)]
                )
                shortcut = Requirement(
                    "", "", site.runs, all_of([joined, within(indices, extents)])
                )
            sentence = f"the {verb} {buffer.name} is in range"
            yield Requirement("out-of-range", sentence, site.runs, goal, shortcut=shortcut)


def once(program: KernelSites) -> Iterator[Requirement]:
    for site in program.stores:
        if is_fill(site):
            continue
        domain, store = domain_of(site), site.store
        sentence = f"{site.name} is computed only at points of its domain"
        yield Requirement("stray-point", sentence, site.runs, within(domain.point, domain.extents))
        for access, claimed in zip((store.target, *store.sources), domain.elements, strict=True):
            if isinstance(access, ElementAt):
                if len(claimed) != len(access.element):
                    raise NotModelled(f"the store to {site.name} claims elements of another rank")
                goal = equal(access.element, at(claimed, coordinates(domain.point)))
                sentence = f"{site.name} uses the element of {access.buffer.name} for its point"
                yield Requirement("stray-point", sentence, site.runs, goal)
        # Along other variables a plain store is repeated harmlessly, and a thread has its own sum.
        summed = [loop.statement.var for loop in site.loops] if store.accumulate else []
        if store.accumulate:
            summed = summed[min(map(len, _scopes(program, site))) :]
            for writer in program.writers(store.target.buffer):
                summed += [each.name for each in getattr(writer.statement, "over", ())]
        names = [name for name in site.extents if name in domain.witness or name in summed]
        ours, other = [var(name) for name in names], site.another()
        back = witness_at(site, domain.point)
        yield Requirement(
            "repeated-point",
            f"no point of {site.name} is computed twice",
            (*site.runs, *at(site.runs, other), unchanged(domain.point, other)),
            unchanged(ours, other),
            shortcut=Requirement("", "", site.runs, unchanged(ours, back)),
        )


def _scopes(program: KernelSites, site: Site) -> list[list[str]]:
    return [site.shared_loops(other) for other in program.writers(site.target.buffer)]


def reached(program: KernelSites) -> Iterator[Requirement]:
    for site in program.stores:
        if not is_fill(site):
            domain, other = domain_of(site), site.another()
            point = box(domain)
            goal = all_of([site.runs_at(other), equal(at(domain.point, other), point)])
            guess = {f"{name}'": value for name, value in witness_at(site, point).items()}
            sentence = f"every point of {site.name} is computed"
            yield Requirement(
                "missed-point", sentence, (within(point, domain.extents),), goal, (guess,)
            )
    for output in program.kernel.outputs:
        name, element = output.buffer.name, _any_element(output)
        inside = within(element, output.shape)
        writers = program.writers(output.buffer)
        if not writers:
            yield Requirement("missed-point", f"something writes {name}", (inside,), const(False))
            continue
        domain = domain_of(writers[0])
        if len(domain.elements[0]) != len(element):
            raise NotModelled(f"the store to {name} claims elements of another rank")
        named = dict(zip(domain.elements[0], element, strict=True))
        guess = coordinates([named.get(p, ZERO) for p in box(domain)])
        goal = all_of([within(box(domain), domain.extents), equal(domain.elements[0], element)])
        yield Requirement(
            "missed-point", f"each element of {name} is written", (inside,), goal, (guess,)
        )
    for each in program.kernel.outputs + program.kernel.workspaces:
        element, second = _any_element(each), _any_element(each, "'")
        collide = address_of(each, element).equals(address_of(each, second))
        given = (within(element, each.shape), within(second, each.shape), collide)
        sentence = f"no two elements of {each.buffer.name} share an address"
        shortcut = Requirement("", "", given[:1], _decodable(each, element))
        yield Requirement(
            "wrong-address", sentence, given, equal(element, second), shortcut=shortcut
        )


def _decodable(argument: Argument, element: list[Expr]) -> Expr:
    """The address is row-major in some order of the axes, and dividing gives the element back."""
    left, fastest, step = list(range(len(element))), [], ONE
    while left:
        fastest.append(next((k for k in left[::-1] if argument.strides[k] is step), left[-1]))
        left.remove(fastest[-1])
        step *= argument.shape[fastest[-1]]
    indices, sizes = [element[k] for k in fastest], [argument.shape[k] for k in fastest]
    joined = row_major(indices[::-1], sizes[::-1])
    parts = [address_of(argument, element).equals(joined)]
    for index, size in zip(indices, sizes, strict=True):
        parts.append((joined % size).equals(index))
        joined //= size
    return all_of(parts)


def vectors(program: KernelSites) -> Iterator[Requirement]:
    inputs = {each.buffer for each in program.kernel.inputs}
    for site in program.stores:
        for loop in (each.statement for each in site.loops):
            if loop.kind is not ParallelType.vectorize:
                continue
            if (width := loop.extent.value) is None or not 0 < width <= 128:
                raise NotModelled(f"a vector of {site.name} has no constant width up to 128")
            lanes = [{loop.var: const(lane)} for lane in range(width)]
            first = substitute(site.guard, lanes[0])
            whole = all_of(substitute(site.guard, lane) for lane in lanes)
            sentence = f"a vector of {site.name} is wholly in or wholly out of its guard"
            yield Requirement("broken-vector", sentence, site.runs, first)
            yield Requirement("broken-vector", sentence, (*site.ranges, first), whole)
            for access in (site.target, *site.sources):
                buffer = access.buffer
                if buffer.memory is MemoryType.local:
                    continue  # registers have no addresses
                start, *rest = (substitute(access.address, lane) for lane in lanes)
                if access is not site.target and loop.var not in access.address.variables:
                    continue  # one scalar for all lanes
                given = (*site.ranges, first)
                goal = equal(rest, (start + lane for lane in range(1, width)))
                yield Requirement(
                    "broken-vector", f"a vector of {buffer.name} is contiguous", given, goal
                )
                base = var(f"{buffer.name}_offset") if buffer in inputs else ZERO
                goal = ((base + start) % width).equals(0)
                yield Requirement(
                    "broken-vector", f"a vector of {buffer.name} is aligned", given, goal
                )


def hoisted(program: KernelSites) -> Iterator[Requirement]:
    for condition, fast, slow in program.hoists:
        sentence = f"the unswitch's condition implies the guard that it drops from {slow.name}"
        yield Requirement("weak-hoist", sentence, (*fast.runs, condition), slow.guard)
        sentence = f"the fast branch of an unswitch skips nothing of {slow.name}"
        yield Requirement("weak-hoist", sentence, (*slow.runs, condition), fast.guard)
