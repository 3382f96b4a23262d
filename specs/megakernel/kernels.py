"""Every kernel that schedproof can read. A new one is added here."""

from schedproof.specs.megakernel.mhc import MHC_BACKWARD, MHC_FORWARD
from schedproof.specs.megakernel.moe_recognition import MOE

KERNELS = (MOE, MHC_FORWARD, MHC_BACKWARD)
