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
LISTING = """
import importlib, inspect, pydoc, sys
packages = ["", ".strategies", ".core.overlap", ".core.inline"]
packages = [importlib.import_module(f"schedproof{name}") for name in packages]
print([name for package in packages for name in package.__all__ if name not in dir(package)])
print("torch" in sys.modules)
for missing in ("torch", "libcst"):
    sys.modules[missing] = None
    sys.modules.pop("schedproof.core.inline.applier", None)
    hidden = []
    for package in packages:
        pydoc.render_doc(package)
        hidden += sorted(set(package.__all__) - dict(inspect.getmembers(package)).keys())
    print(*hidden)
"""


def test_help_works_without_the_extras_and_leaves_out_only_what_needs_them():
    lines = subprocess.check_output([sys.executable, "-c", LISTING], text=True).splitlines()
    torch = "checked declare_effects inductor_options trace_ranks"
    torch += " DrawnRewrite fx_graphs fx_inputs fx_mutations fx_rewrites scheduled_fusions"
    torch += " AutoOverlapPass Gain GraphPass HoldUp Obstacle PassConfig"
    assert lines == [
        "[]",
        "False",
        f"{torch} clip_grad_norm_ full_state_dict generate load",
        f"{torch} apply_patches clip_grad_norm_ full_state_dict generate load",
    ]


def test_only_the_names_for_graphs_and_kernels_need_torch_and_they_name_the_extra():
    names = ["checked", "declare_effects", "inductor_options", "trace_ranks"]
    names += ["strategies.DrawnRewrite"]
    names += [f"strategies.fx_{kind}" for kind in ("graphs", "inputs", "mutations", "rewrites")]
    names += ["strategies.scheduled_fusions"]
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], text=True) == "".join(
        f"schedproof.{name} needs torch, which comes with the extra schedproof[torch]\n"
        for name in names
    )


@pytest.mark.parametrize("package", ["", ".strategies", ".core.inline", ".core.overlap"])
def test_dir_shows_the_public_names(package):
    module = importlib.import_module(f"schedproof{package}")
    assert {*module.__all__, "__name__"} <= set(dir(module))


def test_dir_has_only_public_names_and_help_says_which_need_torch():
    import schedproof

    assert [name for name in dir(schedproof) if not name.startswith("__")] == schedproof.__all__
    needing = "checked, declare_effects, inductor_options, trace_ranks"
    assert f"Only with torch installed: {needing}." in schedproof.__doc__
