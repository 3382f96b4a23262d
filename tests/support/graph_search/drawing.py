"""Draws programs for 2 to 4 ranks, as Python source that any tracer can run.

Hypothesis draws a character for each step, which seeds all that the step does. So a failing
program shrinks by losing steps, and even the simplest draw is a program worth running.
"""

from collections import Counter
from dataclasses import dataclass
from random import Random

import torch
from hypothesis import strategies as st

from tests.support.graph_search import catalogue
from tests.support.graph_search.catalogue import GROUPS, MODES, NAMES
from tests.support.graph_search.script import Script

#: The share of programs that may use each feature. Leaving some out makes the others meet more.
FEATURES = {
    "sends": 0.55,
    "batches": 0.3,
    "coalesced": 0.4,
    "in place": 0.5,
    "odd waits": 0.4,
    "groups": 0.5,
    "writes": 0.75,
    "draws": 0.2,
    "attributes": 0.25,
    "autograd": 0.6,
    "requires_grad_": 0.15,
    "shared inputs": 0.25,
    "strided inputs": 0.2,
    "results in flight": 0.2,
    "slips": 0.1,
    "no grad": 0.25,
    "enable grad": 0.1,
    "inference": 0.35,
    "autocast": 0.25,
    "attention back end": 0.2,
}
#: Hypothesis also draws the constants of whichever modules are loaded. None lies in these ranges,
#: so a seeded search draws the same after any other test.
_STYLES = st.integers(7 * 10**15 + 1, 7 * 10**15 + 2**24 - 1)
#: From a list of numbers, Hypothesis would mostly make near copies of an earlier program.
_STEPS = st.text(st.characters(min_codepoint=0xE100, max_codepoint=0xE1FF), min_size=7, max_size=20)
_SHAPES = [(4, 4), (2, 4), (4,), (4,)]
_COLLECTIVES = ["all_reduce"] * 2 + ["all_gather", "reduce_scatter", "all_to_all", "broadcast"]


@dataclass(frozen=True)
class Program:
    sources: tuple
    #: What it was allowed to use, and what it does use.
    features: frozenset
    seen: frozenset

    def __repr__(self):
        ranks = (f"# rank {rank}\n{source}" for rank, source in enumerate(self.sources))
        return "\n".join([f"# {sorted(self.features)}", *ranks])


def programs(without=frozenset(), salt=""):
    """Searches with different salts begin with different programs."""
    styles = _STYLES.map(lambda style: f"{salt}{style}")
    return st.builds(write_program, styles, _STEPS, st.just(without))


def write_program(style, steps, without):
    rng = Random(f"{style} {steps[0]}")
    features = {name for name, share in FEATURES.items() if rng.random() < share} - without
    writer = _Writer(rng.choice([2, 2, 2, 3, 3, 4]), frozenset(features), rng)
    repeats = Counter()
    with torch.random.fork_rng(devices=[]):
        try:
            for step in steps:
                repeats[step] += 1
                writer.step(Random(f"{style} {step} {repeats[step]}"))
        finally:
            while writer.modes:
                writer.leave_mode(Random(style))
    sources = tuple(script.source(Random(style)) for script in writer.scripts)
    seen = writer.seen.union(*(script.seen for script in writer.scripts))
    return Program(sources, writer.features, frozenset(seen))


