# AOT ID: ['0_inference']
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


cpp_fused_gt_sum_0 = async_compile.cpp_pybinding(['const float*', 'float*', 'bool*'], r'''
#include <torch/csrc/inductor/cpp_prefix.h>
extern "C"  void  kernel(const float* in_ptr0,
                       float* out_ptr0,
                       bool* out_ptr1)
{
    std::atomic<int> inductor_cpu_integer_div_error{0};
    inductor_cpu_integer_div_error_flag = &inductor_cpu_integer_div_error;
    {
        {
            float tmp_acc0 = 0;
            at::vec::Vectorized<float> tmp_acc0_vec = at::vec::Vectorized<float>(0);
            for(int64_t x0=static_cast<int64_t>(0L); x0<static_cast<int64_t>(64L); x0+=static_cast<int64_t>(16L))
            {
                {
                    if(C10_LIKELY(x0 >= static_cast<int64_t>(0) && x0 < static_cast<int64_t>(64L)))
                    {
                        auto tmp0 = at::vec::Vectorized<float>::loadu(in_ptr0 + static_cast<int64_t>(x0), static_cast<int64_t>(16));
                        tmp_acc0_vec = tmp_acc0_vec + tmp0;
                    }
                }
            }
            tmp_acc0 = tmp_acc0 + at::vec::vec_reduce_all<float, 1>([](at::vec::Vectorized<float>& x, at::vec::Vectorized<float>& y) { return x + y; }, tmp_acc0_vec);
            out_ptr0[static_cast<int64_t>(0L)] = static_cast<float>(tmp_acc0);
        }
    }
    {
        {
            {
                auto tmp0 = out_ptr0[static_cast<int64_t>(0L)];
                auto tmp1 = static_cast<float>(0.0);
                auto tmp2 = tmp0 > tmp1;
                out_ptr1[static_cast<int64_t>(0L)] = tmp2;
            }
        }
    }
    inductor_cpu_integer_div_error_flag = nullptr;
    inductor_cpu_throw_if_integer_div_error(inductor_cpu_integer_div_error);
}
''')


def true_graph_0(args):
    true_graph_0_arg0_1, = args
    args.clear()
    assert_size_stride(true_graph_0_arg0_1, (8, 8), (8, 1), 'input')
    true_graph_0_buf0 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
    # Unsorted Source Nodes: [cond, gt, matmul], Original ATen: [aten.gt, aten.mm]
    extern_kernels.mm(true_graph_0_arg0_1, true_graph_0_arg0_1, out=true_graph_0_buf0)
    del true_graph_0_arg0_1
    # Unsorted Source Nodes: [cond, gt, all_reduce], Original ATen: [aten.gt, _c10d_functional.all_reduce]
    torch.ops._c10d_functional.all_reduce_.default(true_graph_0_buf0, 'sum', '0')
    # Unsorted Source Nodes: [cond, gt, wait_tensor], Original ATen: [aten.gt, _c10d_functional.wait_tensor]
    torch.ops._c10d_functional.wait_tensor.default(true_graph_0_buf0)
    return (true_graph_0_buf0, )


def false_graph_0(args):
    false_graph_0_arg0_1, = args
    args.clear()
    assert_size_stride(false_graph_0_arg0_1, (8, 8), (8, 1), 'input')
    false_graph_0_buf0 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
    # Unsorted Source Nodes: [cond, gt, matmul], Original ATen: [aten.gt, aten.mm]
    extern_kernels.mm(false_graph_0_arg0_1, false_graph_0_arg0_1, out=false_graph_0_buf0)
    false_graph_0_buf1 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
    # Unsorted Source Nodes: [cond, gt, matmul_1], Original ATen: [aten.gt, aten.mm]
    extern_kernels.mm(false_graph_0_buf0, false_graph_0_arg0_1, out=false_graph_0_buf1)
    del false_graph_0_arg0_1
    return (false_graph_0_buf1, )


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
        # Topologically Sorted Source Nodes: [g], Original ATen: [_c10d_functional.all_gather_into_tensor]
        buf0 = torch.ops._c10d_functional.all_gather_into_tensor.default(arg0_1, 2, '0')
        assert_size_stride(buf0, (16, 8), (8, 1), 'torch.ops._c10d_functional.all_gather_into_tensor.default')
        assert_alignment(buf0, 16, 'torch.ops._c10d_functional.all_gather_into_tensor.default')
        assert_size_stride(arg1_1, (8, 8), (8, 1), 'input')
        buf1 = empty_strided_cpu((), (), torch.float32)
        buf2 = empty_strided_cpu((), (), torch.bool)
        cpp_fused_gt_sum_0(arg1_1, buf1, buf2)
        del buf1
        buf3 = [None] * 1
        if buf2.item():

            # subgraph: true_graph_0
            true_graph_0_args = [arg1_1,]
            del arg1_1
            del buf2
            buf3 = true_graph_0(true_graph_0_args)
        else:

            # subgraph: false_graph_0
            false_graph_0_args = [arg1_1,]
            buf3 = false_graph_0(false_graph_0_args)
        buf4 = buf3[0]
        assert_size_stride(buf4, (8, 8), (8, 1), 'torch.ops.cond')
        assert_alignment(buf4, 16, 'torch.ops.cond')
        del buf3
        # Topologically Sorted Source Nodes: [wait_tensor], Original ATen: [_c10d_functional.wait_tensor]
        torch.ops._c10d_functional.wait_tensor.default(buf0)
        del arg0_1
        buf7 = empty_strided_cpu((16, 8), (8, 1), torch.float32)
        # Topologically Sorted Source Nodes: [matmul], Original ATen: [aten.mm]
        extern_kernels.mm(buf0, buf4, out=buf7)
        return (buf7, )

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
