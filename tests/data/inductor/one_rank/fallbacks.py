# AOT ID: ['6_inference']
from ctypes import c_void_p, c_long, c_int
import torch
import math
import random
import os
import tempfile
from math import inf, nan
from cmath import nanj
from torch._inductor.hooks import run_intermediate_hooks
from torch._inductor.utils import maybe_profile
from torch._inductor.codegen.memory_planning import _align as align
from torch import device, empty_strided
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.select_algorithm import extern_kernels

aten = torch.ops.aten
inductor_ops = torch.ops.inductor
_quantized = torch.ops._quantized
assert_size_stride = torch._C._dynamo.guards.assert_size_stride
assert_alignment = torch._C._dynamo.guards.assert_alignment
empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu
empty_strided_cpu_pinned = torch._C._dynamo.guards._empty_strided_cpu_pinned
empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda
empty_strided_xpu = torch._C._dynamo.guards._empty_strided_xpu
empty_strided_mtia = torch._C._dynamo.guards._empty_strided_mtia
reinterpret_tensor = torch._C._dynamo.guards._reinterpret_tensor
alloc_from_pool = torch.ops.inductor._alloc_from_pool
async_compile = AsyncCompile()
empty_strided_p2p = torch._C._distributed_c10d._SymmetricMemory.empty_strided_p2p


cpp_fused_broadcast_0 = async_compile.cpp_pybinding(['float*'], r'''
#include <torch/csrc/inductor/cpp_prefix.h>
extern "C"  void  kernel(float* in_out_ptr0)
{
    std::atomic<int> inductor_cpu_integer_div_error{0};
    inductor_cpu_integer_div_error_flag = &inductor_cpu_integer_div_error;
    {
        for(int64_t x0=static_cast<int64_t>(0L); x0<static_cast<int64_t>(64L); x0+=static_cast<int64_t>(16L))
        {
            {
                if(C10_LIKELY(x0 >= static_cast<int64_t>(0) && x0 < static_cast<int64_t>(64L)))
                {
                    auto tmp0 = at::vec::Vectorized<float>::loadu(in_out_ptr0 + static_cast<int64_t>(x0), static_cast<int64_t>(16));
                    tmp0.store(in_out_ptr0 + static_cast<int64_t>(x0));
                }
            }
        }
    }
    inductor_cpu_integer_div_error_flag = nullptr;
    inductor_cpu_throw_if_integer_div_error(inductor_cpu_integer_div_error);
}
''')


