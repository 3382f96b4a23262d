"""Every stand-in for CUDA, so that a script that says "cuda" runs on torch's CPU build.

Tensors lie on the CPU and claim to lie on the device. Where it can, a stand-in takes the place of
a binding in `torch._C` and not of the public function. Torch's own Python then still checks the
arguments, and a name that was imported earlier still works.
"""

from schedproof.recorder.cuda import (
    absent_triton,
    addresses,
    autocast,
    devices,
    factories,
    generators,
    integer_devices,
    legacy,
    names,
    statistics,
    storages,
    streams,
    tensors,
    unmodelled,
)
from schedproof.recorder.job import Job


def install(job: Job) -> None:
    """Patches torch for good: the process is the rank's own."""
    names.install()
    devices.install(job)
    streams.install()
    generators.install(job)
    statistics.install()
    storages.install()
    tensors.install()
    addresses.install()
    factories.install()
    legacy.install()
    autocast.install()
    unmodelled.install()
    absent_triton.install()
    integer_devices.install()
