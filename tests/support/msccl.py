"""MSCCL algorithms as plain dicts: generators, an XML writer, and a simulation of the runtime.

The simulation shares nothing with the product. It moves numbers through bounded queues, and finds
races with vector clocks. Like the runtime's kernel it runs transfers, not steps.
"""

import random
from collections import defaultdict
from xml.etree import ElementTree

import numpy as np

from schedproof.proofs.msccl.check import check_algorithm
from schedproof.proofs.settings import Settings
from schedproof.specs.io.files import MAX_BYTES
from schedproof.specs.msccl.xml_file import read_algorithm

SENDS, RECEIVES = {"s", "rcs", "rrs", "rrcs"}, {"r", "rcs", "rrs", "rrc", "rrcs"}
READS = {"s", "rrs", "rrc", "rrcs", "cpy", "re"}
WRITES = {"r", "rcs", "rrc", "rrcs", "cpy", "re"}


def step(type, src="i0", dst=None, *, cnt=1, dep=(-1, -1), hasdep=0):
    """`step("cpy", "i0", "o2")`. The destination defaults to the source."""
    dst = dst or src
    places = {"srcbuf": src[0], "srcoff": int(src[1:]), "dstbuf": dst[0], "dstoff": int(dst[1:])}
    return {"type": type, **places, "cnt": cnt, "depid": dep[0], "deps": dep[1], "hasdep": hasdep}


def tb(*steps, send=-1, recv=-1, chan=0):
    return {"send": send, "recv": recv, "chan": chan, "steps": list(steps)}


def algo(coll, chunks, gpus, **attributes):
    head = {"proto": "Simple", "nchannels": 1, "nchunksperloop": chunks, "ngpus": len(gpus)}
    head |= {"coll": coll, "inplace": 0, "outofplace": 1, "minBytes": 0, "maxBytes": 1024}
    return {**head, **attributes, "gpus": gpus}


def xml(algorithm):
    def attributes(fields):
        return " ".join(f'{k}="{v}"' for k, v in fields.items() if not isinstance(v, list))

    size = algorithm["nchunksperloop"]
    lines = [f"<algo {attributes(algorithm)}>"]
    for id, blocks in enumerate(algorithm["gpus"]):
        lines.append(f'  <gpu id="{id}" i_chunks="{size}" o_chunks="{size}" s_chunks="{size}">')
        for id, block in enumerate(blocks):
            lines.append(f'    <tb id="{id}" {attributes(block)}>')
            lines += [
                f'      <step s="{s}" {attributes(x)}/>' for s, x in enumerate(block["steps"])
            ]
            lines.append("    </tb>")
        lines.append("  </gpu>")
    return "\n".join([*lines, "</algo>\n"])


def from_xml(path):
    def fields(element):
        return {k: int(v) if v.lstrip("-").isdigit() else v for k, v in element.items()}

    root = ElementTree.parse(path).getroot()
    gpus = [[fields(b) | {"steps": list(map(fields, b))} for b in gpu] for gpu in root]
    return fields(root) | {"gpus": gpus}


def read(folder, content):
    path = folder / "algorithm.xml"
    content = xml(content) if isinstance(content, dict) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_algorithm(path, MAX_BYTES)


def check(folder, content, *, against=None, engine="graph"):
    baseline = against and read(folder, against)
    return check_algorithm(read(folder, content), baseline, Settings(engine=engine))


def ring(coll, n, k=1, **attributes):
    """A ring of fused steps with k chunks in a share. It is right in place and out of place."""

    def steps(gpu):
        def hop(type, back):
            at = (gpu - back) % n * k
            source = f"o{at}" if coll == "allgather" else f"i{at}"
            return step(type, source, "o0" if coll == "reducescatter" else f"o{at}", cnt=k)

        spread = [*(hop("rcs", back) for back in range(1, n - 1)), hop("r", n - 1)]
        if coll == "allgather":
            return [step("cpy", "i0", f"o{gpu * k}", cnt=k), hop("s", 0), *spread]
        sums = [hop("s", 1), *(hop("rrs", back) for back in range(2, n))]
        return (
            [*sums, hop("rrc", 0)] if coll == "reducescatter" else [*sums, hop("rrcs", 0), *spread]
        )

    gpus = [[tb(*steps(gpu), send=(gpu + 1) % n, recv=(gpu - 1) % n)] for gpu in range(n)]
    return algo(coll, n * k, gpus, **{"inplace": 1, **attributes})


