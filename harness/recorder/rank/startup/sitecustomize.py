"""Python runs this as it starts, in each interpreter that a recorded script starts."""

import os
import sys
from contextlib import suppress
from importlib import import_module

if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]  # noqa: PTH120
    with suppress(ImportError):  # it may be an interpreter of another environment
        import_module("schedproof.recorder.rank.children").adopt()
    # The installation may have a module of this name too, which this one has hidden.
    ours = sys.modules.pop(__name__)
    try:
        import_module(__name__)
    except ImportError:
        sys.modules[__name__] = ours
