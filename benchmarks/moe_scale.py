"""`schedproof plan moe` as a whole process, from 64 ranks to 256, beside the release 0.2.0."""

from benchmarks.release import both
from benchmarks.table import Row
from schedproof import InputError
from schedproof.core.megakernel import MoeLayer, build_moe_graph

LAYER = {"tp": 1, "experts": 256, "seq_size": 4096, "top_k": 8}
MOST_GROWTH, MOST_MEGABYTES = 5, 4000
_REFUSED = 2


def run():
    with both() as (old, new):
        before, refused = planned(old, 64, repeats=2), planned(old, 256, status=_REFUSED)
        rows = []
        for direction, flags in (("forward", []), ("backward", ["--backward"])):
            few, many = planned(new, 64, *flags, repeats=2), planned(new, 256, *flags)
            growth = many.cpu_seconds / few.cpu_seconds
            small, large = _text(few), f"{_text(many)}, {growth:.1f}x ep 64's time"
            if not flags:
                small += f"; {old.name}: {_text(before)}"
                large += f"; {old.name}: refused with status {refused.status}"
            met = growth <= MOST_GROWTH and many.megabytes < MOST_MEGABYTES
            target = f"{MOST_GROWTH}x and {MOST_MEGABYTES // 1000} GB"
            rows += [
                Row(f"{direction}, ep 64", small),
                Row(f"{direction}, ep 256", large, target, met),
            ]
    return [*rows, admission(384)]


def planned(code, ep, *flags, **options):
    sizes = [f"--{name.replace('_', '-')}={value}" for name, value in LAYER.items()]
    return code.schedproof("plan", "moe", f"--ep={ep}", *sizes, *flags, **options)


def admission(ep):
    what = f"the limit, at ep {ep} with {ep} experts"
    try:
        layer = MoeLayer(**LAYER | {"ep": ep, "experts": ep, "backward": True})
    except InputError as error:
        return Row(what, str(error), "admitted", met=False)
    tasks = ep * build_moe_graph(layer).layout.task_count
    return Row(what, f"admits {tasks:,} tasks", "admitted", met=True)


def _text(cost):
    return f"proved in {cost.cpu_seconds:.1f} s, {cost.megabytes:,.0f} MB"
