"""A rank's life, from the fork to its last word."""

import atexit
import faulthandler
import gc
import io
import os
import pickle
import tempfile
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir

from schedproof.recorder import compiled, cuda, distributed, operators
from schedproof.recorder.job import StepsDone, Stopped
from schedproof.recorder.orders import DUMP_SIGNAL, Began, Ended, RankFiles, RankOrder, ScriptCode
from schedproof.recorder.rank import children, forks, programs, spawning
from schedproof.recorder.rank.control import Control
from schedproof.recorder.rank.seeds import seed_generators
from schedproof.recorder.rank.stacks import place_text, traceback_text
from schedproof.recorder.trace import trace
from schedproof.specs.recording.recording import Ending


def run_rank(files: RankFiles, control_end: int, values_end: int, output: int) -> NoReturn:
    os.dup2(output, 1)
    os.dup2(output, 2)
    for descriptor in (control_end, values_end, output):
        os.set_inheritable(descriptor, False)
    order: RankOrder = pickle.loads(files.order.read_bytes())
    control, values = Control(Connection(control_end), order.max_events), Connection(values_end)
    pid, leave = os.getpid(), os._exit

    def end(ended: Ended) -> NoReturn:
        if os.getpid() != pid:  # the script has forked, and this is the child
            leave(0 if ended.ending is Ending.FINISHED else 1)
        control.end(ended.ending, ended.detail)

    def exit_at_once(status: int) -> NoReturn:
        if os.getpid() != pid:
            leave(status)
        end(_exited(status))

    try:
        control.send(Began(pid, str(torch.__version__)))
        control.watch()
        os._exit = exit_at_once
        _prepare(order, files, control, values)
        try:
            programs.run(order.program, order.job)
        except SystemExit as error:
            if error.code not in (None, 0):
                raise
            _wind_up(order)  # in here, the traceback keeps the script's tensors from being freed
            end(Ended(Ending.FINISHED))
        _wind_up(order)
        end(Ended(Ending.FINISHED))
    except StepsDone:
        end(Ended(Ending.STEPS))
    except Stopped:
        end(Ended(Ending.STOPPED))
    except BaseException as error:
        end(Ended(Ending.FAILED, traceback_text(error)))


def _prepare(order: RankOrder, files: RankFiles, control: Control, values: Connection) -> None:
    os.chdir(order.directory)
    os.environ.clear()
    os.environ.update(order.environment)
    tempfile.tempdir = None
    stack = files.stack.open("wb")
    faulthandler.enable(stack)
    faulthandler.register(DUMP_SIGNAL, stack)
    trace.file = files.trace.open("wb")
    cuda.install(order.job)
    distributed.install(order.job, values)
    forked = isinstance(order.program, ScriptCode) and order.program.forks
    seed_generators(0 if forked else order.job.rank)
    spawning.install(order.job, control, order.escapes, forked=forked)
    forks.install(control.connection, values, order.escapes)
    cache_dir()  # This names Inductor's cache in the environment, so that it is not guarded.
    children.watch(order.overlay, order.escapes)
    operators.install(order.job)
    compiled.install()


def _wind_up(order: RankOrder) -> None:
    """What Python does after a script's last line, since threads and handlers may communicate."""
    others = [each for each in threading.enumerate()[1:] if not each.daemon]
    threading._shutdown()  # type: ignore[attr-defined]
    for thread in others:
        thread.join()  # it has ended, but only this tells the trace so
    atexit._run_exitfuncs()
    if order.overlay is None:
        for each in gc.get_objects():
            if issubclass(type(each), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
                with suppress(OSError, ValueError):
                    each.flush()


def _exited(status: int) -> Ended:
    if status == 0:
        return Ended(Ending.FINISHED)
    place = place_text(traceback.extract_stack())
    return Ended(Ending.FAILED, f"it exited with status {status}, {place}")
