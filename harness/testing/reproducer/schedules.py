"""The source of a function that builds a schedule again."""

from typing import Any

import msgspec

from schedproof.core.megakernel import MoeLayer
from schedproof.kinds.graph import GraphKind
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.specs.plan import Plan
from schedproof.testing.reproducer.program import ReproducerScript


def building(program: ReproducerScript, drawn: Any, name: str = "build") -> list[str]:
    """Defines `name()`, which gives `drawn`."""
    lines = []
    if isinstance(drawn, list | tuple):
        names = [f"{name}_{rank}" for rank in range(len(drawn))]
        for part, own in zip(drawn, names, strict=True):
            lines += building(program, part, own)
        body = [f"return [{', '.join(f'{own}()' for own in names)}]"]
    elif isinstance(drawn, Plan):
        body = _plan(program, drawn)
    elif isinstance(drawn, MoeLayer):
        program.need("from schedproof.core.megakernel import MoeLayer")
        body = [f"return {program.call('MoeLayer', **vars(drawn))}"]
    elif isinstance(drawn, PipelineSchedule):
        program.need("from schedproof.specs.pipeline.schedule import PipelineSchedule")
        body = f"return {drawn!r}".splitlines()
    elif GraphKind().recognise(drawn):
        from schedproof.testing.reproducer.graphs import graph_lines

        body = graph_lines(program, drawn)
    else:
        body = [f"return {program.value(drawn)}"]
    return [*lines, f"def {name}():", *(f"    {line}".rstrip() for line in body), ""]


def _plan(program: ReproducerScript, plan: Plan) -> list[str]:
    program.need("from schedproof import Plan, Task")
    tasks = []
    for task in plan.tasks():
        fields = msgspec.structs.asdict(task)
        given = {key: value for key, value in fields.items() if value not in (None, ())}
        tasks.append(f"    {program.call('Task', given.pop('id'), **given)},")
    channels = {channel: list(queues) for channel, queues in plan.channels.items()}
    rest = program.value(plan.queues)
    options = {"channels": channels, "windows": plan.windows, "blocking": list(plan.blocking)}
    rest += "".join(f", {name}={program.value(given)}" for name, given in options.items() if given)
    return ["tasks = [", *tasks, "]", f"return Plan.from_tasks(tasks, {rest})"]
