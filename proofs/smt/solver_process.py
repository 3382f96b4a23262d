"""The child of `solver.py`: one JSON question a line in, one marked JSON reply a line out.

It runs as a script and imports nothing of ours, so that it starts quickly.
"""

import faulthandler
import json
import os
import queue
import sys
import threading
from typing import Any

import z3


def _solver(logic: str, context: Any) -> Any:
    """Z3's default for arithmetic changes its method after so many seconds, so it is not used."""
    if logic == "states":  # the default is far quicker on bit vectors and on a long `distinct`
        return z3.Solver(ctx=context)
    if logic == "linear":
        return z3.SimpleSolver(ctx=context)
    # The steps of Z3's own method for products, without its timers.
    steps = [
        z3.With("simplify", ctx=context),
        z3.With("propagate-values", ctx=context),
        z3.With("solve-eqs", ctx=context),
        z3.With("ctx-simplify", max_depth=30, max_steps=5_000_000, ctx=context),
        z3.With("simplify", pull_cheap_ite=True, local_ctx=True, ctx=context),
        z3.With("elim-uncnstr", ctx=context),
        z3.With("cofactor-term-ite", ctx=context),
        z3.With("simplify", som=True, ctx=context),
        z3.With("smt", ctx=context),
    ]
    return z3.Then(*steps, ctx=context).solver()


def _reply(
    script: str, values: list[str], limit: int | None, seed: int, logic: str
) -> dict[str, Any]:
    # A fresh context makes the answer independent of earlier questions.
    solver = _solver(logic, z3.Context())
    solver.set(rlimit=limit or 0, random_seed=seed)
    solver.from_string(script)
    status = str(solver.check())
    steps = int(dict(iter(solver.statistics())).get("rlimit count", 0))
    if status == "unknown":
        return {"status": status, "reason": solver.reason_unknown(), "steps": steps}
    found = dict.fromkeys(values if status == "sat" else (), 0)  # a model omits what is free
    if found:
        model = solver.model()
        for constant in model.decls():
            if (name := constant.name()) in found:
                value = model[constant]
                found[name] = int(z3.is_true(value)) if z3.is_bool(value) else value.as_long()
    return {"status": status, "values": found, "steps": steps}


def _listen(lines: queue.SimpleQueue[bytes]) -> None:
    """The input ends when the parent does, however it dies, and then so must the work."""
    for line in sys.stdin.buffer:
        lines.put(line)
    os._exit(0)


def _serve(mark: str) -> None:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(lines,), daemon=True).start()
    while True:
        question = json.loads(lines.get())
        # A fork of the parent may hold the input open, and then nobody else ends an overrun.
        faulthandler.dump_traceback_later(question.pop("seconds") + 2, exit=True)
        try:
            reply = _reply(**question)
        except z3.Z3Exception as error:
            spent = any(word in str(error) for word in ("canceled", "memory"))
            reply = {"status": "unknown", "reason": str(error)} if spent else {"error": str(error)}
        faulthandler.cancel_dump_traceback_later()
        print(f"\n{mark}{json.dumps(reply)}", flush=True)  # other output may lack its line end


if __name__ == "__main__":
    _serve(sys.argv[1])