def all_pairs(coll, n):
    """One block for each peer. The allreduce gathers into scratch, and sums behind dependencies."""

    def blocks(gpu):
        peers = [peer for peer in range(n) if peer != gpu]
        if coll == "alltoall":
            swaps = [tb(step("s", f"i{p}"), step("r", f"o{p}"), send=p, recv=p) for p in peers]
            return [tb(step("cpy", f"i{gpu}", f"o{gpu}")), *swaps]
        sums = [step("re", f"s{p}", f"i{gpu}", dep=(at + 1, 1)) for at, p in enumerate(peers)]
        sums[-1]["hasdep"] = 1
        return [tb(*sums)] + [
            tb(
                step("s", f"i{p}"),
                step("r", f"s{p}", hasdep=1),
                step("s", f"i{gpu}", dep=(0, n - 2)),
                step("r", f"i{p}"),
                send=p,
                recv=p,
            )
            for p in peers
        ]

    in_place = int(coll == "allreduce")
    return algo(coll, n, [blocks(g) for g in range(n)], inplace=in_place, outofplace=1 - in_place)


def transfers(steps):
    """Each has its `waits`, the offsets of its `sources`, and the `flag` that it may publish."""
    made, waits, open_sum, reductions = [], [], None, 0
    for now in steps:
        waits += [(now["depid"], now["deps"])] * (now["depid"] >= 0)
        if now["type"] == "nop":
            continue
        sum_of = now["type"] == "re" and (now["srcbuf"], now["dstbuf"], now["dstoff"])
        if sum_of == open_sum and now["depid"] < 0:
            made[-1] |= now | {"sources": [*made[-1]["sources"], now["srcoff"]]}
        else:
            made.append(now | {"first": now, "waits": waits, "sources": [now["srcoff"]]})
            waits = []
        reductions += bool(sum_of)
        open_sum = sum_of if sum_of and not now["hasdep"] and reductions != 16 else None
    flag = -1
    for now in made:
        flag += max(1, len(now["waits"])) + (len(now["sources"]) - 1) * (now["cnt"] > 0)
        now["flag"] = flag
    return made


def simulate(algorithm, in_place, seed=0):
    """The codes of the faults that one random run with whole steps shows."""
    rng = random.Random(seed)
    return _run(algorithm, in_place, rng, lambda: rng.getrandbits(60))[0]


def outputs_in_float32(algorithm, in_place, width=256):
    """Each gpu's output, from random inputs of `width` numbers a chunk."""
    numbers = np.random.default_rng(0)
    run = _run(
        algorithm,
        in_place,
        random.Random(0),
        lambda: numbers.normal(size=width).astype("f4"),
        judge=False,
    )
    return [np.array(output) for output in run[1]]


