"""Stored wrappers, and small ones that are written as torch 2.13's code generator would."""

import re
import textwrap

from schedproof import verify
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.program import HOST, Allocate, Free
from schedproof.specs.ranks.region import WHOLE
from schedproof.specs.wrapper import read_wrapper
from tests.support.shared import ROOT

DATA = ROOT / "tests/data/inductor"

_HEAD = (DATA / "one_rank/matmuls.py").read_text().partition("async_compile.wait")[0] + (
    """
from torch._C import _cuda_getCurrentRawStream as get_raw_stream
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index
c10d = torch.ops._c10d_functional
wait = torch.ops._c10d_functional.wait_tensor.default
mm = extern_kernels.mm
streams = torch.ops.streams
cpp_copy = async_compile.cpp_pybinding(['const float*', 'float*'], '')
"""
)
_TRITON = '''
{name} = async_compile.triton('{name}', """
@triton_heuristics.{heuristic}(
    inductor_meta={{'kernel_name': '{name}', 'mutated_arg_names': {mutated}}},
)
@triton.jit
def {name}(in_ptr0, out_ptr0, xnumel, XBLOCK : tl.constexpr):
    pass
""", device_str='cuda')
'''
_HEAD += _TRITON.format(name="triton_copy", heuristic="pointwise", mutated=[])
_HEAD += _TRITON.format(name="triton_mutate", heuristic="pointwise", mutated=["in_ptr0"])
_HEAD += _TRITON.format(name="triton_user", heuristic="user_autotune", mutated=[])
_ON_CUDA = """\
with torch.cuda._DeviceGuard(0):
    torch.cuda.set_device(0)
    default_stream = torch.cuda.current_stream()
"""


def text_of(body, *, device="cpu", returns="()", top=""):
    """Its inputs `x` and `w` are 8 by 8, and `new()` stands for an allocation like them."""
    body = textwrap.dedent(body).strip() + "\n"
    body = body.replace("new()", f"empty_strided_{device}((8, 8), (8, 1), torch.float32)")
    if device == "cuda":
        body = _ON_CUDA + textwrap.indent(body, "    ")
    inputs = "".join(f"assert_size_stride({name}, (8, 8), (8, 1))\n" for name in "xw")
    call = f"x, w = args\nargs.clear()\n{inputs}{body}return {returns}\n"
    example = f"rand_strided((8, 8), (8, 1), device='{device}', dtype=torch.float32)"
    return (
        f"{_HEAD}{top}\ndef call(args):\n{textwrap.indent(call, '    ')}\n"
        f"def get_args():\n    x = {example}\n    w = {example}\n"
    )


def wrapper(body, **options):
    return read_wrapper(text_of(body, **options), name="w.py")


def listing(body, *, to_the_end=False, **options):
    """The first path's instructions, without those of the return unless `to_the_end`.

    "mm/5 <x >b[0:8]" runs on stream 5, reads `x` and writes 8 bytes of `b`. A place that ends in
    `*` has gaps, one in `~` is some part of those bytes, and one in `?` may be none of them. What a
    transfer touches follows a `|`. `+b` allocates, and `-b` frees.
    """
    path = wrapper(body, **options).paths[0]
    assert not path.cut, path.cut
    lines = (re.sub(r"@\d+", "", _listed(each)) for each in path.program.instructions)
    return "; ".join(each for each in lines if to_the_end or not each.startswith("return"))


def _listed(each):
    if isinstance(each, Free):
        return f"-{each.buffer}"
    stream = "" if each.stream == HOST else f"/{each.stream}"
    if isinstance(each, Allocate):
        return f"+{each.buffer}{stream}"
    words = [each.name.partition("#")[0] + stream, *map(_accessed, each.accesses)]
    if hasattr(each, "transfer"):
        words += ["|", *map(_accessed, each.transfer)]
    words += [f"after {name}" for name in (*each.after, *each.awaits)]
    words += [f"finds {found.launch}{'?' * bool(found.doubt)}" for found in each.finds]
    return " ".join(words)


def _accessed(access):
    (buffer, region, widening), mode = access
    span = "" if region == WHOLE else f"[{region.start}:{region.stop}]{'*' * bool(region.repeats)}"
    doubt = "" if not widening else "~" if widening.lineage else "?"
    return f"{'<' if mode == Mode.READ else '>'}{buffer}{span}{doubt}"


def checked(*bodies, **options):
    """One body for each rank."""
    return verify([wrapper(body, **options) for body in bodies], engine="graph")


def outcome(report):
    """The codes of its findings, or else its verdict."""
    return " ".join(sorted({each.code for each in report.findings})) or str(report.verdict)


def reasons(report):
    return " ".join(claim.reason for claim in report.claims)


def stored(name):
    return (DATA / name).read_text()


def sunk_waits(text):
    """Each wait dropped (by None) or moved down by each number of lines, as (wait, by, text)."""
    plain = re.sub(r"(?m)^ +(del |#|assert_).*\n|; del \w+", "", text)
    lines = plain.splitlines(keepends=True)
    end = next(at for at, line in enumerate(lines) if line.startswith("        return ("))
    waits = [at for at, line in enumerate(lines) if ".wait_tensor." in line]
    for number, at in enumerate(waits):
        rest = [*lines[:at], *lines[at + 1 :]]
        yield number, None, "".join(rest)
        for to in range(at + 1, end):
            yield number, to - at, "".join([*rest[:to], lines[at], *rest[to:]])
