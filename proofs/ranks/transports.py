"""Chooses the transport whose rules a check follows, and says what the other's would change."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

from schedproof.specs.claims import amend, unknown
from schedproof.specs.errors import InputError
from schedproof.specs.ranks.program import Launch, Program
from schedproof.specs.ranks.transports import (
    GLOO,
    NCCL,
    TRANSPORT_NAMES,
    Transport,
    transport_for,
)
from schedproof.specs.report import Report, Verdict, with_scope

_OTHER = {GLOO: NCCL, NCCL: GLOO}


def check_transport(name: object) -> None:
    if not isinstance(name, str) or name not in TRANSPORT_NAMES:
        raise InputError(f"transport must be 'auto', 'nccl' or 'gloo', not {name!r}")


def chosen(
    name: str, programs: Sequence[Program], against: Sequence[Program] | None
) -> list[Transport]:
    """Both if the devices do not single one out, and none if nothing is launched."""
    check_transport(name)
    devices: set[str | None] = set()
    for new, old in set(zip_longest(programs, against or ())):
        # A pass may drop what the trace says of a tensor.
        earlier = {each.name: each.device for each in _launches(old)}
        devices.update(each.device or earlier.get(each.name) for each in _launches(new))
    if name != "auto":
        return [each for each in _OTHER if each.name == name and devices]
    return [
        each
        for each in _OTHER
        if any(device is None or transport_for(device) is each for device in devices)
    ]


def _launches(program: Program | None) -> list[Launch]:
    return [each for each in program.instructions if isinstance(each, Launch)] if program else []


def report_under(transports: Sequence[Transport], check: Callable[[Transport], Report]) -> Report:
    """`check` gives the report under one transport's rules."""
    if not transports:
        return check(GLOO)
    report = check(transports[0])
    if len(transports) > 1:
        report = _agreed(report, check(NCCL))
        rules = "the transport is gloo or NCCL: the devices do not say which, so both are checked"
    else:
        [transport] = transports
        rules = f"the transport is {transport.title}: {transport.rules}"
        if report.findings:
            report = _compared(report, check(_OTHER[transport]), _OTHER[transport])
    progress = ".item() waits for no transfer"
    if not any(each.one_launch_order for each in transports):
        progress = f"process groups progress independently, and {progress}"
    return with_scope(replace(report, assumptions=[*report.assumptions, progress]), rules)


def _compared(report: Report, other: Report, transport: Transport) -> Report:
    tail = f". Under {transport.title}'s rules (transport={transport.name!r}) this cannot happen"
    findings = [
        replace(finding, message=finding.message + tail)
        if other.claim(finding.claim).verdict is Verdict.PROVED
        else finding
        for finding in report.findings
    ]
    return replace(report, findings=findings)


def _agreed(on_gloo: Report, on_nccl: Report) -> Report:
    """A claim is decided only if both decide it alike."""
    claims = []
    for one, other in zip(on_gloo.claims, on_nccl.claims, strict=True):
        if one.verdict is other.verdict:
            continue
        if Verdict.REFUTED in (one.verdict, other.verdict):
            report, title = (
                (on_gloo, "gloo") if one.verdict is Verdict.REFUTED else (on_nccl, "NCCL")
            )
            fault = next(each.message for each in report.findings if each.claim == one.claim)
            reason = (
                "it depends on the transport, which the devices do not single out; pass "
                f"transport='gloo' or 'nccl'. On {title}: {fault}"
            )
            claims.append(replace(unknown(one.claim, reason), covered=one.covered))
        elif other.verdict is Verdict.UNKNOWN:
            claims.append(other)
    assumptions = list(dict.fromkeys([*on_gloo.assumptions, *on_nccl.assumptions]))
    return amend(replace(on_gloo, assumptions=assumptions), claims)
