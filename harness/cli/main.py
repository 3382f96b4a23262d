"""The entry point. Whatever goes wrong, it ends in one line and a status that is not 0."""

import gc
import os
import signal
import sys

_COMMANDS = ("verify", "run", "prove", "inline", "show", "explain", "plan", "sweep")
#: A shell sets this to ask for its completion script, and then for each completion.
_COMPLETE = "_SCHEDPROOF_COMPLETE"


def main() -> None:
    # Ctrl-C ends the process as SIGTERM does: at once, even inside a compiled kernel, and with no
    # exception that a library could swallow. What needs tidying asks `specs.io.stopping`.
    # A container's first process gets only the signals that it handles.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler and os.getpid() != 1:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Scanning what the imports made, as they run and again at exit, is a sixth of a small check.
    gc.set_threshold(100_000)
    try:
        raise SystemExit(status_of(sys.argv[1:]))
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        gc.freeze()


def status_of(arguments: list[str]) -> int:
    """Runs a command line. Imports wait until here, so that Ctrl-C shows no traceback of them."""
    from schedproof.cli.streams import complain, write_error
    from schedproof.specs.errors import DEBUG, explained

    try:
        return _run(arguments)
    except Exception as error:  # Python's own status would be 1, which means refuted
        if os.environ.get(DEBUG):
            import traceback

            write_error(traceback.format_exc())
        complain(explained(error))
        return 2


def _run(arguments: list[str]) -> int:
    """Each command is a function in the module of its name, and returns the exit status."""
    from importlib import import_module
    from io import StringIO

    import click

    from schedproof import __version__
    from schedproof.cli.options import group, printing_flag
    from schedproof.cli.streams import write_error
    from schedproof.specs.errors import InputError

    app = group("schedproof", "Plan, reorder and prove the schedules of ML systems.")
    printing_flag("--version", "Print the version.", lambda _: f"schedproof {__version__}")(app)
    # No command pays for another's imports.
    completing = os.environ.get(_COMPLETE)
    words = os.environ.get("COMP_WORDS", "").split()[1:] if completing else arguments
    chosen = words[0] if words else None
    for name in [chosen] if chosen in _COMMANDS else _COMMANDS:
        app.add_command(getattr(import_module(f"schedproof.cli.{name}"), name))
    if completing:
        from click.shell_completion import shell_complete

        if shell_complete(app, {}, "schedproof", _COMPLETE, completing):
            raise InputError(f"{_COMPLETE} must be bash_source, zsh_source or fish_source")
        return 0
    try:
        # Click's own `main` answers a closed pipe, or an end of input, with status 1.
        with app.make_context("schedproof", arguments) as context:
            return int(app.invoke(context))
    except click.exceptions.Exit as end:
        return end.exit_code
    except click.UsageError as error:
        error.show(text := StringIO())
        write_error(text.getvalue())
        return 2
