"""One run of a pass on one input, which can write itself as a program."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from schedproof.api import snapshot, verdicts_of, verify
from schedproof.core.megakernel import MoeLayer, RuntimeConfigC, plan_moe
from schedproof.kinds.graph import GraphKind
from schedproof.kinds.kind import parts_of
from schedproof.kinds.table import kind_of
from schedproof.specs.errors import InputError
from schedproof.specs.plan import Plan
from schedproof.specs.report import Report
from schedproof.specs.text.prose import printable
from schedproof.testing.reproducer.program import ReproducerScript, Unwritable, Verbatim
from schedproof.testing.reproducer.schedules import building


class Trial:
    """Ends with a `report` on the output, or with the `error` that kept it from one."""

    def __init__(self, some_pass: Any, drawn: Any, options: Mapping[str, Any]) -> None:
        self.some_pass, self.drawn, self.options = some_pass, drawn, options
        self.before = plan_moe(drawn, reorder=False) if isinstance(drawn, MoeLayer) else drawn
        self.kind = kind_of(self.before, "what the strategy draws, unless it is a MoeLayer,")[0]
        self.report: Report | None = None
        self.error: Exception | None = None
        self.returned = self.changed = False
        self._function = getattr(some_pass, "run", some_pass)
        self._takes_config = hasattr(some_pass, "run") and isinstance(self.kind, GraphKind)
        self._takes_layer = isinstance(drawn, MoeLayer) and _has_parameter(self._function, "layer")
        self._checked: object = None
        #: Where the program finds the output.
        self._output = "result"

    def run(self) -> None:
        subject = snapshot(self.before)
        args, keywords = [subject], {"layer": self.drawn} if self._takes_layer else {}
        if self._takes_config:
            from schedproof.core.overlap import PassConfig

            args.append(PassConfig())
        try:
            result = self._function(*args, **keywords)
        except Exception as error:
            self.error = error
            return
        self.returned = True
        try:
            output = self._output_of(subject, result)
            kind_of(output, "the output")  # a string must not be taken for a path
            self.report = verdicts_of(output, self.before, **self.options)
        except InputError as error:
            self.error = error
        else:
            self._checked, self.changed = output, not _same(output, self.before)

    def explain(self) -> None:
        """Adds edits and blame to the report. They cost too much for each trial of a search."""
        if self.report is not None and self.report.findings:
            self.report = verify(self._checked, self.before, **self.options)

    def _output_of(self, subject: Any, result: Any) -> Any:
        if isinstance(subject, Plan):
            if result is None:
                raise InputError("it returned None, and a Plan cannot be edited in place")
            return result
        if result is None or isinstance(result, int):  # such as whether it changed anything
            self._output = "subject"
            return subject
        if hasattr(result, "graph_module"):  # as in torch's `PassResult`
            self._output = "result.graph_module"
            return result.graph_module
        if isinstance(self.kind, GraphKind):
            from torch import fx

            if isinstance(result, fx.Graph):
                self._output = "fx.GraphModule(subject, result)"
                return fx.GraphModule(subject, result)
        return result

    def program(self) -> str:
        program = ReproducerScript()
        program.need("from schedproof import assert_verified, snapshot")
        try:
            lines = building(program, self.drawn)
        except Unwritable as why:
            lines = ["def build():", f"    ...  # Build the input here: {printable(str(why))}.", ""]
        try:
            function = program.value(self.some_pass)
        except Unwritable as why:
            function = "my_pass"
            lines += [f"my_pass = ...  # Put your pass here: {printable(str(why))}.", ""]
        if hasattr(self.some_pass, "run"):
            function += ".run"
        body, args = ["before = build()"], "subject"
        if isinstance(self.drawn, MoeLayer):
            program.need("from schedproof.core.megakernel import plan_moe")
            body = ["layer = build()", "before = plan_moe(layer, reorder=False)"]
            if self._takes_layer:
                args += ", layer=layer"
        if self._takes_config:
            program.need("from schedproof.core.overlap import PassConfig")
            args += ", PassConfig()"
        check = program.call(
            "assert_verified", Verbatim(self._output), Verbatim("before"), **self.options
        )
        body += ["subject = snapshot(before)", f"result = {function}({args})", check]
        return program.text(
            [*lines, "def reproduce():", *(f"    {b}" for b in body), "", "reproduce()"]
        )


def _has_parameter(function: Any, name: str) -> bool:
    with suppress(TypeError, ValueError):
        return name in inspect.signature(function).parameters
    return False


def _same(new: Any, old: Any) -> bool:
    """Whether the pass left a schedule as it was."""
    if isinstance(new, list | tuple) or isinstance(old, list | tuple):
        new, old = parts_of(new), parts_of(old)
        return len(new) == len(old) and all(map(_same, new, old))
    if isinstance(old, Plan):
        return bool(new == old)
    if isinstance(old, RuntimeConfigC):
        return all(np.array_equal(vars(new)[key], value) for key, value in vars(old).items())
    return str(new.graph) == str(old.graph) if hasattr(old, "graph") else repr(new) == repr(old)
