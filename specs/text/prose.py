"""Small pieces of English for messages."""

from collections.abc import Iterable, Sequence


def counted(number: int, noun: str, plural: str = "") -> str:
    """`counted(2000, "task")` is "2,000 tasks"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], *, total: int = 0, most: int = 4) -> str:
    """ "a, b and c", or the first few and how many more there are out of `total`."""
    parts = list(names[:most])
    rest = max(total, len(names)) - len(parts)
    if rest:
        parts.append(f"{rest:,} more")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def clipped(text: str, most: int = 200) -> str:
    """`text`, without its middle if it is long."""
    return text if len(text) <= most else f"{text[: most // 2]}...{text[3 - most // 2 :]}"


def encodable(text: str) -> str:
    """Escapes the lone surrogates that stand for a name's bytes, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escapes control characters, so that a name cannot forge a line or steer the terminal.

    Nor can it give an order to GitHub's runner, which obeys a leading `::`, and `##[` anywhere.
    """
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    if text.lstrip().startswith("::"):
        text = text.replace(":", r"\x3a", 1)
    return text.replace("##[", r"##\x5b")


def ranks_named(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(set(ranks))]
    return f"rank{'s' * (len(numbers) > 1)} {listed(numbers)}"


def figure(number: float) -> str:
    """To three digits, or to the whole number if that has more."""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def duration(time: float) -> str:
    """A simulated time, to six digits, or to the whole number if that has up to fifteen."""
    return f"{time:,.0f}" if 1e5 <= time < 1e15 else f"{time:,.6g}"


def byte_size(size: int) -> str:
    """`byte_size(1536)` is "1.5 KiB"."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{figure(size / (1 << power))} {unit}"
    return counted(size, "byte")
