import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from schedproof.specs.recording import events as e
from tests.harness.recorder.operators.traces import events_of, only

SOURCE = """
#include <Python.h>
static PyObject *exchange(PyObject *self, PyObject *x) { return PyLong_FromLong(7); }
static PyMethodDef methods[] = {{"exchange", exchange, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", 0, -1, methods};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&module); }
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs cc on Linux")
def test_only_an_extension_of_torch_is_unknown_by_name(tmp_path):
    libraries = Path(torch.__file__).parent / "lib"
    linked = [f"-L{libraries}", f"-Wl,--no-as-needed,-rpath,{libraries}", "-ltorch_python"]
    for name, flags in (("plain", []), ("linked", linked)):
        command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-"]
        command += ["-o", tmp_path / f"{name}.so", *flags]
        subprocess.run(command, input=SOURCE.replace("NAME", name), text=True, check=True)

    def program(rank):
        sys.path.append(str(tmp_path))
        for name in ("plain", "linked"):
            assert __import__(name).exchange(torch.ones(1, device="cuda")) == 7

    (event,) = only(events_of(program), e.Unmodelled)
    assert event.what == "the compiled extension linked.exchange"
