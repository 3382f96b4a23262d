"""One routing of tokens to experts, and the packed buffers that it gives."""

from itertools import accumulate

import numpy as np

from schedproof.core.megakernel.executor.offsets import next_start
from schedproof.specs.errors import InputError
from schedproof.specs.plan.columns import Ints


class Routing:
    """A *copy* is one (rank, token, choice), numbered in that order. It lies at its *home* rank,
    by expert, and is received by its expert's *owner*, by local expert and then by home."""

    def __init__(self, experts: Ints, *, local_experts: int, most_tokens: int) -> None:
        self.ranks, tokens, top_k = experts.shape
        self.local_experts, self.most_tokens = local_experts, most_tokens
        total = self.ranks * local_experts
        if tokens > most_tokens:
            raise InputError(f"a rank has {tokens} tokens, but was planned for {most_tokens}")
        if ((experts < 0) | (experts >= total)).any():
            raise InputError(f"routing names an expert that is not from 0 to {total - 1}")
        if (np.diff(np.sort(experts)) == 0).any():
            raise InputError("routing sends a token to one expert twice")
        self._expert = experts.ravel()
        self._home = np.arange(self.ranks).repeat(tokens * top_k)
        counts = np.bincount(self._home * total + self._expert, minlength=self.ranks * total)
        #: These three are indexed by (home, owner, local expert).
        self.counts = counts.reshape(self.ranks, self.ranks, local_experts)
        self.at_home = np.stack([_packed(sent) for sent in self.counts])
        received = [_packed(self.counts[:, owner].T).T for owner in range(self.ranks)]
        self.at_owner = np.stack(received, axis=1)

    def group_list(self, owner: int) -> Ints:
        """Where each local expert's rows end."""
        ends: Ints = next_start(self.at_owner[-1, owner], self.counts[-1, owner])
        return ends

    # What follows finds rows by sorting and counting, and never by the offsets above, so that
    # wrong offsets show as wrong numbers or as undeclared accesses.

    def sent(self, home: int) -> Ints:
        """The copy in each row of a rank's own buffers."""
        return self._by_expert(self._home == home)

    def received(self, owner: int) -> Ints:
        """The copy in each row of the buffers of a rank's experts."""
        return self._by_expert(self._expert // self.local_experts == owner)

    def logical_sent(self, home: int) -> Ints:
        """Each packed row's logical row: (global expert, row < S)."""
        return _spread(self.counts[home], self.most_tokens)

    def logical_received(self, owner: int) -> Ints:
        """The same for a buffer that transfers cut: (local expert, home, row < S)."""
        return _spread(self.counts[:, owner].T, self.most_tokens)

    def logical_activations(self, owner: int) -> Ints:
        """The same for a buffer that SwiGLU cuts: (local expert, row < ep * S)."""
        return _spread(self.counts[:, owner].sum(0), self.ranks * self.most_tokens)

    def _by_expert(self, chosen: np.typing.NDArray[np.bool_]) -> Ints:
        copies = np.flatnonzero(chosen)
        return copies[np.argsort(self._expert[copies], kind="stable")]


def _packed(counts: Ints) -> Ints:
    starts = list(accumulate(counts.ravel().tolist(), next_start, initial=0))
    return np.array(starts[:-1], np.int64).reshape(counts.shape)


def _spread(counts: Ints, room: int) -> Ints:
    return np.flatnonzero(np.arange(room) < counts.reshape(-1, 1))
