"""What the functions, methods and kernels that a wrapper calls read and write."""

import pytest

from tests.support.wrappers import listing, wrapper

COPY_IN = "p, o = torch.ops.fsdp.all_gather_copy_in.default"
KERNEL = (
    "k = async_compile.triton('k', \"'mutated_arg_names': ['ws']\\n"
    'def k(in_out_ptr0, in_ptr0: int, out_ptr0, ws, other):")'
)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("b = mm(x, w)", "mm <x <w >b"),
        ("b = new(); extern_kernels.convolution(x, bias=w, out=b)", "convolution <x <w >b"),
        (
            "y = aten.set_.source_Tensor(x, w); aten.set_.source_Tensor(x, w.clone()); y.item()",
            "clone <w >clone; item <clone",
        ),
        ("x.copy_(w)", "copy_ <w >x"),
        ("inductor_ops.resize_storage_bytes_(x, 0)", "resize_storage_bytes_ >x"),
        ("s = max(math.floor(x.size(0)), 2); t = x.size()[0]", ""),
        ("assert isinstance(x, torch.Tensor)", ""),
        ("aten.set_.source_Tensor(x, w).item(); x.item()", "item <w; item <w"),
        (f"{COPY_IN}([w], x, [8], 8, 2); o.item()", "all_gather_copy_in <w >x[64:96]; item <x"),
        (f"{COPY_IN}([w], x, [8], 8, w.size(0))", "all_gather_copy_in <w >x~"),
        (f"{COPY_IN}([w], x, [8], w.size(0), 1)", "all_gather_copy_in <w >x~"),
        (
            f"{COPY_IN}([w], [8], 8, 4, 3, torch.int16, 'cpu')",
            "all_gather_copy_in <w >all_gather_copy_in[48:64]",
        ),
        (
            "b = torch.empty_strided((4,), (1,), dtype=torch.int16)\n"
            "reinterpret_tensor(b, (1,), (1,)).item()",
            "item <b[0:2]",
        ),
        ("cpp_copy(x, w)", "cpp_copy <x~ >w~"),
        ("cpp_copy(reinterpret_tensor(x, (2, 2), (8, 1), 3), 1, w)", "cpp_copy <x[12:52]~ <w~ >w?"),
        ("odd(x)", "odd <x~ >x?"),
        ("k.run(x, 1, w)", "k >x~ >w"),
        ("v = aten.reshape.default(x, [64]); k.run(1, 1, v)", "reshape <x >v; k >v >x?"),
        ("k.run(1, x, 1, w)", "k <x~ >w~"),
        ("k.run(1, 1, 1, 1, x)", "k <x~ >x?"),
        ("k.run(1, other=x)", "k <x~ >x?"),
        ("unlisted.run(x)", "unlisted <x~ >x?"),
        ("misnamed.run(x)", "misnamed <x~ >x?"),
    ],
)
def test_a_call_touches_what_its_callee_does(body, expected):
    top = (
        f"{KERNEL}\nodd = async_compile.cpp_pybinding([pointer], '')\n"
        "unlisted = async_compile.triton('k', 'def k(in_ptr0):')\n"
        + KERNEL.replace("k = async_compile.triton('k'", "misnamed = async_compile.triton('j'")
    )
    assert listing(body, top=top) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("max(x, 1)", "it is not known what max does"),
        ("math.floor(x)", "it is not known what math.floor does"),
        ("os.getpid()", "it is not known what os.getpid does"),
        ("x.mul_(2)", "the method mul_"),
        ("triton_copy.run(x, w, 64, stream=0)", "its stream is not known"),
        ("x.as_strided((4,), (1,), 1)", "only on a whole buffer"),
        ("x.as_strided((4,), (1,), storage_offset=1)", "only on a whole buffer"),
        ("reinterpret_tensor(x, (8,), (1,), 8).as_strided((4,), (1,))", "only on a whole buffer"),
        ("x.view(64)", "only with a dtype"),
        ("torch.Event(); inductor_ops.resize_storage_bytes_(x, 0)", "by hand"),
        ("isinstance(x, int)", "only for torch.Tensor"),
        ("assert isinstance(1, torch.Tensor)", "it always raises"),
        ("x.copy_(1)", "a tensor is needed"),
        ("reinterpret_tensor(x, (4,), (1, 1))", "differ in number"),
        ("reinterpret_tensor(x, 4, (1,))", "at most 64 sizes"),
        (f"reinterpret_tensor(x, {[1] * 65}, {[1] * 65})", "at most 64 sizes"),
        ("streams.record_event(x.size(0), 0)", "not given by a constant"),
        ("torch.Event().query()", "this use of an event"),
        ("torch.Event().record(5)", "this use of an event"),
        ("c10d.all_reduce(x, 'sum', '0'); torch.cuda.synchronize()", "a transfer on the CPU"),
        ("other.run(x)", "it is not known what other holds"),
    ],
)
def test_a_call_that_is_not_known_says_why(body, cause):
    assert cause in wrapper(body, top="other = async_compile.cutlass('')").cut


def test_set_is_refused_only_for_a_tensor_that_some_transfer_holds():
    launches = "c10d.all_reduce_(x, 'sum', '0'); b = new(); c10d.all_reduce_(b, 'sum', '0')"
    assert "a transfer may be using" in wrapper(f"{launches}; aten.set_.source_Tensor(x, w)").cut
    assert not wrapper(f"{launches}; aten.set_.source_Tensor(w, x)").cut


def test_each_step_has_its_kind():
    body = "mm(x, w); cpp_copy(x, w); wait(c10d.all_reduce(x, 'sum', '0')); x.clone()"
    kinds = ["extern", "kernel", "launch", "wait", "operator", "operator"]
    assert [each.kind for each in wrapper(body).steps] == kinds