cpp_fused_add_index_put_lift_fresh_scatter_add_slice_view_1 = async_compile.cpp_pybinding(['const float*', 'const float*', 'float*', 'float*', 'int32_t*'], r'''
#include <torch/csrc/inductor/cpp_prefix.h>
extern "C"  void  kernel(const float* in_ptr0,
                       const float* in_ptr1,
                       float* out_ptr0,
                       float* out_ptr1,
                       int32_t* out_ptr2)
{
    std::atomic<int> inductor_cpu_integer_div_error{0};
    inductor_cpu_integer_div_error_flag = &inductor_cpu_integer_div_error;
    {
        for(int64_t x0=static_cast<int64_t>(0L); x0<static_cast<int64_t>(64L); x0+=static_cast<int64_t>(16L))
        {
            {
                if(C10_LIKELY(x0 >= static_cast<int64_t>(0) && x0 < static_cast<int64_t>(64L)))
                {
                    auto tmp0 = at::vec::Vectorized<float>::loadu(in_ptr0 + static_cast<int64_t>(x0), static_cast<int64_t>(16));
                    auto tmp1 =
                    [&]()
                    {
                        __at_align__ std::array<float, 16> tmpbuf0;
                        tmp0.store(tmpbuf0.data(), static_cast<int64_t>(16));
                        __at_align__ std::array<int32_t, 16> tmpbuf_out;
                        for (int i = 0; i < static_cast<int64_t>(16); i++)
                        {
                            tmpbuf_out[i] = c10::bit_cast<int32_t>(tmpbuf0[i]);
                        }
                        return at::vec::Vectorized<int32_t>::loadu(tmpbuf_out.data(), static_cast<int64_t>(16));
                    }
                    ()
                    ;
                    auto tmp2 = static_cast<int32_t>(1);
                    auto tmp3 = at::vec::Vectorized<int32_t>(tmp2);
                    auto tmp4 = tmp1 + tmp3;
                    tmp0.store(out_ptr0 + static_cast<int64_t>(x0));
                    tmp0.store(out_ptr1 + static_cast<int64_t>(x0));
                    tmp4.store(out_ptr2 + static_cast<int64_t>(x0), static_cast<int64_t>(16));
                }
            }
        }
    }
    {
        #pragma GCC ivdep
        for(int64_t x0=static_cast<int64_t>(0L); x0<static_cast<int64_t>(3L); x0+=static_cast<int64_t>(1L))
        {
            for(int64_t x1=static_cast<int64_t>(0L); x1<static_cast<int64_t>(8L); x1+=static_cast<int64_t>(16L))
            {
                {
                    if(C10_LIKELY(x1 >= static_cast<int64_t>(0L) && x1 < static_cast<int64_t>(1)))
                    {
                        for (int64_t x1_tail = static_cast<int64_t>(0L);x1_tail < static_cast<int64_t>(8L); x1_tail++)
                        {
                            auto tmp10 = in_ptr1[static_cast<int64_t>(x1_tail + 8L*x0)];
                            auto tmp0 = x0;
                            auto tmp1 = c10::convert<int64_t>(tmp0);
                            auto tmp2 = static_cast<int64_t>(1);
                            auto tmp3 = tmp1 < tmp2;
                            auto tmp4 = static_cast<int64_t>(2);
                            auto tmp5 = tmp1 < tmp4;
                            auto tmp6 = static_cast<int64_t>(0);
                            auto tmp7 = static_cast<int64_t>(3);
                            auto tmp8 = tmp5 ? tmp6 : tmp7;
                            auto tmp9 = tmp3 ? tmp2 : tmp8;
                            out_ptr0[static_cast<int64_t>(x1_tail + 8L*tmp9)] += tmp10;
                        }
                    }
                }
            }
        }
    }
    {
        #pragma GCC ivdep
        for(int64_t x0=static_cast<int64_t>(0L); x0<static_cast<int64_t>(3L); x0+=static_cast<int64_t>(1L))
        {
            {
                {
                    auto tmp10 = in_ptr1[static_cast<int64_t>(8L*x0)];
                    auto tmp0 = x0;
                    auto tmp1 = c10::convert<int64_t>(tmp0);
                    auto tmp2 = static_cast<int64_t>(1);
                    auto tmp3 = tmp1 < tmp2;
                    auto tmp4 = static_cast<int64_t>(2);
                    auto tmp5 = tmp1 < tmp4;
                    auto tmp6 = static_cast<int64_t>(0);
                    auto tmp7 = static_cast<int64_t>(3);
                    auto tmp8 = tmp5 ? tmp6 : tmp7;
                    auto tmp9 = tmp3 ? tmp2 : tmp8;
                    out_ptr1[static_cast<int64_t>(8L*tmp9)] += tmp10;
                }
            }
        }
    }
    inductor_cpu_integer_div_error_flag = nullptr;
    inductor_cpu_throw_if_integer_div_error(inductor_cpu_integer_div_error);
}
''')


async_compile.wait(globals())
del async_compile

