"""The stream of each call, and when memory goes back to a stream's pool."""

import pytest

from schedproof.specs.wrapper import read_wrapper
from schedproof.specs.wrapper.paths import paths_through
from tests.support.wrappers import listing, text_of, wrapper

SIDE = "side = get_external_object_by_index(5)\n"
HOST_BUFFER = "h = empty_strided_cpu((8,), (1,), torch.float32)"
PINNED = HOST_BUFFER.replace("cpu", "cpu_pinned")
UNPLACED = "u = torch.empty_strided((8,), (1,))"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x.zero_()", "zero_/0 >x"),
        ("with side:\n    x.zero_()\nw.zero_()", "zero_/5 >x; zero_/0 >w"),
        ("with side:\n    triton_copy.run(x, w)", "triton_copy/5 <x~ >w"),
        ("cpp_copy(x, w)", "cpp_copy <x~ >w~"),
        ("x.item()", "item/0 <x; item after item"),
        (f"{HOST_BUFFER}; h.item(); c = h.clone()", "item <h; clone <h >c"),
        (f"{HOST_BUFFER}; mm(h, h, out=x); mm(x, x, out=h)", "mm/0 <h <h >x; mm/0 <x <x >h"),
        (f"{UNPLACED}; u.zero_()", "+u/0; zero_/0 >u"),
        ("u = torch.empty_strided((8,), (1,), device='cpu'); u.zero_()", "zero_ >u"),
        ("b = aten.ones.default([8], device=device(type='cpu'))", "ones >b"),
        (
            f"{HOST_BUFFER}; b = aten.abs.default(h); r = c10d.all_reduce(h, 'sum', '0')",
            "abs <h >b; all_reduce <h | >r",
        ),
        (f"{HOST_BUFFER}; b = aten.ones_like.default(h, device='cuda')", "+b/0; ones_like/0 >b"),
        ("b = aten.abs.default(x); v = aten.t.default(x)", "+b/0; abs/0 <x >b; t/0"),
        (
            "wait(c10d.all_reduce_(x, 'sum', '0'))",
            "all_reduce_/0 | >x; wait_tensor/0 finds all_reduce_",
        ),
        (
            "torch.ops.fsdp.all_gather_copy_in([w], x, [8], 8, 0)",
            "all_gather_copy_in/0 <w >x[0:32]",
        ),
        (
            f"{HOST_BUFFER}\n"
            "p = torch.ops.fsdp.all_gather_copy_in([h], [8], 8, 2, 0, torch.int8, 'cpu')",
            "all_gather_copy_in <h >p[0:8]",
        ),
        ("h = aten.ones_like.default(x, device='cpu')", "ones_like/0 >h"),
        (f"{HOST_BUFFER}; wait(h)", "wait_tensor"),
        ("x.copy_(w)", "copy_/0 <w >x"),
        (f"{HOST_BUFFER}; x.copy_(h)", "copy_/0 <h >x; copy_ after copy_"),
        (f"{HOST_BUFFER}; x.copy_(h, non_blocking=True)", "copy_/0 <h? >x"),
        (f"{PINNED}; x.copy_(h, True)", "copy_/0 <h >x"),
        (f"{PINNED}; aten.copy_.default(x, h, w.size(0))", "copy_/0 <x <h >x"),
        (f"{PINNED}; aten.add_.Tensor(x, h)", "add_/0 <x <h >x"),
        ("h = aten.to.device(x, 'cpu', torch.int8, False, True)", "to/0 <x >h; to after to"),
        ("h = aten._pin_memory.default(x, 'cpu')", "+h/0; _pin_memory/0 <x >h"),
        (
            "h = aten.type_as.default(x, w, non_blocking=False, device='cpu')",
            "type_as/0 <x <w >h; type_as after type_as",
        ),
        ("streams.wait_stream(5, 6)", "wait_stream/6; wait_stream/5 after wait_stream"),
        (
            "streams.synchronize_stream(6)",
            "synchronize_stream/6; synchronize_stream after synchronize_stream",
        ),
        ("streams.record_event(7, 5); streams.wait_event(7, 6)", "record_event/5; wait_event/6"),
        (
            "e = torch.Event(); e.record(stream=side); e.wait(); e.synchronize()",
            "record/5; wait/0; synchronize",
        ),
        ("a = new(); del a\nb = new(); c = new()", "+a/0; -a; +b/0; +c/0"),
        ("a = new(); del a\nwith side:\n    b = new()", "+a/0; +b/5"),
        ("a = new(); p = [[a]]; del a\nb = new()", "+a/0; +b/0"),
        (
            "a = new(); v = aten.reshape.default(a, [64]); del a\nb = new()",
            "+a/0; +v/0; reshape/0 <a >v; +b/0",
        ),
        ("a = new(); c10d.irecv(a, 1, 0, '0'); del a\nb = new()", "+a/0; irecv/0 | >a; +b/0"),
        (
            "a = new(); s = c10d.isend(a, 1, 0, '0'); del a\nb = new()",
            "+a/0; +s/0; isend/0 | <a >s; +b/0",
        ),
        (
            "a = new(); wait(c10d.irecv(a, 1, 0, '0')); del a\nb = new()",
            "+a/0; irecv/0 | >a; wait_tensor/0 finds irecv; -a; +b/0",
        ),
        (
            "a = new(); a.zero_(); cpp_copy(a); streams.record_stream(a, 5); del a\nb = new()",
            "+a/0; zero_/0 >a; cpp_copy <a~; record_stream; +b/0",
        ),
        ("del x\nb = new(); c = new()", "+b/0; _empty_strided_cuda/0 >x?; +c/0"),
        ("del x\nwith side:\n    b = new()", "+b/5"),
        ("_frozen.zero_()\nb = new()", "zero_/0 >_frozen; +b/0"),
    ],
)
def test_each_call_goes_to_its_stream(body, expected):
    assert listing(SIDE + body, device="cuda", top="_frozen = None") == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{UNPLACED}; u.zero_()", "zero_ >u"),
        (f"with torch.cuda._DeviceGuard(0):\n    pass\n{UNPLACED}; u.zero_()", "zero_ >u"),
        ("b = empty_strided_cuda((8,), (1,), torch.int8); b.zero_()", "+b/0; zero_/0 >b"),
        ("del x\nb = empty_strided_cuda((8,), (1,), torch.int8)", "+b/0"),
    ],
)
def test_outside_a_device_guard_only_what_is_known_to_be_on_the_device_has_a_stream(body, expected):
    assert listing(SIDE + body) == expected


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        ("x.copy_(w, True)", False),
        (f"{PINNED}; x.copy_(h)", False),
        (f"{PINNED}; x.copy_(h, True)", True),
        (f"{UNPLACED}; u.copy_(u, True)", True),
        ("torch.cuda.synchronize()", True),
        ("torch.Event()", True),
    ],
)
def test_streams_are_modelled_only_if_something_can_run_ahead(body, needed):
    program = wrapper(f"{body}; x.zero_()", device="cuda").paths[0].program
    assert (program.operators()[-2].stream == "0") == needed
    assert sum(each.startswith("streams and events") for each in program.assumptions) == needed


