"""The paths through a wrapper's statements."""

import pytest

from schedproof.specs.wrapper import read_wrapper, statements
from tests.support.wrappers import listing, text_of, wrapper

TOP = """
def first(a):
    return a[0]
def nothing():
    return
def endless():
    pass
def deeper(n):
    if n:
        return deeper(n - 1)
    return n
"""
BRANCH = "if w.item():\n    {}\n".format


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x, w = w, x; x.item()", "item <w"),
        ("p = [x, x]; p[0] = w; p[0].item(); p[1].item()", "item <w; item <x"),
        ("p = [x, w]\nfor each in p:\n    each.item()", "item <x; item <w"),
        ("b = mm(first([w]), x); nothing(); deeper(30)", "mm <w <x >b"),
        ("if 0:\n    x.item()\nelse:\n    w.item()", "item <w"),
        ("if not 0:\n    x.item()\nelse:\n    w.item()", "item <x"),
        ("if 0:\n    raise RuntimeError\nassert 1", ""),
        ("while 0:\n    x.item()", ""),
        ("while w.size(0):\n    x.item()", "item <x; item <x"),
        ("s0 = x; s0.item()", "item <x"),
        ("s0 = x.clone(); s0.item()", "clone <x >s0; item <s0"),
        (
            "y = 0 < w.item(); y = w.item() or 1; y = 1 if w.item() else 2",
            "item <w; item <w; item <w",
        ),
    ],
)
def test_statements_run_as_in_python(body, expected):
    assert listing(body, top=TOP) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("first(x, w)", "cannot be followed"),
        ("deeper(31)", "cannot be followed"),
        ("y = 1" + " + 1" * 1500, "it is nested too deeply"),
        ("endless()", "with no return"),
        ("mm(first([x]), w, out=1).item()", "`mm(first([x]), w, out=1).item()` is not"),
        ("for each in x: pass", "no known list"),
        ("a, b = [x]", "of another length"),
        ("p = [x]; p[1] = w", "an item that is not known"),
        ("p = [x]; p[-2] = w", "an item that is not known"),
        ("p = [x]; p[x.size(0)] = w", "an item that is not known"),
        ("x.data = w", "this kind of assignment"),
        ("del x; x.item()", "what x holds"),
        ("del x[0]", "no variable here"),
        ("with torch.cuda._DeviceGuard(x.size(0)): pass", "this context"),
        ("if 'text': pass", "its condition is not known"),
        ("torch.Event()\nwhile w.item(): pass", "with streams"),
        ("y = 1 if w.item() else x.item()", "may or may not run"),
        ("y = x.item() if w.item() else 1", "may or may not run"),
    ],
    ids=lambda text: text[:50],
)
def test_a_statement_that_is_not_followed_says_why(body, cause):
    read = wrapper(body, top=TOP)
    assert cause in read.cut
    assert read.steps[-1].operator == "stop"


def test_a_wrapper_with_no_call_or_a_strange_module_is_not_followed():
    renamed = text_of("pass").replace("def call(", "def other(")
    assert "there is no function `call`" in read_wrapper(renamed, name="w.py").cut
    assert "`print(1)` is not understood" in wrapper("pass", top="print(1)").cut


def test_one_device_may_be_entered_twice():
    assert not wrapper("with torch.cuda._DeviceGuard(0):\n    pass", device="cuda").cut


def test_the_limit_on_statements_is_exact(monkeypatch):
    monkeypatch.setattr(statements, "MAX_STATEMENTS", 7)
    assert not wrapper("pass; pass").cut
    assert "at most 7 statements" in wrapper("pass; pass; pass").cut


def test_an_input_is_a_number_if_its_example_or_its_new_name_says_so():
    def cut(body, example):
        text = text_of(body).partition("    w = rand_strided")[0] + example
        return read_wrapper(text, name="w.py").cut

    assert not cut("y = w + 1", "    w = 8\n")
    assert not cut("s0 = w; y = s0 + 1", "")
    assert "computes with a tensor" in cut("y = w; y = y + 1", "")


def test_the_inputs_are_unpacked_once():
    assert "of another length" in wrapper("a, b = args").cut


