"""How the fusion API says no."""

from schedproof.specs.errors import InputError


class FusionError(InputError, RuntimeError):
    """A call, a lowering or a launch is refused, and nothing has changed."""


class UnsupportedNameError(FusionError, AttributeError):
    """A name that this API leaves out. To `hasattr` and `getattr` it is simply not there."""
