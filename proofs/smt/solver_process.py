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


def _reply(script: str, values: list[str], seconds: float, seed: int) -> dict[str, Any]:
    # A fresh context makes the answer independent of earlier questions.
    solver = z3.Solver(ctx=z3.Context())
    solver.set(timeout=int(seconds * 1000) + 1, random_seed=seed)
    solver.from_string(script)
    status = str(solver.check())
    if status == "unknown":
        reason = solver.reason_unknown()
        return {"status": status, "reason": "timeout" if reason == "canceled" else reason}
    found = dict.fromkeys(values if status == "sat" else (), 0)  # a model omits what is free
    if found:
        model = solver.model()
        for constant in model.decls():
            if (name := constant.name()) in found:
                value = model[constant]
                found[name] = int(z3.is_true(value)) if z3.is_bool(value) else value.as_long()
    return {"status": status, "values": found}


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
        faulthandler.dump_traceback_later(question["seconds"] + 2, exit=True)
        try:
            reply = _reply(**question)
        except z3.Z3Exception as error:
            spent = any(word in str(error) for word in ("canceled", "memory"))
            reply = {"status": "unknown", "reason": str(error)} if spent else {"error": str(error)}
        faulthandler.cancel_dump_traceback_later()
        print(f"\n{mark}{json.dumps(reply)}", flush=True)  # other output may lack its line end


if __name__ == "__main__":
    _serve(sys.argv[1])
