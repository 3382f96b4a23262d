"""A sound program that is easily taken for a race, from the recorder's own events."""

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard

from schedproof import record, verify


def gather_on_the_host(rank):
    mesh = init_device_mesh("cpu", (2,))
    for dimension in (0, 1):
        sharded = DTensor.from_local(torch.full((2, 2), float(rank)), mesh, [Shard(dimension)])
        assert sharded.full_tensor().sum() == 4
        later = sharded.redistribute(mesh, [Replicate()], async_op=True)
        assert (later.to_local() + 1).sum() == 12


def test_a_gather_of_host_tensors_on_gloo_is_proved():
    report = verify(record(gather_on_the_host, 2, backend="gloo"))
    assert report.verdict == "proved", str(report)
