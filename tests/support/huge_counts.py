"""Checks small files in which a count, a size or a range has become huge. Run it under caps:

    python -m tests.support.huge_counts KIND FOLDER [EVERY]

It prints how many files it checked, of which it takes one in EVERY. None may cost much.
"""

import contextlib
import itertools
import json
import re
import signal
import sys
import zipfile
from pathlib import Path

import numpy as np

from schedproof import InputError, verify
from schedproof.api import drawable
from schedproof.core.megakernel import MhcLayer, plan_mhc, plan_moe
from schedproof.pictures.layout import lay_out
from schedproof.running.gate import request_of
from schedproof.specs.megakernel.config import TASK, WORDS
from schedproof.specs.megakernel.image import HEADER, encode_image
from schedproof.specs.megakernel.image_folder import image_name
from tests.support import fuzz
from tests.support.megakernel import UDMA, tiny
from tests.support.plans import document

_CPU_SECONDS = 3


def _texts(text, numbers):
    """Each number is replaced alone, and then together with its equals."""
    found = list(re.finditer(r'(?<![\w."])\d+(?![\w."])', text))
    for number in numbers:
        for each in found:
            yield f"{text[: each.start()]}{number}{text[each.end() :]}"
        for old in dict.fromkeys(each[0] for each in found):
            yield re.sub(rf'(?<![\w."]){old}(?![\w."])', str(number), text)


def plan(folder):
    data = document()
    data["tasks"][0] |= {"cost": 2, "id": 7, "accumulates": [["y", 3, 5]]}
    data["tasks"][1]["needs"] = data["queues"]["dma"] = [7]
    for text in _texts(json.dumps(data), [10**9, 2**63 - 1, 10**300]):
        (folder / "plan.json").write_text(text)
        yield folder / "plan.json"


def pt2(folder):
    fuzz.pt2(folder)
    with zipfile.ZipFile(folder / "m.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    (model,) = (name for name in entries if name.endswith("models/model.json"))
    for text in _texts(entries[model].decode(), [10**9, 2**61]):
        with zipfile.ZipFile(folder / "m.pt2", "w") as archive:
            for name, content in (entries | {model: text}).items():
                archive.writestr(name, content)
        yield folder / "m.pt2"


def images(folder):
    """A word changes in every rank, and in every task of one type, so that they still agree."""
    layers = [plan_moe(tiny(backward=True)), plan_moe(tiny(mode="pull"))]
    layers += [plan_moe(tiny(**UDMA))]
    layers += [plan_mhc(MhcLayer(tokens=64, cube_cores=2, backward=b)) for b in (False, True)]
    for number, configs in enumerate(layers):
        (here := folder / str(number)).mkdir()
        originals = [np.frombuffer(encode_image(config), "<u4") for config in configs]
        for places, value in itertools.product(_words(configs[0]), (2**27, 2**31 - 16)):
            for rank, original in enumerate(originals):
                changed = original.copy()
                changed[places] = value
                (here / image_name(rank)).write_bytes(changed.tobytes())
            yield here


def _words(config):
    capacity, events = config.task_capacity, config.event_capacity
    thresholds = HEADER.itemsize // 4
    tasks = thresholds + events
    lengths = tasks + capacity * TASK.itemsize // 4 + 4 * events
    dynamic = lengths + 4 + 3 * capacity
    yield from (*range(thresholds), *range(lengths, lengths + 5), *range(dynamic, dynamic + 4), -8)
    yield from range(-6 * len(config.worker_queues or ()), 0)
    yield thresholds + np.flatnonzero(config.thresholds)
    table = config.tasks.view("<u4").reshape(capacity, -1)
    for kind in np.unique(table[:, 0]):
        rows = np.flatnonzero(table[:, 0] == kind)
        for word, name in enumerate(WORDS):
            if table[rows, word].any() or "." not in name:
                yield tasks + rows * len(WORDS) + word


def main(kind, folder, every="1"):
    checked = 0
    for path in itertools.islice(globals()[kind](Path(folder)), 0, None, int(every)):
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)  # which ends the process
        with contextlib.suppress(InputError):
            verify(path, engine="auto" if kind == "plan" else "graph")
            drawn, schedule = drawable(path, request_of({}))
            lay_out(drawn.lower(schedule, {}))
        signal.setitimer(signal.ITIMER_PROF, 0)
        checked += 1
    print(checked)


if __name__ == "__main__":
    main(*sys.argv[1:])
