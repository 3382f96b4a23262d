"""Lets Z3 decide each question once, since many tests lower to the very same questions.

An answer depends only on its question, unless the clock ends the search. So a question with little
time is always asked, and only `sat` and `unsat` are kept.
"""

import json
from hashlib import sha256

from schedproof.proofs.smt import solver

_AMPLE_SECONDS = 30
_ask = solver._Child.ask
_replies = {}


def ask_once(child, question, seconds):
    """Stands in for `_Child.ask`."""
    key = sha256(json.dumps(question | {"seconds": None}).encode()).digest()
    if key in _replies and seconds >= _AMPLE_SECONDS:
        return json.loads(_replies[key])
    reply = _ask(child, question, seconds)
    if reply and reply.get("status") in ("sat", "unsat"):
        _replies[key] = json.dumps(reply)
    return reply
