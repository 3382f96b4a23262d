import os
import pty
import sys
from types import SimpleNamespace

from schedproof.cli import progress


def test_a_terminal_gets_a_bar_and_keeps_its_cursor(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_DISPLAY_SECONDS", 0)
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        with progress.progress(2) as step:
            step("planning")
            step("[proving]")
            shown = b""
            while b"[proving]" not in shown:
                shown += os.read(screen, 4096)
    os.close(screen)
    assert "━" in shown.decode(errors="replace")
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")


def test_a_log_gets_a_line_only_once_work_is_slow(monkeypatch, capfd):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(progress, "time", clock)
    with progress.progress() as step:
        step("quick")
        clock.monotonic = lambda: 2.0
        step("slow\n")
    assert capfd.readouterr().err == "[2 s] slow\\n\n"
