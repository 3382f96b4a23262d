"""The text of one query, in which every name is made up here."""

from collections.abc import Hashable, Sequence

from schedproof.specs.values.program import View


def bits(view: View) -> int:
    """A cell may hold any value, and yet 8 bits do for it.

    A counterexample needs only to keep apart the pairs of cells that a query compares. For 256
    values to be too few, there would have to be over 32,000 pairs, which no query may have.
    """
    return 8 * view.itemsize


def word(width: int) -> str:
    return f"(_ BitVec {width})"


class ValueScript:
    def __init__(self) -> None:
        self.lines = ["(declare-sort Who 0)(declare-sort Call 0)"]
        self._names: dict[Hashable, str] = {}

    def free(self, key: Hashable, result: str, *arguments: tuple[str, str]) -> str:
        """Applies an uninterpreted function, one for each `key`, to pairs of sort and term."""
        sorts = " ".join(sort for sort, _ in arguments)
        if (key, result, sorts) not in self._names:
            name = self._names[key, result, sorts] = f"u{len(self.lines)}"
            self.lines.append(f"(declare-fun {name} ({sorts}) {result})")
        name = self._names[key, result, sorts]
        return f"({name} {' '.join(term for _, term in arguments)})" if arguments else name

    def fresh(self, sort: str) -> str:
        return self.free(len(self.lines), sort)

    def define(self, parameters: Sequence[tuple[str, str]], result: str, body: str) -> str:
        name, listed = f"d{len(self.lines)}", "".join(f"({n} {sort})" for sort, n in parameters)
        self.lines.append(f"(define-fun {name} ({listed}) {result} {body})")
        return name

    def require(self, formula: str) -> None:
        self.lines.append(f"(assert {formula})")
