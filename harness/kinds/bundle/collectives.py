"""Checks the collectives of a generated module's passes, as every rank issues them."""

import tempfile
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from schedproof.core.inline.bundle import imported
from schedproof.core.inline.rendering import Rendered
from schedproof.core.inline.stock import cause
from schedproof.frontends.tracing import trace_ranks
from schedproof.kinds.bundle.passes import PASSES, Pass, trace_pass
from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.settings import Settings
from schedproof.specs import claims
from schedproof.specs.errors import InputError
from schedproof.specs.report import Finding, Report, Verdict

_MOST_RANKS = 512
_ALIKE = "a step on other tokens, and each later layer like a traced one, communicates alike"
_SEEDED = "with dropout or other noise, the ranks of a TP group are seeded alike"


def check_collectives(rendered: Rendered, settings: Settings, trust_remote_code: bool) -> Report:
    """Each claim is proved only if it is for every pass. It counts what the first one covered."""
    ranks = rendered.steps.tp * rendered.steps.ep * rendered.steps.cp
    if ranks > _MOST_RANKS:
        return _undecided(f"{ranks:,} ranks are too many to trace; the limit is {_MOST_RANKS}")

    def checked(module: ModuleType, traced: Pass) -> Report:
        def build(rank: int) -> Any:
            settings.progress(f"tracing rank {rank + 1} of {ranks} {traced}")
            return trace_pass(module, rendered, traced, trust_remote_code)

        try:
            graphs = trace_ranks(build, ranks)
        except InputError:
            raise
        except Exception as error:  # the stock code may branch on its data
            return _undecided(f"the model could not be traced {traced} ({cause(error)})")
        report = check_graphs(graphs, None, settings)
        findings = [replace(f, message=f"{traced}: {f.message}") for f in report.findings]
        return replace(report, findings=findings)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, rendered.file_name).write_bytes(rendered.text.encode())
        module = imported(Path(folder, rendered.file_name))
        reports = [checked(module, traced) for traced in PASSES]
    joined = _joined(reports)
    seeded = [_SEEDED] if rendered.steps.tp > 1 else []
    return replace(joined, assumptions=[*joined.assumptions, *seeded])


def _joined(reports: list[Report]) -> Report:
    ranking = [Verdict.REFUTED, Verdict.UNKNOWN, Verdict.PROVED]
    made = [claim for report in reports for claim in report.claims]
    worst = [
        min((c for c in made if c.claim == name), key=lambda c: ranking.index(c.verdict))
        for name in dict.fromkeys(claim.claim for claim in made)
    ]
    sampled = [_ALIKE, f"the traced steps are {'; '.join(map(str, PASSES))}"]
    assumed = [*sampled, *(line for report in reports for line in report.assumptions)]
    warnings = {(w.code, w.message): w for report in reports for w in report.warnings}
    # Each kind of fault is reported for the first pass that shows it.
    findings: dict[tuple[str, str], list[Finding]] = {}
    for report in reports:
        for kind in {(f.claim, f.code): None for f in report.findings}:
            findings.setdefault(kind, [f for f in report.findings if (f.claim, f.code) == kind])
    return Report(
        # One pass's refutation says nothing of the faults that another may hide.
        claims=[replace(claim, exhaustive=False) for claim in worst],
        findings=[finding for alike in findings.values() for finding in alike],
        assumptions=list(dict.fromkeys(assumed)),
        scope=tuple(sampled),
        warnings=list(warnings.values()),
    )


def _undecided(reason: str) -> Report:
    return Report(claims=[claims.unknown(name, reason) for name in claims.PLAN])
