"""Tries one program: whatever `verify` proves of it, real gloo ranks must bear out."""

import difflib
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

import numpy as np
import torch

from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from tests.support.gloo_pool import GlooPool, RankRaised, RanksHung
from tests.support.graph_search.catalogue import GROUPS
from tests.support.graph_search.reordering import move, order_of, put_in_order
from tests.support.graph_search.running import pack, run_rank
from tests.support.graph_search.tracing import WAYS, Unusable, trace

#: How many random moves are tried on a program. Those that are proved add up to one reorder.
MOVES = 3


class Disagreement(AssertionError):
    def __init__(self, kind, text):
        super().__init__(f"{kind}: {text}")
        self.kind = kind


class Judge(ExitStack):
    """Keeps a pool for each world size, and counts what the trials covered."""

    def __init__(self, **pool_options):
        super().__init__()
        self.pools = {size: self.enter_context(GlooPool(size, **pool_options)) for size in GROUPS}
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.counts = Counter()
        self._tried = set()

    def try_program(self, way, program):
        """Raises `Disagreement` if a proof is wrong, or the pass's output is not proved."""
        try:
            counts = _Trial(self, program, way, Random(repr(program))).run()
        except Unusable:
            counts = Counter(["unusable"])
        except Disagreement:
            self.pools[len(program.sources)].stop()
            raise
        if (way, program) not in self._tried:
            self._tried.add((way, program))
            self.counts += counts


