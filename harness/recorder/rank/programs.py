"""Runs each kind of program as its own launcher would."""

import builtins
import io
import os
import pickle
import runpy
import sys
from importlib.machinery import SourceFileLoader
from multiprocessing import process, spawn
from pathlib import Path
from types import ModuleType

import torch
import torch.distributed as dist

from schedproof.recorder.job import Job
from schedproof.recorder.orders import FunctionCode, RankCode, ScriptCode, SpawnedCode

#: The server's own main module has to outlive its place in `sys.modules`.
_SERVER = sys.modules["__main__"]


def run(program: RankCode, job: Job) -> None:
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.path_importer_cache.clear()
    match program:
        case ScriptCode():
            _run_script(program, main)
        case FunctionCode():
            _run_function(program, job)
        case SpawnedCode():
            _run_spawned(program, job)


def _run_script(script: ScriptCode, main: ModuleType) -> None:
    sys.argv = list(script.argv)
    path = Path(script.argv[0]).absolute()
    if not os.environ.get("PYTHONSAFEPATH"):
        sys.path.insert(0, str(Path.cwd() if script.module else path.resolve().parent))
    if script.module:
        runpy._run_module_as_main(script.argv[0])  # type: ignore[attr-defined]
        return
    main.__file__, main.__loader__ = str(path), SourceFileLoader("__main__", str(path))
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(main))


def _run_function(function: FunctionCode, job: Job) -> None:
    sys.path[:], sys.argv = function.path, [""]
    call = pickle.loads(function.pickled)
    if function.backend is not None:
        torch.cuda.set_device(job.local_rank)
        dist.init_process_group(function.backend)
    call(job.rank)


def _run_spawned(children: SpawnedCode, job: Job) -> None:
    pickles = io.BytesIO(children.pickled[job.rank])
    # With this mark, multiprocessing refuses a script that spawns again as it is imported.
    vars(process.current_process())["_inheriting"] = True
    spawn.prepare(pickle.load(pickles))
    function, arguments = pickle.load(pickles)
    del vars(process.current_process())["_inheriting"]
    function(job.rank, *arguments)
