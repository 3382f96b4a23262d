"""Every kernel that schedproof can read. A new one is added here."""

from schedproof.specs.megakernel.moe import MOE

KERNELS = (MOE,)