class _Trial:
    def __init__(self, judge, program, way, rng):
        self.program, self.name, self.way, self.rng = program, way, WAYS[way], rng
        self.size = len(program.sources)
        self.pool, self.folder = judge.pools[self.size], judge.folder
        self.traced = trace(program, self.way)
        self.graphs = [each.graph for each in self.traced]
        self.first = list(map(order_of, self.graphs))
        self.before = self._subject("before") if self.way.saved else snapshot(self.graphs)
        self.packed = self._pack()
        self.expected = None
        self.counts = Counter(["programs"])

    def run(self):
        verdict = self._verdict(self.before)
        self.counts[f"{verdict} baselines"] += 1
        # A graph that is unknown on its own may still be proved against a baseline.
        if verdict == "refuted" or (verdict == "unknown" and not self._is_proved()):
            return self.counts
        if verdict == "proved":
            self._run_baseline()
        if self._walk(alone=verdict == "proved" and self.rng.random() < 0.25):
            self._compare("at random")
        self._restore()
        live = snapshot(self.graphs) if self.way.saved else self.before
        config = PassConfig(max_memory_growth=self.rng.choice([None, None, 0.05]))
        for graph in self.graphs:
            AutoOverlapPass().reorder(graph, config)
        if self._moved():
            # The pass knows what the live graph shows, which may be more than its archive does.
            if self._verdict(self.graphs, live) != "proved":
                raise self._fault("pass not proved", str(self.report))
            self._compare("by the pass")
        if self.counts["reorders"]:
            self.counts.update([self.name, *self.program.seen])
        return self.counts

    def _walk(self, alone):
        """With `alone`, each rank's move is proved with no sight of its peers."""
        for _ in range(MOVES):
            kept = list(map(order_of, self.graphs))
            seed, everywhere = self.rng.getrandbits(32), self.rng.random() < 0.6 and not alone
            ranks = range(self.size) if everywhere else [self.rng.randrange(self.size)]
            for rank in ranks:
                move(self.graphs[rank], Random(seed))
            after = self._subject("after")
            if alone:
                verdict = self._verdict(after[ranks[0]], self.before[ranks[0]])
            else:
                verdict = self._verdict(after, self.before)
            self.counts[f"{verdict} moves"] += 1
            if verdict != "proved":
                for rank in ranks:
                    put_in_order(self.graphs[rank], kept[rank])
        self.counts["proved rank by rank"] += alone and self._moved()
        return self._moved()

    def _restore(self):
        for graph, order in zip(self.graphs, self.first, strict=True):
            put_in_order(graph, order)

    def _is_proved(self):
        return self._verdict(self._subject("after"), self.before) == "proved"

    def _moved(self):
        return list(map(order_of, self.graphs)) != self.first

    def _subject(self, name):
        if not self.way.saved:
            return self.graphs
        paths = [self.folder / f"{name}{rank}.pt2" for rank in range(self.size)]
        for each, path in zip(self.traced, paths, strict=True):
            torch.export.save(each.exported, path)
        return paths

    def _verdict(self, subject, against=None):
        options = {}
        if isinstance(subject, list) and not self.way.on_fake_group:
            groups = list(enumerate(GROUPS[self.size]))
            options["groups"] = [
                {str(name): members for name, members in groups if rank in members}
                for rank in range(self.size)
            ]
        self.report = verify(subject, against, "graph", transport="gloo", **options)
        return str(self.report.verdict)

    def _pack(self):
        return [pack(each.graph, each.inputs) for each in self.traced]

    def _run(self, packed, what, backward):
        try:
            return self.pool.run(run_rank, packed, self.rng.randrange(self.size), backward)
        except RanksHung as error:
            raise self._fault(f"{what} hangs", str(error)) from None
        except RankRaised as error:
            if what == "baseline" and _is_a_bad_trace(str(error)):
                raise Unusable(str(error).splitlines()[-1]) from None
            raise self._fault(f"{what} raises", str(error)) from None

    def _run_baseline(self):
        if self.expected is None:
            self.expected = self._run(self.packed, "baseline", backward=True)

    def _compare(self, how):
        self._run_baseline()
        backward = all(seen.gradients is not None for seen in self.expected)
        found = self._run(self._pack(), "reorder", backward)
        for rank, (old, new) in enumerate(zip(self.expected, found, strict=True)):
            if lost := old.differentiable - new.differentiable:
                raise self._fault("lost gradient", f"{min(lost)} on rank {rank}, reordered {how}")
            for name, bits in old.exact.items():
                if bits != new.exact[name]:
                    text = f"{name} on rank {rank}, reordered {how}:\n{bits}\n{new.exact[name]}"
                    raise self._fault("other bits", text)
            if backward and not self._close(old.gradients, new.gradients):
                text = f"rank {rank}, reordered {how}:\n{old.gradients}\n{new.gradients}"
                raise self._fault("other gradients", text)
        self.counts.update(["reorders", f"reordered {how}"])
        self.counts["gradients"] += backward and any(seen.gradients for seen in found)

    def _close(self, old, new):
        """Autograd adds up a gradient's parts in the order of the forward pass, so they round."""
        if new is None or old.keys() != new.keys():
            return False
        share = 0.05 if "autocast" in self.program.seen else 1e-4
        return all(
            np.allclose(new[name], each, 0, share * (1 + np.abs(each).max()), equal_nan=True)
            for name, each in old.items()
        )

    def _fault(self, kind, text):
        parts = [text, f"Traced with {self.name}; {sorted(self.program.features)}"]
        for rank, ((old, _), (new, _)) in enumerate(zip(self.packed, self._pack(), strict=True)):
            parts.append(f"# rank {rank}\n{_changes(old.source, new.source)}")
        return Disagreement(kind, "\n".join(parts))


def _is_a_bad_trace(traceback):
    """An operator refused its arguments, as when a trace has lost a `detach`.

    No claim is about that. What gloo refuses, such as sizes that do not match, is a false proof.
    """
    return (
        'File "<string>"' in traceback and "gloo" not in traceback.rpartition("Error: ")[2].lower()
    )


def _changes(old, new):
    """The baseline's code, with `-` where a line left and `+` where it went."""
    lines = [[line.partition(";")[0] for line in code.strip().splitlines()] for code in (old, new)]
    return "\n".join(line for line in difflib.ndiff(*lines) if not line.startswith("?"))
