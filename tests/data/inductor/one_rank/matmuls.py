# AOT ID: ['2_inference']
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
        buf2 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
        # Topologically Sorted Source Nodes: [matmul_1], Original ATen: [aten.mm]
        extern_kernels.mm(arg1_1, arg1_1, out=buf2)
        buf4 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
        # Topologically Sorted Source Nodes: [matmul_2], Original ATen: [aten.mm]
        extern_kernels.mm(arg0_1, arg0_1, out=buf4)
        # Topologically Sorted Source Nodes: [a], Original ATen: [_c10d_functional.all_gather_into_tensor]
        buf1 = torch.ops._c10d_functional.all_gather_into_tensor.default(buf0, 2, '0')
        assert_size_stride(buf1, (16, 8), (8, 1), 'torch.ops._c10d_functional.all_gather_into_tensor.default')
        assert_alignment(buf1, 16, 'torch.ops._c10d_functional.all_gather_into_tensor.default')
        # Topologically Sorted Source Nodes: [wait_tensor], Original ATen: [_c10d_functional.wait_tensor]
        torch.ops._c10d_functional.wait_tensor.default(buf1)
        del buf0
        # Topologically Sorted Source Nodes: [b], Original ATen: [_c10d_functional.reduce_scatter_tensor]
        buf3 = torch.ops._c10d_functional.reduce_scatter_tensor.default(buf2, 'sum', 2, '0')
        assert_size_stride(buf3, (4, 8), (8, 1), 'torch.ops._c10d_functional.reduce_scatter_tensor.default')
        assert_alignment(buf3, 16, 'torch.ops._c10d_functional.reduce_scatter_tensor.default')
        # Topologically Sorted Source Nodes: [wait_tensor_1], Original ATen: [_c10d_functional.wait_tensor]
        torch.ops._c10d_functional.wait_tensor.default(buf3)
        buf5 = buf2; del buf2  # reuse
        # Topologically Sorted Source Nodes: [y], Original ATen: [aten.mm]
        extern_kernels.mm(buf4, arg1_1, out=buf5)
        buf13 = empty_strided_cpu((16, 8), (8, 1), torch.float32)
        # Topologically Sorted Source Nodes: [matmul_6], Original ATen: [aten.mm]
        extern_kernels.mm(buf1, buf5, out=buf13)
        del buf1
        buf16 = empty_strided_cpu((4, 8), (8, 1), torch.float32)
        # Topologically Sorted Source Nodes: [matmul_7], Original ATen: [aten.mm]
        extern_kernels.mm(buf3, buf5, out=buf16)
        del buf3
        buf6 = buf4; del buf4  # reuse
        # Topologically Sorted Source Nodes: [matmul_4], Original ATen: [aten.mm]
        extern_kernels.mm(buf5, arg1_1, out=buf6)
        # Topologically Sorted Source Nodes: [c], Original ATen: [_c10d_functional.all_reduce]
        torch.ops._c10d_functional.all_reduce_.default(buf6, 'sum', '0')
        buf9 = empty_strided_cpu((8, 8), (8, 1), torch.float32)
        # Topologically Sorted Source Nodes: [matmul_5], Original ATen: [aten.mm]
        extern_kernels.mm(buf5, arg0_1, out=buf9)
        del arg0_1
        # Topologically Sorted Source Nodes: [wait_tensor_2], Original ATen: [_c10d_functional.wait_tensor]
        torch.ops._c10d_functional.wait_tensor.default(buf6)
        # Topologically Sorted Source Nodes: [d], Original ATen: [_c10d_functional.all_to_all_single]
        buf10 = torch.ops._c10d_functional.all_to_all_single.default(buf9, [4, 4], [4, 4], '0')
        assert_size_stride(buf10, (8, 8), (8, 1), 'torch.ops._c10d_functional.all_to_all_single.default')
        assert_alignment(buf10, 16, 'torch.ops._c10d_functional.all_to_all_single.default')
        buf19 = buf5; del buf5  # reuse
        # Topologically Sorted Source Nodes: [matmul_8], Original ATen: [aten.mm]
        extern_kernels.mm(buf6, arg1_1, out=buf19)
        del buf6
        # Topologically Sorted Source Nodes: [wait_tensor_3], Original ATen: [_c10d_functional.wait_tensor]
        torch.ops._c10d_functional.wait_tensor.default(buf10)
        buf22 = buf9; del buf9  # reuse
        # Topologically Sorted Source Nodes: [matmul_9], Original ATen: [aten.mm]
        extern_kernels.mm(buf10, arg1_1, out=buf22)
        del arg1_1
        return (buf13, buf16, buf19, buf22, )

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