class _Writer:
    """Launches each transfer on all its ranks in one step, so that the ranks agree on an order."""

    def __init__(self, size, features, rng):
        self.features = features
        self.scripts = [Script(features) for _ in range(size)]
        self.modes = []
        self.seen = {f"{size} ranks", *features & {"shared inputs", "strided inputs"}}
        #: Whether all ranks do the same. Only then can the backward pass hold collectives.
        self.uniform = not features & {"sends", "batches"} and rng.random() < 0.7

    def step(self, rng):
        has = self.features.__contains__
        weights = {
            self.compute: 5,
            self.view: 2,
            self.collective: 3,
            self.wait: 2,
            self.write: 4 * has("writes"),
            self.draw: 2 * has("draws"),
            self.attribute: 3 * has("attributes"),
            self.use_gradient: 3 * has("autograd"),
            self.attend: 3 * has("attention back end"),
            self.send: 4 * has("sends"),
            self.batch: 2 * has("batches"),
            self.coalesced: 2 * has("coalesced"),
            self.in_place: 2 * has("in place"),
            self.wait_again: 2 * has("odd waits"),
            self.enter_mode: 4 * (len(self.modes) < 2 and any(map(has, MODES))),
            self.leave_mode: 7 * bool(self.modes),
        }
        [step] = rng.choices(list(weights), list(weights.values()))
        step(rng)

    def compute(self, rng):
        self._local(catalogue.COMPUTES, rng, "compute")

    def view(self, rng):
        self._local(catalogue.VIEWS, rng, "view")

    def write(self, rng):
        self._local(catalogue.WRITES, rng, "write")

    def draw(self, rng):
        self._local(catalogue.DRAWS, rng, "random draw")

    def attribute(self, rng):
        self._local(catalogue.ATTRIBUTES, rng, "attribute")

    def attend(self, rng):
        self._local([catalogue.ATTENTION], rng, "attention")

    def use_gradient(self, rng):
        if "requires_grad_" in self.features and rng.random() < 0.5:
            self._local(catalogue.AUTOGRAD, rng, "requires_grad_")
        else:
            self._local(catalogue.COMPUTES, rng, "compute", x="d")

    def wait(self, rng):
        for script, own in self._some(rng):
            if script.flights:
                script.wait(own.choice(script.flights), own)

    def wait_again(self, rng):
        for script, own in self._some(rng):
            script.wait_again(own)

    def enter_mode(self, rng):
        name = rng.choice([name for name in MODES if name in self.features])
        for script in self.scripts:
            script.write(f"with {MODES[name]}:")
            script.depth += 1
            script.write("pass")
        mode = eval(MODES[name], dict(NAMES))
        mode.__enter__()
        self.modes.append((name, mode))
        self.seen.add(name)

    def leave_mode(self, rng):
        name, mode = self.modes.pop()
        for script, own in self._each(range(len(self.scripts)), rng):
            # Some waits write their result, which torch refuses once it has left inference mode.
            while name == "inference" and script.flights:
                script.wait(script.flights[0], own)
            script.depth -= 1
        mode.__exit__(None, None, None)

    def collective(self, rng):
        kind = rng.choice(_COLLECTIVES)
        groups, size = self._groups(rng)
        shape = result = rng.choice(_SHAPES)
        if kind == "all_reduce":
            call = f"all_reduce({{x}}, {'sum' if self.uniform else rng.choice(['sum', 'max'])!r}"
        elif kind == "all_gather":
            call, result = f"all_gather_into_tensor({{x}}, {size}", (shape[0] * size, *shape[1:])
        elif kind == "reduce_scatter":
            call, shape, result = f"reduce_scatter_tensor({{x}}, 'sum', {size}", (size, 4), (1, 4)
        elif kind == "all_to_all":
            call = f"all_to_all_single({{x}}, {[1] * size}, {[1] * size}"
            shape = result = (size, 4)
        else:
            call = f"broadcast({{x}}, {rng.randrange(size)}"
        grad = self.uniform and kind != "broadcast"
        for script, own, group in self._members(groups, rng):
            x = script.buffer(shape, own, strided=kind in ("all_reduce", "broadcast"), grad=grad)
            stand_in = torch.ones(result) + script.tensors[x].sum()
            name = script.assign(f"c10d.{call.format(x=x)}, {group!r})", stand_in)
            script.launched(name, reads=[x], writes=[name])
            self.seen.add("differentiable collective" if stand_in.requires_grad else "collective")
        self._maybe_wait(rng)

    def in_place(self, rng):
        groups, size = self._groups(rng)
        shape, source = rng.choice(_SHAPES), None
        call = rng.choice(["all_reduce_({x}, 'sum', {g!r})", "broadcast_({x}, 1, {g!r})"])
        if rng.random() < 0.2:
            call = f"all_gather_into_tensor_out({{y}}, {size}, {{g!r}}, out={{x}})"
            shape, source = (size, 4), (1, 4)
        elif rng.random() < 0.2:
            call = f"reduce_scatter_tensor_out({{y}}, 'sum', {size}, {{g!r}}, out={{x}})"
            shape, source = (1, 4), (size, 4)
        for script, own, group in self._members(groups, rng):
            y = source and script.buffer(source, own)
            x = script.buffer(shape, own, filled=True, strided=not source)
            name = script.assign(f"c10d.{call.format(x=x, y=y, g=group)}", script.tensors[x])
            script.launched(name, reads=[y] if y else [], writes=[x])
        self.seen.add("collective in place")
        self._maybe_wait(rng)

    def coalesced(self, rng):
        groups, size = self._groups(rng)
        call, shape, result = rng.choice(
            [
                ("all_reduce_coalesced({}, 'sum'", (4,), (4,)),
                ("all_reduce_coalesced_({}, 'sum'", (4,), None),
                (f"all_gather_into_tensor_coalesced({{}}, {size}", (1, 4), (size, 4)),
                (f"reduce_scatter_tensor_coalesced({{}}, 'sum', {size}", (size, 4), (1, 4)),
            ]
        )
        for script, own, group in self._members(groups, rng):
            parts = [script.buffer(shape, own, filled=not result) for _ in range(2)]
            whole = script.assign(f"c10d.{call.format(_listed(parts))}, {group!r})")
            for index, part in enumerate(parts):
                stand_in = torch.ones(result) if result else script.tensors[part]
                name = script.assign(f"{whole}[{index}]", stand_in)
                script.launched(name, reads=[part], writes=[name])
        self.seen.add("coalesced collective")
        self._maybe_wait(rng)

    def send(self, rng):
        group = rng.choice(self._groups(rng)[0])
        for rank, part in self._message(group, rng):
            self._launch_part(self.scripts[rank], part, group, rng)
        self.seen.add("send")
        self._maybe_wait(rng)

    def batch(self, rng):
        group = rng.choice(self._groups(rng)[0])
        parts = [part for _ in range(rng.randint(2, 3)) for part in self._message(group, rng)]
        for rank, script in enumerate(self.scripts):
            own = [part for owner, part in parts if owner == rank]
            if not own or rng.random() < 0.15:
                for part in own:
                    self._launch_part(script, part, group, rng)
                continue
            calls, peers, tags, shapes = map(list, zip(*own, strict=True))
            names = []
            for call, shape in zip(calls, shapes, strict=True):
                name = self._end(script, call, shape, rng)
                if script.clashes(name, names) and rng.random() < 0.9:
                    name = script.assign(f"a.new_ones({shape})", torch.ones(shape))
                names.append(name)
            text = f"c10d.batch_p2p_ops({calls}, {peers}, {tags}, {_listed(names)}, {group!r})"
            whole = script.assign(text)
            for index, (call, name) in enumerate(zip(calls, names, strict=True)):
                self._in_flight(script, f"{whole}[{index}]", call, name)
            self.seen.add("batch")
        self._maybe_wait(rng)

    def _message(self, group, rng):
        members = GROUPS[len(self.scripts)][int(group)]
        sender, receiver = rng.sample(range(len(members)), 2)
        tag, shape = rng.choice([0, 0, 1]), rng.choice(_SHAPES)
        return [
            (members[sender], ("isend", receiver, tag, shape)),
            (members[receiver], ("irecv", sender, tag, shape)),
        ]

    def _launch_part(self, script, part, group, rng):
        call, peer, tag, shape = part
        name = self._end(script, call, shape, rng)
        self._in_flight(script, f"c10d.{call}({name}, {peer}, {tag}, {group!r})", call, name)

    def _end(self, script, call, shape, rng):
        name = script.buffer(shape, rng, filled=call == "irecv")
        if call == "isend":
            script.clear_storage(name, rng)
        return name

    def _in_flight(self, script, text, call, name):
        if call == "isend":
            script.launched(script.assign(text), reads=[name], is_send=True)
        else:
            script.launched(script.assign(text, script.tensors[name]), writes=[name])

    def _maybe_wait(self, rng):
        """Most code waits at once, and leaves the overlap to a pass."""
        if rng.random() < 0.55:
            for script, own in self._each(range(len(self.scripts)), rng):
                while script.flights:
                    script.wait(own.choice(script.flights), own)

    def _local(self, templates, rng, feature, x=None):
        template = rng.choice(templates)
        for script, own in self._some(rng):
            if script.attempt(template, own, x):
                self.seen.add(feature)

    def _groups(self, rng):
        """The names of some groups with no member in common, and their size."""
        size = len(self.scripts)
        choices = ["0"]
        if "groups" in self.features:
            choices += {2: ["1"], 3: ["1"], 4: ["1", "23", "45"]}[size]
            choices += ["2", "3"] if size > 2 and not self.uniform else []
        names = rng.choice(choices)
        self.seen.add("default group" if names == "0" else "other group")
        return names, len(GROUPS[size][int(names[0])])

    def _members(self, groups, rng):
        ranks = {rank: name for name in groups for rank in GROUPS[len(self.scripts)][int(name)]}
        return [
            (script, own, name)
            for (script, own), name in zip(self._each(ranks, rng), ranks.values(), strict=True)
        ]

    def _some(self, rng):
        size = len(self.scripts)
        alone = not self.uniform and rng.random() < 0.25
        return self._each([rng.randrange(size)] if alone else range(size), rng)

    def _each(self, ranks, rng):
        """Equal generators keep ranks alike for as long as their scripts are."""
        seed = rng.getrandbits(32)
        return [(self.scripts[rank], Random(seed)) for rank in ranks]


def _listed(names):
    return f"[{', '.join(names)}]"
