"""The Python code that Inductor emits, read as rank programs. It is parsed, and never run."""

from schedproof.specs.wrapper.saved import WrapperSaver
from schedproof.specs.wrapper.step import WrapperStep
from schedproof.specs.wrapper.wrapper import Wrapper, read_wrapper

__all__ = ["Wrapper", "WrapperSaver", "WrapperStep", "read_wrapper"]
