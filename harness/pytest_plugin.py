"""The pytest plugin: schedule files as tests, and two Hypothesis profiles.

pytest loads this in every run of an environment that has schedproof, so it imports only pytest
until one of its options is used.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

_PROFILES = {
    "schedproof-ci": {"derandomize": True, "max_examples": 100},
    "schedproof-nightly": {"derandomize": False, "max_examples": 2000, "print_blob": True},
}

__all__ = ["register_profiles"]


def register_profiles() -> None:
    """Makes `schedproof-ci` and `schedproof-nightly` known to Hypothesis, and loads neither."""
    from hypothesis import HealthCheck, settings

    # A solver's time varies too much for a deadline.
    common = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow], "database": None}
    for name, own in _PROFILES.items():
        settings.register_profile(name, settings.get_profile("default"), **common, **own)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("schedproof")
    group.addoption(
        "--schedproof",
        action="append",
        nargs="?",
        const=True,
        metavar="DIR",
        help="Verify each schedule in this folder or file, as one test. Repeatable. "
        "Without DIR, the paths of [tool.schedproof].",
    )
    group.addoption(
        "--schedproof-against", metavar="BASELINE", help="The schedules before the reorder."
    )
    group.addoption("--schedproof-strict", action="store_true", help="Fail on a warning too.")
    parser.addini("schedproof", "Folders or files of schedules to verify.", type="paths")
    parser.addini("schedproof_against", "The schedules before the reorder.", type="paths")


@pytest.hookimpl(tryfirst=True)  # before Hypothesis looks the profile up
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "schedproof: a schedule that --schedproof collected")
    if config.getoption("--hypothesis-profile", None) in _PROFILES:
        register_profiles()
    if _is_asked_for(config):
        from schedproof.testing.items import ASKED, asked_of

        config.stash[ASKED] = asked_of(config)
    elif not config.getini("schedproof"):
        if config.getoption("--schedproof-against") is not None:
            raise pytest.UsageError("--schedproof-against needs --schedproof DIR")
        if config.getoption("--schedproof-strict"):
            raise pytest.UsageError("--schedproof-strict needs --schedproof DIR")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Schedules hang from the session itself, since they may lie outside the test paths."""
    report = yield
    if isinstance(collector, pytest.Session) and _is_asked_for(collector.config):
        from schedproof.testing.items import ScheduleCollector

        report.result.append(
            ScheduleCollector.from_parent(collector, name="schedproof", nodeid="schedproof")
        )
    return report


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    if _is_asked_for(terminalreporter.config):
        from schedproof.testing.items import show_warnings

        show_warnings(terminalreporter)


def _is_asked_for(config: pytest.Config) -> bool:
    """The ini option rests while someone runs single test files."""
    if config.getoption("--schedproof"):
        return True
    here = config.invocation_params.dir
    named = [Path(here, arg.partition("::")[0]) for arg in config.getoption("file_or_dir") or ()]
    return bool(config.getini("schedproof")) and not (named and all(map(Path.is_file, named)))
