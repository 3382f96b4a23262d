"""Tells the reader of an `unknown` what to do next, naming only what that reader can change."""

from dataclasses import dataclass, replace

from schedproof.specs.remedies import NOTHING, Remedy, remedy_for
from schedproof.specs.report import Claim, Report, Verdict

#: For a cause that has no remedy, in a kind that has nothing more to say.
BEYOND_THE_MODEL = f"{NOTHING}; only a schedule without it can be proved"
GRAPH_ADVICE = (
    "if the graph lacks shapes or strides, trace it with fake tensors; otherwise "
    f"{NOTHING}, and only a graph without it can be proved"
)


@dataclass(frozen=True, kw_only=True)
class Controls:
    """The options that one way of starting a check offers, by their keywords."""

    in_python: bool = False
    keywords: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    #: Under `[tool.schedproof]`.
    keys: tuple[str, ...] = ()

    def spelled(self, name: str, value: str) -> str | None:
        """`value` is a word, a literal, or a placeholder in capitals."""
        literal = f'"{value}"' if value.isalnum() and value.islower() else value
        if name in self.keywords:
            return f"{name}={literal}"
        if name in self.flags:
            return "--rewritten" if name == "same_nodes" else f"--{name} {value}"
        if name in self.keys:
            key = "rewritten = true" if name == "same_nodes" else f"{name} = {literal}"
            return f"{key} under [tool.schedproof] in pyproject.toml"
        return None


#: What both a flag and a project's key can set.
_IN_TEXT = ("engine", "timeout", "transport", "same_nodes", "workers")
VERIFY = Controls(in_python=True, keywords=(*_IN_TEXT, "groups"))
CHECKED = Controls(in_python=True, keywords=("engine", "timeout", "transport", "same_nodes"))
COMPILE = Controls(in_python=True, keywords=("engine", "timeout", "transport"))
PROVE_PERMUTATION = Controls(in_python=True, keywords=("timeout",))
VERIFY_COMMAND = Controls(flags=_IN_TEXT)
#: Its --timeout is the script's time, and not an engine's.
RUN_COMMAND = Controls(flags=("engine",), keys=("timeout",))
PYTEST_PLUGIN = Controls(keys=_IN_TEXT)
NO_OPTIONS = Controls()


def advised(report: Report, controls: Controls, otherwise: str = BEYOND_THE_MODEL) -> Report:
    """`otherwise` is for a cause that has no remedy. Advice that a claim has already stays."""
    hung = any(each.code in ("deadlock", "mismatched-message") for each in report.findings)
    claims = [
        _advised(claim, controls, otherwise, hung=hung)
        if claim.verdict is Verdict.UNKNOWN and claim.unmet is None and not claim.advice
        else claim
        for claim in report.claims
    ]
    return replace(report, claims=claims)


def _advised(claim: Claim, controls: Controls, otherwise: str, *, hung: bool) -> Claim:
    remedy = claim.remedy or remedy_for(claim.reason)
    if remedy and hung and remedy.after_a_hang:
        return replace(claim, remedy=remedy, advice=remedy.after_a_hang)
    return replace(claim, remedy=remedy, advice=_step(remedy, controls) if remedy else otherwise)


def _step(remedy: Remedy, controls: Controls) -> str:
    if remedy.option is None:
        return (controls.in_python and remedy.in_python) or remedy.step
    option = controls.spelled(*remedy.option)
    return remedy.step.format(option) if option else remedy.otherwise
