import os

from hypothesis import settings

from schedproof.pytest_plugin import register_profiles

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
os.environ.setdefault("OMP_NUM_THREADS", "1")

register_profiles()
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "schedproof-ci"))


def pytest_terminal_summary(terminalreporter):
    """Prints the figures that tests record, since what a worker prints is lost."""
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{name}: {value}")