def test_with_streams_sixteen_results_are_written_at_the_call():
    *_, sort = listing(f"{SIDE}r = aten.sort.default(x)", device="cuda").split("; ")
    assert sort == "sort/0 <x " + " ".join(f">r[{index}]" for index in range(16))
    assert "+sort[0]/0" in listing(f"{SIDE}aten.sort.default(x)", device="cuda")
    assert listing("aten.split.Tensor(x, 1)[16].item()") == "split; item <x~"


@pytest.mark.parametrize(
    ("body", "returns", "expected"),
    [
        ("b = new(); c = new()", "(b,)", "return >b? >x? >w?"),
        ("b = new(); v = aten.reshape.default(b, [64])", "v", "return >v? >b? >x? >w?"),
        ("_frozen.zero_()", "", "return >_frozen? >x? >w?"),
        ("b = new(); aten.set_.source_Tensor(x, b)", "()", "return >b? >x? >w?"),
        (f"{SIDE}b = new(); c = new()", "(b,)", "return/0 >b? >x? >w? >c?"),
        (f"{SIDE}{HOST_BUFFER}", "(h,)", "return/0 >x? >w?; return >h?"),
    ],
)
def test_the_caller_may_write_all_that_it_can_reach(body, returns, expected):
    options = {"device": "cuda", "top": "_frozen = None", "returns": returns}
    assert listing(body, to_the_end=True, **options).endswith(expected)


def test_a_later_call_has_its_own_events_and_frees_nothing_of_an_earlier_one():
    body = "a = new(); b = new(); streams.record_event(7, 0)"
    module = wrapper(body, device="cuda", returns="(a,)").module
    [path] = paths_through([module] * 3)
    operators = path.program.operators()
    assert len({each.event for each in operators if hasattr(each, "event")}) == 3
    assert len(path.program.instructions) == 12
    assert [each.place.buffer for each in operators[-1].accesses] == ["a#3", "x#3", "w#3", "b#3"]


def test_synchronising_the_device_is_assumed_to_end_transfers_only_if_there_are_any():
    def assumed(body):
        program = wrapper(f"{body}; torch.cuda.synchronize()", device="cuda").paths[0].program
        return any("ends its transfers" in each for each in program.assumptions)

    assert assumed("c10d.all_reduce_(x, 'sum', '0')") and not assumed("x.zero_()")
    both = f"{HOST_BUFFER}; c10d.all_reduce_(h, 'sum', '0'); c10d.all_reduce_(x, 'sum', '0')"
    assert "on the CPU" in wrapper(f"{both}; torch.cuda.synchronize()", device="cuda").cut


@pytest.mark.parametrize(
    ("body", "doubted"),
    [
        ("x.item(); wait(x)", True),
        ("r = c10d.all_gather_into_tensor(x, 2, '0'); wait(x)", True),
        ("wait(x); x.item()", False),
        ("b = new(); b.item(); wait(b)", False),
        ("s = c10d.isend(x, 1, 0, '0'); wait(x)", False),
        ("wait(c10d.irecv(x, 1, 0, '0')); wait(x)", False),
    ],
)
def test_a_wait_below_an_inputs_use_may_be_for_the_callers_transfer(body, doubted):
    assert ("a transfer of the caller's" in wrapper(body).cut) == doubted


def test_only_a_send_is_listed_under_its_input():
    body = "s = c10d.isend(x, 1, 0, '0'); wait(s); wait(x)"
    waits = wrapper(body).paths[0].program.operators()[1:3]
    assert [found.by_input for each in waits for found in each.finds] == [False, True]


def test_inputs_may_share_memory_only_with_those_of_the_same_base():
    def found(bases):
        text = text_of("c10d.irecv(x, 1, 0, '0'); wait(w)") + "".join(
            f"    {name} = torch.as_strided({base}, (8, 8), (8, 1))\n"
            for name, base in zip("xw", bases, strict=True)
        )
        return len(read_wrapper(text, name="w.py").paths[0].program.operators()[1].finds)

    assert (found("aa"), found("ab")) == (1, 0)
