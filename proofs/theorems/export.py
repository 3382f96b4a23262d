"""Writes the theorems' obligations as SMT-LIB files, for a solver other than ours to judge."""

import re
from collections.abc import Iterator
from pathlib import Path

from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.smtlib import Encoding, script
from schedproof.proofs.theorems.table import THEOREMS
from schedproof.specs.errors import InputError
from schedproof.specs.io.staging import replacing

_LINEARISED = "nothing, since each product is an unknown of its own"
#: Each encoding's logic, and what `sat` means in it.
_FORMS: dict[Encoding, tuple[str, str]] = {
    "native": ("QF_NIA", "the obligation is false"),
    "linear": ("QF_LIA", _LINEARISED),
    "wide": ("QF_LIA", _LINEARISED),
}


def write_smtlib(name: str, folder: Path) -> None:
    """Writes a theorem's queries as `THEOREM.NUMBER-OBLIGATION.ENCODING.smt2` in `folder`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make the folder: {error.strerror or error}") from None
    for number, obligation in enumerate(THEOREMS[name].obligations(), 1):
        slug = re.sub(r"[^A-Za-z0-9]+", "-", obligation.name)
        for encoding in _FORMS:
            text = "".join(f"{line}\n" for line in _query(name, obligation, encoding))
            with replacing(folder / f"{name}.{number:02}-{slug}.{encoding}.smt2") as stream:
                stream.write(text.encode())


def _query(name: str, obligation: Obligation, encoding: Encoding) -> Iterator[str]:
    logic, sat = _FORMS[encoding]
    query = script(obligation.failure(), encoding)
    comments = [
        f"{name}, {obligation.name}: {obligation.sentence}",
        "unsat means: the obligation holds for all integers that meet its hypotheses",
        f"sat means: {sat}",
        *(f"{symbol} is {variable}" for variable, symbol in query.symbols.items()),
    ]
    for comment in comments:
        yield f"; {' '.join(comment.split())}"  # a line break would end the comment
    yield from ("(set-info :smt-lib-version 2.6)", f"(set-logic {logic})")
    yield from (query.text, "(check-sat)", "(exit)")
