import sys
from functools import partial

import pytest
import torch

from schedproof.specs.recording import events as e
from tests.harness.recorder.operators.traces import events_of, only


def frames_of(events, operator):
    place = next(ran.site for ran in only(events, e.Ran) if ran.operator == operator)
    (site,) = (site for site in only(events, e.CallSite) if site.site == place)
    return [(frame.package, frame.function) for frame in site.frames]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    (folder / "editable").mkdir()
    (folder / "editable" / "__init__.py").write_text(
        "def negate(x):\n    x.neg()\ndef inner(x):\n    x.abs()\ndef main(x):\n    inner(x)\n"
        "def deep(n, then):\n    deep(n - 1, then) if n else last(then)\n"
        "def last(then):\n    then()\n"
    )

    def program(rank):
        import threading

        sys.path.append(str(folder))
        import editable

        x = torch.ones(2, 2, device="cuda")
        torch.nn.Sequential(torch.nn.Tanh())(x)
        editable.negate(x)
        nested = torch.nn.Sigmoid()
        for _ in range(9):
            nested = torch.nn.Sequential(nested)
        editable.deep(9, partial(nested, x))
        (alone := threading.Thread(target=editable.main, args=(x,))).start()
        alone.join()

    return events_of(program)


def test_a_site_has_the_users_line_and_no_frame_that_only_passes_a_call_on(events):
    assert frames_of(events, "tanh") == [
        ("torch", "forward"),
        ("torch", "forward"),
        ("", "program"),
    ]


def test_a_package_outside_the_project_is_a_library(events):
    assert frames_of(events, "neg") == [("editable", "negate"), ("", "program")]


def test_a_package_that_is_the_whole_program_counts_as_the_users(events):
    assert frames_of(events, "abs") == [("", "inner")]


def test_a_deep_stack_keeps_its_ends_and_the_frame_that_leaves_a_package(events):
    assert frames_of(events, "sigmoid") == [
        *[("torch", "forward")] * 6,
        ("editable", "last"),
        *[("editable", "deep")] * 5,
        ("", "program"),
    ]
