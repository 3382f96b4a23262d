"""Adds to a finding what a wrapper's comments say: the source nodes, and the reuse of buffers."""

from collections.abc import Sequence
from dataclasses import replace

from schedproof.specs.evidence import Overtaking
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.program import HOST, Launch, Operator
from schedproof.specs.report import Finding, Report
from schedproof.specs.text.prose import clipped
from schedproof.specs.wrapper.paths import WrapperPath
from schedproof.specs.wrapper.step import WrapperStep

_MOST_SOURCES = 4
_REUSE_HINT = (
    "Inductor keeps a collective's input only for a wait_tensor that is directly on its result: "
    "wait before any view, or set torch._inductor.config.allow_buffer_reuse = False"
)
_STREAM_HINT = "no event that is recorded after the one is waited for by the other's stream"
_FREED_HINT = "call record_stream on the tensor, or keep it until its stream has been waited for"


def with_sources(report: Report, paths: Sequence[WrapperPath]) -> Report:
    if not report.findings:
        return report
    #: Each task's rank, its place among that rank's instructions, and its operator.
    tasks = {
        prefix(rank, len(paths)) + each.name: (rank, index, each)
        for rank, path in enumerate(paths)
        for index, each in enumerate(path.program.instructions)
        if isinstance(each, Operator)
    }

    def worded(finding: Finding) -> Finding:
        own = {task: tasks[task] for task in finding.tasks if task in tasks}
        sources = [
            f"{task} comes from the source nodes [{clipped(operator.origin.source_nodes)}]"
            for task, (_, _, operator) in own.items()
            if isinstance(operator.origin, WrapperStep) and operator.origin.source_nodes
        ]
        if finding.code == "race" and own:
            finding = _race(finding, sorted(own.values(), key=lambda each: each[1]), paths)
        return replace(finding, witness=[*finding.witness, *sources[:_MOST_SOURCES]])

    return replace(report, findings=[worded(each) for each in report.findings])


def _race(
    finding: Finding, tasks: Sequence[tuple[int, int, Operator]], paths: Sequence[WrapperPath]
) -> Finding:
    if any("the allocation of " in task for task in finding.tasks):
        return replace(finding, hint=_FREED_HINT)
    (rank, first, earlier), (_, last, later) = tasks[0], tasks[-1]
    conflict = finding.evidence.conflict if isinstance(finding.evidence, Overtaking) else None
    buffer = conflict.buffer.removeprefix(prefix(rank, len(paths))) if conflict else ""
    reuses = [step for at, step in paths[rank].reuses.get(buffer, ()) if first < at <= last]
    if isinstance(earlier, Launch) and reuses:
        told = f"line {reuses[0].line} gives the memory of {buffer} to {reuses[0].result}"
        return replace(finding, witness=[*finding.witness, told], hint=_REUSE_HINT)
    if isinstance(earlier, Launch) and later.stream != HOST:
        cause = f"the stream of {later.name} does not wait for {earlier.name}"
        return replace(finding, hint=cause)
    return replace(finding, hint=_STREAM_HINT) if earlier.stream != later.stream else finding
