"""Tests anyone's pass on generated schedules, and shrinks the first one that it gets wrong."""

import traceback
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.strategies import SearchStrategy

from schedproof.api import verdicts_of
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError, SchedproofError
from schedproof.specs.report import Report, Verdict
from schedproof.specs.text.prose import counted, printable
from schedproof.testing.reproducer.trial import Trial


@dataclass(kw_only=True)
class PassSummary:
    """What a search that found no fault covered. It samples, so it proves nothing of the pass."""

    name: str
    #: The inputs whose output was proved. `changed` counts those of them that the pass changed.
    examples: int = 0
    changed: int = 0
    #: Inputs left out, since they were refuted before the pass ran.
    skipped: int = 0

    def __str__(self) -> str:
        text = f"{self.name}: {counted(self.examples, 'output')} proved"
        text += f", {self.changed:,} changed by the pass" if self.changed else ""
        text += f"; {counted(self.skipped, 'unsafe input')} skipped" if self.skipped else ""
        return text if self.changed else f"{text}, but the pass never changed anything"


class PassError(SchedproofError, AssertionError):
    """A pass failed. `report` is None if it gave no output to check."""

    def __init__(self, text: str, program: str, report: Report | None) -> None:
        super().__init__(text, program, report)
        self.program, self.report = program, report

    def __str__(self) -> str:
        return f"{self.args[0]}\n\nThis program reproduces it:\n\n{self.program}"


class _Failed(Exception):
    """Tells Hypothesis to shrink."""


def check_pass(
    some_pass: Any,
    strategy: SearchStrategy[Any],
    *,
    max_examples: int | None = None,
    seed: int | None = None,
    **options: Any,
) -> PassSummary:
    """Runs `some_pass` on what `strategy` draws, and verifies each output against its input.

    The pass edits its argument or returns its output, and may be a `GraphPass`. For a `MoeLayer`
    it gets the ranks' runtime configs. Unless every output is proved, this raises an
    `AssertionError` with the report on a shrunk input, and a program that reproduces it.
    `max_examples` defaults to that of the Hypothesis profile, and `options` go to `verify`:
    `same_nodes=False` is for a graph pass that adds or removes nodes.
    """
    __tracebackhide__ = True
    some_pass = some_pass() if isinstance(some_pass, type) else some_pass
    _check_arguments(some_pass, strategy, max_examples, options)
    name = getattr(some_pass, "name", getattr(some_pass, "__name__", type(some_pass).__name__))
    summary = PassSummary(name=printable(str(name)))
    failures: list[Trial] = []

    @hypothesis.settings(
        max_examples=max_examples or hypothesis.settings().max_examples,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def search(drawn: Any) -> None:
        trial = Trial(some_pass, drawn, options)
        trial.run()
        if trial.report:
            summary.examples += 1
            summary.changed += trial.changed
        # The input is checked only now. An error in `options` also surfaces here.
        elif _input_is_refuted(trial):
            summary.skipped += 1
            hypothesis.reject()
        elif not failures or _symptom(trial) == _symptom(failures[0]):
            failures[1:] = [trial]  # the first and the latest, which in the end is the smallest
            raise _Failed

    remark = ""
    try:
        (search if seed is None else hypothesis.seed(seed)(search))()
    except _Failed:
        pass
    except Flaky:
        if not failures:
            raise
        remark = "\nIt did not fail on this input a second time, so the program may not either."
    except Unsatisfiable:
        raise InputError("the strategy drew no schedule that is safe before the pass") from None
    if not failures:
        return summary
    smallest = failures[-1]
    smallest.explain()
    text = f"{summary.name} {_account(smallest)}{remark}"
    raise PassError(text, smallest.program(), smallest.report) from None


def _check_arguments(
    some_pass: Any, strategy: object, max_examples: object, options: dict[str, Any]
) -> None:
    if not callable(getattr(some_pass, "run", some_pass)):
        raise InputError(f"check_pass needs a function or a GraphPass, not {some_pass!r}")
    if not isinstance(strategy, SearchStrategy):
        hint = "; call it, as in plans()" if callable(strategy) else ""
        raise InputError(f"check_pass needs a strategy, not a {type(strategy).__name__}{hint}")
    if max_examples is not None and not (isinstance(max_examples, int) and max_examples > 0):
        raise InputError(f"max_examples must be a positive whole number, not {max_examples!r}")
    Settings(**{key: options[key] for key in ("engine", "timeout") if key in options})


def _input_is_refuted(trial: Trial) -> bool:
    comparing = {option.name for option in trial.kind.options if option.needs_baseline}
    options = {name: value for name, value in trial.options.items() if name not in comparing}
    return verdicts_of(trial.before, **options).verdict is Verdict.REFUTED


def _symptom(trial: Trial) -> object:
    """Shrinking keeps this, so that a wrong output does not shrink into an unrelated crash."""
    return (trial.returned, type(trial.error)) if trial.report is None else trial.report.verdict


def _account(trial: Trial) -> str:
    if trial.error is None:
        return f"gave an output that is not proved:\n\n{trial.report}"
    if trial.returned:
        return f"gave an output that cannot be checked: {trial.error}"
    frames = trial.error.__traceback__ and trial.error.__traceback__.tb_next
    lines = "".join(traceback.format_exception(type(trial.error), trial.error, frames)).splitlines()
    return "\n".join([f"raised {type(trial.error).__name__}:", "", *map(printable, lines)])
