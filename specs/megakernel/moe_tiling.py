"""How the MoE kernel's tiles cover a rank's S tokens, which no field of an image holds.

On the device, tile k of height h takes rows k * h up to (k + 1) * h of the range that routing gave
it, cut at that range's end. One that starts past the end only signals. So a transfer tile that
reaches past S touches no row past S, and rows that no tile reaches are left out without a hang.
Upstream rounds the number of transfer tiles up, but the number of SwiGLU tiles down.
"""

from dataclasses import dataclass
from math import isqrt

#: A transfer finds its tile's end in a signed 32-bit count of elements.
_MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Tiling:
    """How one expert's rows are cut into tasks."""

    tiles: int
    height: int

    @classmethod
    def covering(cls, rows: int, height: int) -> "Tiling":
        return cls(-(-rows // height), height)

    @property
    def rows(self) -> int:
        return self.tiles * self.height


@dataclass(frozen=True, kw_only=True)
class Coverage:
    dispatch: Tiling
    swiglu: Tiling
    combine: Tiling
    ranks: int
    experts: int
    #: S times top-k.
    rows: int
    hidden: int

    @property
    def tokens(self) -> int:
        """The most tokens a rank for which every stage reaches every row, under any routing."""
        return min(self.dispatch.rows, self.combine.rows, -(-self.swiglu.rows // self.ranks))

    @property
    def reach(self) -> int:
        """Where the last tile of a transfer ends, before the device cuts it."""
        return max(self.dispatch.rows, self.combine.rows)

    def doubt(self) -> str:
        """Why these are not the tiles of a layer whose rows they all reach, if so."""
        tokens, transfers = self.tokens, (self.dispatch, self.combine)
        exact = self.swiglu.rows == self.ranks * tokens and all(
            tiling == Tiling.covering(tokens, tiling.height) for tiling in transfers
        )
        if exact and self._has_top_k(tokens):
            if self.reach * self.hidden > _MAX_ELEMENTS:
                return (
                    f"transfer tiles reach row {self.reach:,}, and at {self.hidden:,} elements a "
                    "row that overflows the 32-bit count with which the device cuts the last tile"
                )
            return ""
        if short := self._shortfall():
            return f"the descriptors are those of {short}"
        if not exact:
            return (
                f"dispatch, combine and SwiGLU tiles cover {self.dispatch.rows}, "
                f"{self.combine.rows} and {self.swiglu.rows / self.ranks:g} rows a source and "
                "expert"
            )
        return (
            f"the tiles cover {tokens} tokens a rank, which times no top-k gives the "
            f"{self.rows} rows of the tensors: does each tile height divide the tokens?"
        )

    def assumption(self) -> str:
        bound = f"a rank has at most {self.tokens:,} tokens"
        short = self._shortfall()
        return f"{bound}: the same descriptors also fit {short}" if short else bound

    def _has_top_k(self, tokens: int) -> bool:
        return self.rows % tokens == 0 and self.rows // tokens <= self.experts

    def _shortfall(self) -> str:
        """A layer for which upstream makes these very tiles, though they leave rows out."""
        small = [k for k in range(1, min(isqrt(self.rows), self.experts) + 1) if not self.rows % k]
        for tokens in sorted({*small, *(self.rows // k for k in small)}):
            most = self.ranks * tokens
            if (
                self._has_top_k(tokens)
                and 0 < most - self.swiglu.rows < self.swiglu.height
                and all(
                    t == Tiling.covering(tokens, t.height) for t in (self.dispatch, self.combine)
                )
            ):
                return (
                    f"a layer of {tokens:,} tokens a rank, in which an expert can receive "
                    f"{most:,} rows and SwiGLU leaves out all but the first {self.swiglu.rows:,}"
                )
        return ""
