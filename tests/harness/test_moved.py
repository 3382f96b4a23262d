import json
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec

import pytest

from schedproof.moved import MOVED, new_name
from tests.release.interface import STORED

RELEASED = json.loads((STORED / "interface.json").read_text())["modules"]


@pytest.mark.parametrize("old", [name for name in RELEASED if new_name(name)])
def test_an_old_path_gives_the_very_module_that_moved(old):
    module = import_module(old)
    assert module is import_module(new_name(old))
    assert module.__name__ == module.__spec__.name == new_name(old)


def test_each_row_is_for_a_module_that_the_release_had():
    assert {f"schedproof.{old}" for old in MOVED} <= set(RELEASED)


def test_no_old_path_hides_a_module_of_today():
    for old in MOVED:
        package, _, name = f"schedproof.{old}".rpartition(".")
        for finder in sys.meta_path:
            if finder.__class__.__module__ != "schedproof.moved":
                assert not finder.find_spec(f"{package}.{name}", import_module(package).__path__)


def test_an_old_path_works_as_the_first_import_of_a_program():
    program = (
        "import sys, schedproof.specs.task\n"
        "from schedproof import Task, sweep\n"
        "from schedproof.sweep.grid import Grid\n"
        "assert schedproof.specs.task.Task is Task\n"
        "assert sweep.grid.Grid is Grid is sys.modules['schedproof.running.sweep.grid'].Grid\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_name_that_never_was_is_still_not_found():
    assert find_spec("schedproof.specs.tasks") is None
    with pytest.raises(ModuleNotFoundError):
        import_module("schedproof.sweep.absent")
    assert new_name("other.specs.task") is None