class Runner:
    def __init__(self, partitions):
        self.partitions = partitions

    def recursively_apply_fns(self, fns):
        new_callables = []
        for fn, c in zip(fns, self.partitions):
            new_callables.append(fn(c))
        self.partitions = new_callables

    def call(self, args):
        arg0_1, arg1_1 = args
        args.clear()
        assert_size_stride(arg0_1, (8, 8), (8, 1), 'input')
        assert_size_stride(arg1_1, (8, 8), (8, 1), 'input')
        buf0 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
        # Topologically Sorted Source Nodes: [matmul], Original ATen: [aten.mm]
        extern_kernels.mm(arg0_1, arg1_1, out=buf0)
        del arg0_1
        buf1 = buf0; del buf0  # reuse
        cpp_fused_broadcast_0(buf1)
        # Topologically Sorted Source Nodes: [broadcast], Original ATen: [_c10d_functional.broadcast]
        torch.ops._c10d_functional.broadcast_.default(buf1, 0, '0')
        # Topologically Sorted Source Nodes: [y], Original ATen: [_c10d_functional.wait_tensor]
        torch.ops._c10d_functional.wait_tensor.default(buf1)
        # Topologically Sorted Source Nodes: [nonzero], Original ATen: [aten.nonzero]
        buf12 = torch.ops.aten.nonzero.default(buf1)
        u0 = buf12.size(0)
        buf13 = buf12
        assert_size_stride(buf13, (u0, 2), (1, u0), 'torch.ops.aten.nonzero.default')
        assert_alignment(buf13, 16, 'torch.ops.aten.nonzero.default')
        if not (u0 >= 0):
            raise RuntimeError('u0 >= 0')
        buf14 = None
        if not (u0 <= 64):
            raise RuntimeError('u0 <= 64')
        buf15 = None
        del buf12
        # Topologically Sorted Source Nodes: [q, view_3, conv2d], Original ATen: [aten.view, aten.convolution]
        buf23 = extern_kernels.convolution(reinterpret_tensor(buf1, (1, 1, 8, 8), (64, 64, 8, 1), 0), reinterpret_tensor(arg1_1, (1, 1, 8, 8), (64, 64, 8, 1), 0), stride=(1, 1), padding=(0, 0), dilation=(1, 1), transposed=False, output_padding=(0, 0), groups=1, bias=None)
        assert_size_stride(buf23, (1, 1, 1, 1), (1, 1, 1, 1), 'torch.ops.aten.convolution.default')
        # Topologically Sorted Source Nodes: [topk], Original ATen: [aten.topk]
        buf9 = torch.ops.aten.topk.default(buf1, 2, -1, True, True)
        buf10 = buf9[0]
        assert_size_stride(buf10, (8, 2), (2, 1), 'torch.ops.aten.topk.default')
        assert_alignment(buf10, 16, 'torch.ops.aten.topk.default')
        buf11 = buf9[1]
        assert_size_stride(buf11, (8, 2), (2, 1), 'torch.ops.aten.topk.default')
        assert_alignment(buf11, 16, 'torch.ops.aten.topk.default')
        del buf9
        # Topologically Sorted Source Nodes: [q, z], Original ATen: [aten.view, aten._scaled_dot_product_flash_attention_for_cpu]
        buf6 = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(reinterpret_tensor(buf1, (1, 1, 8, 8), (64, 64, 8, 1), 0), reinterpret_tensor(buf1, (1, 1, 8, 8), (64, 64, 8, 1), 0), reinterpret_tensor(buf1, (1, 1, 8, 8), (64, 64, 8, 1), 0))
        buf7 = buf6[0]
        assert_size_stride(buf7, (1, 1, 8, 8), (64, 64, 8, 1), 'torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default')
        assert_alignment(buf7, 16, 'torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default')
        del buf6
        # Topologically Sorted Source Nodes: [cumsum], Original ATen: [aten.cumsum]
        buf16 = torch.ops.aten.cumsum.default(buf7, dim=-1, dtype=None)
        buf17 = buf16
        assert_size_stride(buf17, (1, 1, 8, 8), (64, 64, 8, 1), 'torch.ops.aten.cumsum.default')
        assert_alignment(buf17, 16, 'torch.ops.aten.cumsum.default')
        del buf16
        buf26 = empty_strided_cpu((16, 8), (8, 1), torch.float32)
        buf24 = reinterpret_tensor(buf26, (8, 8), (8, 1), 0)  # alias
        # Topologically Sorted Source Nodes: [matmul_1], Original ATen: [aten.mm]
        extern_kernels.mm(buf1, arg1_1, out=buf24)
        buf25 = reinterpret_tensor(buf26, (8, 8), (8, 1), 64)  # alias
        # Topologically Sorted Source Nodes: [matmul_2], Original ATen: [aten.mm]
        extern_kernels.mm(arg1_1, buf1, out=buf25)
        buf18 = reinterpret_tensor(buf7, (8, 8), (8, 1), 0); del buf7  # reuse
        buf20 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
        buf22 = empty_strided_cpu((8, 8), (8, 1), torch.int32)
        cpp_fused_add_index_put_lift_fresh_scatter_add_slice_view_1(buf1, arg1_1, buf18, buf20, buf22)
        del arg1_1
        return (buf17, buf18, buf20, buf22, buf10, buf11, buf23, buf26, buf13, )

runner = Runner(partitions=[])
call = runner.call
recursively_apply_fns = runner.recursively_apply_fns


def get_args():
    from torch._dynamo.testing import rand_strided
    arg0_1 = rand_strided((8, 8), (8, 1), device='cpu', dtype=torch.float32)
    arg1_1 = rand_strided((8, 8), (8, 1), device='cpu', dtype=torch.float32)
    return [arg0_1, arg1_1]


def benchmark_compiled_module(args, times=10, repeat=10):
    from torch._inductor.utils import print_performance
    fn = lambda: call(list(args))
    return print_performance(fn, times=times, repeat=repeat, device='cpu')


if __name__ == "__main__":
    from torch._inductor.wrapper_benchmark import compiled_module_main
    args = get_args()
    compiled_module_main('None', lambda times, repeat: benchmark_compiled_module(args, times=times, repeat=repeat))
