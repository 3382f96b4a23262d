import importlib
import subprocess
import sys

import pytest

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import schedproof, schedproof.strategies
for package in schedproof, schedproof.strategies:
    for name in package.__all__:
        try:
            getattr(package, name)
        except ImportError as error:
            print(error)
"""


def test_only_the_names_for_graphs_and_kernels_need_torch_and_they_name_the_extra():
    names = ["checked", "declare_effects", "trace_ranks"]
    names += [f"strategies.fx_{kind}" for kind in ("graphs", "inputs", "mutations")]
    names += ["strategies.scheduled_fusions"]
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], text=True) == "".join(
        f"schedproof.{name} needs torch, which comes with the extra schedproof[torch]\n"
        for name in names
    )


@pytest.mark.parametrize("package", ["", ".strategies", ".core.inline"])
def test_dir_shows_the_public_names(package):
    module = importlib.import_module(f"schedproof{package}")
    assert {*module.__all__, "__name__"} <= set(dir(module))
