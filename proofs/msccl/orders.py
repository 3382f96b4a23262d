"""The order in which a sum was added up. Rounded addition commutes, but does not associate."""

_LONGEST_TEXT = 300


class Orders:
    """Numbers each tree of additions, so that two trees are alike just if their numbers are.

    A number below `gpus` is that gpu's input. No tree says which chunk of it: in a right allreduce,
    all the terms of an output chunk are the chunk of the same index.
    """

    def __init__(self, gpus: int) -> None:
        self._gpus = gpus
        self._numbers: dict[tuple[int, int], int] = {}

    def added(self, ours: int, theirs: int) -> int:
        operands = min(ours, theirs), max(ours, theirs)
        return self._numbers.setdefault(operands, self._gpus + len(self._numbers))

    def written(self, order: int) -> str:
        """Such as `(gpu0 + gpu1) + gpu2`. Of a very long sum, only the end."""
        operands = list(self._numbers)
        text = ""
        pending: list[int | str] = [order]
        while pending and len(text) < _LONGEST_TEXT:
            part = pending.pop()
            if isinstance(part, str):
                text = part + text
            elif part < self._gpus:
                text = f"gpu{part}{text}"
            else:
                left, right = operands[part - self._gpus]
                if left < self._gpus <= right:
                    left, right = right, left
                pending += [left, " + ", right] if part == order else ["(", left, " + ", right, ")"]
        return f"...{text}" if pending else text