def test_a_reuse_is_noted_where_a_tensor_gets_a_new_name():
    body = "x.item(); y = w\nb = x  # reuse\nn = 1  # reuse"
    [(buffer, [(after, step)])] = wrapper(body).paths[0].reuses.items()
    assert (buffer, after, step.result) == ("x", 1, "b")


def test_each_way_through_the_branches_is_one_path():
    paths = wrapper(BRANCH("if x.item(): pass") + BRANCH("pass")).paths
    ways = ["".join("FT"[way] for way in each.ways) for each in paths]
    assert ways == ["TTT", "TTF", "TFT", "TFF", "FT", "FF"]
    assert [each.split()[0] for each in paths[1].words.split(", ")] == ["true", "true", "false"]


def test_the_paths_end_with_the_first_that_is_cut():
    read = wrapper(f"{BRANCH('pass')}if x.item(): pass\nelse: print(x)")
    assert [bool(each.cut) for each in read.paths] == [False, True]
    assert "`else: print(x)`" in read.cut


def test_the_limit_on_paths_is_exact_and_names_the_deepest_branch(monkeypatch):
    monkeypatch.setattr("schedproof.specs.wrapper.paths.MAX_PATHS", 3)
    nested = "if w.item():\n    if w.item():\n        {}".format
    assert len(wrapper(nested("pass")).paths) == 3
    assert "print" in wrapper(nested("pass\nelse:\n    if w.item(): print(x)")).cut
    body = nested("if x.item(): pass")
    [path] = wrapper(body).paths
    line = text_of(body).partition("if x.item()")[0].count("\n") + 1
    assert path.cut.startswith(f"w.py:{line}: there are more than 3 paths")
    assert path.ways == (True, True, True)


@pytest.mark.parametrize(
    ("before", "round_", "alike"),
    [
        ("a = new()", "a = new(); n = w.item(); p = [a, new()]", True),
        ("p = [x]; q = [p, p]", "q = [p, p]", True),
        ("p = [x]; p[0] = p", "pass", True),
        ("pass", "r = aten.sort.default(x); a = r[0]", True),
        ("n = 0", "n = n + 1", False),
        ("a, b = x, w", "a, b = b, a", False),
        ("a, b = new(), new()", "a, b = b, a", False),
        ("p, q = [x], [w]", "p, q = q, p", False),
        ("p = [x]; q = [x]; r = p; s = q", "r, s = s, r", False),
        ("a = new(); b = a", "a = b; b = new()", False),
        ("a = x", "a = reinterpret_tensor(a, (8,), (1,), 8)", False),
        ("a = x.view(torch.int32); b = x", "a, b = b, a", False),
        ("p = aten.sort.default(x); p[0]; q = aten.sort.default(w); q[0]", "p, q = q, p", False),
        ("n = 1", "a = new(); b = new(); c = [a, b][n]; n = 0", False),
        ("n = 1", "a = new(); v = aten.reshape.default([x, w][n], [64]); n = 0", False),
    ],
)
def test_rounds_are_alike_if_they_leave_the_same_variables_sharing_memory(before, round_, alike):
    cut = wrapper(f"{before}\nwhile w.item():\n    {round_}").cut
    assert not cut if alike else "`while w.item():` is not understood: its rounds differ" in cut


def test_a_loop_is_followed_for_no_round_one_and_two():
    paths = wrapper("c = w.item()\nwhile c:\n    c = w.item()").paths
    assert [each.ways for each in paths] == [(True, True), (True, False), (False,)]
    negated = wrapper("c = w.item()\nwhile not c:\n    c = w.item()")
    assert (len(negated.paths), negated.cut) == (3, "")


def test_only_launches_waits_and_what_orders_streams_count_as_communication():
    def alike(body):
        first, second = wrapper(body, device="cuda").paths
        return first.communication() == second.communication()

    launch = "c10d.all_reduce_(x, 'sum', '0')\n"
    assert alike(launch + BRANCH("w.zero_()"))
    assert alike(BRANCH("streams.wait_stream(0, 5)"))
    assert not alike(launch + BRANCH("wait(x)"))
    assert not alike(f"torch.Event(); {launch}{BRANCH('streams.wait_stream(0, 5)')}")