def _run(algorithm, in_place, rng, draw, *, judge=True):
    coll, n, chunks = algorithm["coll"], algorithm["ngpus"], algorithm["nchunksperloop"]
    k, slots = chunks // n, 2 if algorithm["proto"] == "Simple" else 8
    inputs = [[draw() for _ in range(k if coll == "allgather" else chunks)] for _ in range(n)]

    def cell(gpu, buffer, at):
        if in_place and (coll, buffer) in (("allgather", "i"), ("reducescatter", "o")):
            at += gpu * k
        return gpu, "io" if in_place and buffer != "s" else buffer, at

    memory = defaultdict(draw)
    memory.update({cell(g, "i", at): x for g in range(n) for at, x in enumerate(inputs[g])})
    blocks = {
        (g, t): b | {"steps": transfers(b["steps"])}
        for g, each in enumerate(algorithm["gpus"])
        for t, b in enumerate(each)
    }
    done, clocks = dict.fromkeys(blocks, 0), {key: {} for key in blocks}
    sent, freed, flags, touched = (defaultdict(list) for _ in range(4))
    faults = set()

    def advance(key):
        block, gpu = blocks[key], key[0]
        if done[key] == len(block["steps"]):
            return False
        now = block["steps"][done[key]]
        type, count = now["type"], now["cnt"]
        out, into = (gpu, block["send"], block["chan"]), (block["recv"], gpu, block["chan"])
        seen = [
            next((c for flag, c in flags[gpu, other] if flag >= goal), None)
            for other, goal in now["waits"]
        ]
        if type in RECEIVES:
            seen.append(sent[into][len(freed[into])][0] if sent[into][len(freed[into]) :] else None)
        if type in SENDS and (late := len(sent[out]) - slots) >= 0:
            seen.append(freed[out][late] if late < len(freed[out]) else None)
        if None in seen:
            return False
        done[key] += 1
        seen += [clocks[key], {key: done[key]}]
        clock = clocks[key] = {other: max(c.get(other, 0) for c in seen) for other in blocks}
        values = [0] * count
        if type in RECEIVES:
            values = (sent[into][len(freed[into])][1] + values)[:count]
            freed[into].append(clock)
        target, *sources = (
            [cell(gpu, buffer, start + at) for at in range(count)]
            for buffer, start in [(now["dstbuf"], now["dstoff"])]
            + [(now["srcbuf"], start) for start in now["sources"]]
        )
        source = [at for cells in sources for at in cells]
        for cells in [target] * (type == "re") + sources * (type in READS):
            values = [value + memory[at] for value, at in zip(values, cells, strict=True)]
        writes = type in WRITES and not (type == "cpy" and source == target)
        for at, writing in [(c, False) for c in source * (type in READS)] + [
            (c, True) for c in target * writes
        ]:
            if any((writing or w) and clock[who] < when for who, when, w in touched[at]):
                faults.add("race")
            touched[at].append((key, done[key], writing))
        memory.update(zip(target * writes, values * writes, strict=True))
        if type in SENDS:
            sent[out].append((clock, values))
        if now["hasdep"]:
            flags[key].append((now["flag"], clock))
        return True

    while any(advance(key) for key in rng.sample(list(blocks), len(blocks))):
        pass
    if any(done[key] < len(block["steps"]) for key, block in blocks.items()):
        faults = {"deadlock"}
    posted = defaultdict(lambda: ([], []))
    for (gpu, _), block in blocks.items():
        for now in block["steps"]:
            posted[gpu, block["send"], block["chan"]][0].extend(
                [now["cnt"]] * (now["type"] in SENDS)
            )
            posted[block["recv"], gpu, block["chan"]][1].extend(
                [now["cnt"]] * (now["type"] in RECEIVES)
            )
    if any(sends != receives for sends, receives in posted.values()):
        faults.add("mismatched-message")
    outputs = [[memory[cell(gpu, "o", at)] for at in range(chunks)] for gpu in range(n)]
    sums = [sum(column) for column in zip(*inputs, strict=True)]
    for gpu in range(n):
        mine = slice(gpu * k, gpu * k + k)
        due = {
            "allreduce": sums,
            "reducescatter": sums[mine],
            "allgather": [x for each in inputs for x in each],
            "alltoall": [x for each in inputs for x in each[mine]],
        }[coll]
        if judge and not faults and due != outputs[gpu][: len(due)]:
            faults.add("wrong-result")
    return faults, outputs


def exchange(messages, cnt=1, **attributes):
    """An alltoall in which both gpus send everything before they receive."""
    share = messages * cnt

    def block(gpu):
        starts = range((1 - gpu) * share, (2 - gpu) * share, cnt)
        steps = [
            step(type, f"{buffer}{at}", cnt=cnt) for type, buffer in ("si", "ro") for at in starts
        ]
        own = step("cpy", f"i{gpu * share}", f"o{gpu * share}", cnt=share)
        return tb(*steps, own, send=1 - gpu, recv=1 - gpu)

    return algo("alltoall", 2 * share, [[block(0)], [block(1)]], **attributes)
