"""What is read of a wrapper's statements, on one stream."""

import subprocess
import sys

import pytest
import torch

from schedproof import InputError, declare_effects, verify
from schedproof.specs.wrapper import module, read_wrapper, statements
from tests.support.wrappers import DATA, checked, outcome, reasons, stored, text_of, wrapper

GATHER = "g = c10d.all_gather_into_tensor.default(x, 2, '0')"
REDUCE_HALF = (
    "b = new(); c10d.all_reduce_.default(reinterpret_tensor(b, (32,), (1,), 0), 'sum', '0')"
)


def test_steps_give_each_call_with_its_buffers_and_line():
    steps = read_wrapper(stored("wait_on_view.race/rank0.py"), name="r.py").steps
    assert [(each.kind, each.result, each.buffers, each.line) for each in steps[:3]] == [
        ("extern", "buf0", ("arg0_1", "arg1_1"), 53),
        ("launch", "buf1", ("buf0",), 55),
        ("extern", "buf2", ("arg0_1", "arg0_1"), 60),
    ]
    [wait] = [each for each in steps if each.kind == "wait"]
    assert (wait.operator, wait.buffers) == ("_c10d_functional.wait_tensor.default", ("buf1",))
    assert (wait.source_nodes, wait.source_line()) == ("a, wait_tensor", f"r.py:{wait.line}")


@pytest.mark.parametrize("file", sorted((DATA / "one_rank").iterdir()), ids=lambda file: file.stem)
def test_what_inductor_emits_is_proved_and_needs_its_waits(file):
    assert verify([file, file], engine="graph")
    lines = file.read_text().splitlines(keepends=True)
    without = "".join(line for line in lines if ".wait_tensor.default(" not in line)
    assert not verify(read_wrapper(without, name="w.py"), engine="graph")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{GATHER}; wait(g); mm(g, w, out=new())", "proved"),
        (f"{GATHER}; mm(g, w, out=new()); wait(g)", "race"),
        (f"{GATHER}; mm(x, w, out=new()); wait(g)", "proved"),
        (f"{GATHER}; mm(w, w, out=x); wait(g)", "race"),
        (f"{GATHER}; wait(reinterpret_tensor(g, (4,), (1,), 4)); g.item()", "proved"),
        (f"{GATHER}; g.item(); wait(g)", "race"),
        (f"{GATHER}; cpp_copy(x, new()); wait(g)", "proved"),
        (f"{GATHER}; cpp_copy(w, x); wait(g)", "race"),
        (f"{GATHER}; cpp_copy(g, new()); wait(g)", "race"),
        (f"{GATHER}; x.copy_(w); wait(g)", "race"),
        (f"{GATHER}; w.copy_(x); wait(g)", "proved"),
        (f"{GATHER}; x.zero_(); wait(g)", "race"),
        (f"{GATHER}; assert g; wait(g)", "race"),
        (f"{GATHER}\nif g:\n    raise RuntimeError\nwait(g)", "race"),
        ("r = c10d.all_reduce(x, 'sum', '0'); aten.set_.source_Tensor(w, r)", "unknown"),
        (
            "p = aten.split.Tensor(x, 4); c10d.irecv(p[0], 1, 0, '0'); p[1].item(); wait(x)",
            "unknown",
        ),
        ("p = aten.split.Tensor(x, 4); c10d.irecv(p[0], 1, 0, '0'); p[0].item(); wait(x)", "race"),
        (f"{GATHER}; inductor_ops.resize_storage_bytes_(x, 0); wait(g)", "race"),
        (f"{GATHER}; aten.set_.source_Tensor(w, g); w.item(); wait(g)", "race"),
        (f"{GATHER}; aten.view.dtype(g, torch.int32).item(); wait(g)", "race"),
        (f"{GATHER}; torch.ops.fsdp.chunk_cat.default([w], 0, 2, out=x); wait(g)", "race"),
        (f"{GATHER}; aten.add_.Tensor(x, w); wait(g)", "race"),
        (f"{GATHER}; aten.add.Tensor(x, w); wait(g)", "proved"),
        (f"{GATHER}; aten.sort.default(g); wait(g)", "race"),
        (f"{GATHER}; v = aten.t.default(g); wait(v); v.item()", "proved"),
        (f"{GATHER}; v = aten.t.default(g); v.item(); wait(g)", "race"),
        (f"{GATHER}; v = aten.reshape.default(x, [64]); v.zero_(); wait(g)", "unknown"),
        ("r = c10d.all_reduce.default(x, 'sum', '0'); x.zero_(); wait(r)", "proved"),
        ("c10d.all_reduce_.default(x, 'sum', '0'); x.item(); wait(x)", "race"),
        ("c10d.all_reduce_.default(x, 'sum', '0'); wait(x); wait(x); x.item()", "proved"),
        ("s = c10d.isend.default(x, 1, 0, '0'); x.zero_(); wait(s)", "race"),
        ("c10d.irecv.default(x, 1, 0, '0'); x.item(); wait(x)", "race"),
        ("wait(x); x.item()", "proved"),
        ("x.item(); wait(x)", "unknown"),
        (f"{REDUCE_HALF}; reinterpret_tensor(b, (32,), (1,), 32).zero_(); wait(b)", "proved"),
        (f"{REDUCE_HALF}; reinterpret_tensor(b, (32,), (1,), 31).zero_(); wait(b)", "race"),
        (f"{REDUCE_HALF}; alloc_from_pool(b, 128, torch.int8, (8,), (1,)).zero_()", "proved"),
        (f"{REDUCE_HALF}; alloc_from_pool(b, 127, torch.int8, (8,), (1,)).zero_()", "race"),
        (f"{REDUCE_HALF}; reinterpret_tensor(b, (8,), (1,), offset_increment=32).item()", "proved"),
        (f"{REDUCE_HALF}; cpp_copy(b, new()); wait(b)", "unknown"),
        (f"{REDUCE_HALF}; reinterpret_tensor(b, (1,), (1,), w.item()).zero_()", "unknown"),
    ],
)
def test_an_access_races_only_with_a_transfer_of_its_bytes(body, expected):
    assert outcome(checked(body)) == expected


def test_offsets_of_views_add_up():
    half = "h = reinterpret_tensor(b, (48,), (1,), 16)"
    for shift, expected in ((16, "proved"), (15, "race")):
        body = f"{REDUCE_HALF}; {half}; reinterpret_tensor(h, (8,), (1,), {shift}).zero_()"
        assert outcome(checked(body)) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("triton_copy.run(x, new(), 64, stream=raw)", "proved"),
        ("triton_copy.run(w, x, 64, stream=raw)", "race"),
        ("triton_copy.run(g, new(), 64, stream=raw)", "race"),
        ("triton_mutate.run(x, new(), 64, stream=raw)", "race"),
        ("triton_user.run(x, new(), 64, stream=raw)", "unknown"),
        ("triton_user.run(g, new(), 64, stream=raw)", "race"),
        ("triton_copy.run(w, out_ptr0=x, stream=raw)", "unknown"),
    ],
)
def test_a_triton_kernel_is_known_by_its_signature(call, expected):
    body = f"raw = get_raw_stream(0); {GATHER}; {call}; wait(g)"
    assert outcome(checked(body, device="cuda")) == expected


@pytest.mark.parametrize("returns", ["(g,)", "()"])
def test_what_is_in_flight_at_the_return_depends_on_the_caller(returns):
    report = checked(GATHER, returns=returns)
    assert outcome(report) == "unknown"
    assert "whether the caller waits before it uses" in reasons(report)


def test_inputs_that_share_a_storage_are_not_taken_to_be_apart():
    text = text_of(f"{GATHER}; w.zero_(); wait(g)")
    assert verify(read_wrapper(text, name="w.py"))
    text += "".join(f"    {name} = torch.as_strided(base, (8, 8), (8, 1))\n" for name in "xw")
    assert "the storage that it shares" in reasons(verify(read_wrapper(text, name="w.py")))


@pytest.mark.parametrize(
    "statement",
    [
        "print(x)",
        "x += 1",
        "y = x + w",
        "x.mul_(2)",
        "x[0] = w",
        "del y",
        "import os",
        "os.system('true')",
        "extern_kernels.new_one(x)",
        "torch.ops.symm_mem.one_shot_all_reduce.default(x, 'sum', '0')",
        "torch.ops.nobody.knows.default(x)",
        "aten.t_.default(x)",
        "y = w.item() and x.zero_()",
        "y = w.item() and streams.record_stream(x, 5)",
        "y = 0 < w.item() < x.item()",
        "return (aten.split.Tensor(x, 4),)",
        "y = [None] * 10000000000",
        "mm(x, w, **w)",
        "call([x, w])",
        "with x: pass",
    ],
)
def test_a_statement_that_is_not_known_is_unknown_with_its_line(statement):
    text = text_of(statement)
    line = text.splitlines().index(f"    {statement}") + 1
    report = verify(read_wrapper(text, name="w.py"), engine="graph")
    assert {str(claim.verdict) for claim in report.claims} == {"unknown"}
    assert f"w.py:{line}: `{statement}` is not understood" in reasons(report)


def test_the_inputs_are_not_taken_to_be_none_before_they_are_unpacked():
    text = text_of("pass").replace("x, w = args", "for each in args: each.zero_()")
    assert "it loops over what is no known list" in read_wrapper(text, name="w.py").cut


def test_a_race_above_an_unknown_statement_stands_and_one_below_does_not():
    assert outcome(checked(f"{GATHER}; g.item(); print(g)")) == "race"
    assert outcome(checked(f"{GATHER}; print(g); g.item()")) == "unknown"


@pytest.mark.parametrize("top", ["extern_kernels.mm = print", "mm = make()", "from a import *"])
def test_a_change_to_the_module_is_not_overlooked(top):
    assert outcome(checked("mm(x, w)", top=top)) == "unknown"


def test_reading_runs_nothing(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert outcome(checked(touch, top=touch)) == "unknown"
    assert not (tmp_path / "ran").exists()


def test_a_declared_operator_is_believed(monkeypatch):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})

    @torch.library.custom_op("wrapper_test::summed", mutates_args=())
    def summed(x: torch.Tensor, group: str) -> torch.Tensor:
        return x.clone()

    call = "s = torch.ops.wrapper_test.summed.default(x, '0')"
    assert "declare_effects" in reasons(checked(call))
    declare_effects(summed, communicates="collective", group="group", blocking=False)
    assert outcome(checked(f"{call}; wait(s); s.item()")) == "proved"
    assert outcome(checked(f"{call}; s.item(); wait(s)")) == "race"
    declare_effects(summed, communicates="collective", group="group")
    assert outcome(checked(f"{call}; s.item()")) == "proved"


def test_the_listed_collectives_have_the_effects_that_their_schemas_give():
    from schedproof.specs.fx.schemas import of_operator
    from schedproof.specs.wrapper.operators import _PARAMETERS, functional_effects

    def facts(effects):
        places = [each.position for each in effects.writes]
        names = [each.name for each in effects.launch[1:] if each.position is not None]
        return effects.result, effects.collective, effects.packs, effects.many, places, names

    for name in _PARAMETERS:
        schema = of_operator(f"torch.ops._c10d_functional.{name}.default", ())
        assert facts(functional_effects(name)) == facts(schema), name


def test_collectives_and_kernels_are_read_without_torch():
    program = (
        "import sys; sys.modules['torch'] = None; from schedproof import verify\n"
        "for each in sys.argv[1:]: print(verify(each, engine='graph').claim('race-free'))"
    )
    folders = [DATA / "bucketed_forward", DATA / "moe_forward_dynamic"]
    done = subprocess.run(
        [sys.executable, "-c", program, *folders], capture_output=True, text=True, check=True
    )
    plain, with_sort = done.stdout.splitlines()
    assert "PROVED" in plain
    assert "needs the extra schedproof[torch]" in with_sort


def test_each_branch_is_checked():
    body = f"{GATHER}\nif w.item():\n    wait(g)\nelse:\n    {{}}\ng.item()"
    assert outcome(checked(body.format("wait(g)"))) == "proved"
    [race] = checked(body.format("pass")).findings
    assert race.message.startswith("if false at line")


def test_a_test_that_is_asked_twice_goes_one_way():
    body = f"{GATHER}\nu0 = w.item()\nif u0:\n    wait(g)\nif not u0:\n    wait(g)\ng.item()"
    assert outcome(checked(body)) == "proved"


@pytest.mark.parametrize(
    ("round_", "expected"),
    [
        ("wait(c10d.all_reduce_.default(a, 'sum', '0'))", "proved"),
        ("a = wait(c10d.all_reduce.default(a, 'sum', '0'))", "proved"),
        ("x.zero_()", "race"),
        ("wait(a); c10d.all_reduce_.default(a, 'sum', '0')", "unknown"),
        # Only the third round writes what is in flight.
        ("a.zero_(); a, b, c = b, c, a", "unknown"),
    ],
)
def test_a_loop_is_proved_only_if_its_rounds_are_alike(round_, expected):
    body = f"{GATHER}; a = new(); b = new(); c = x\nwhile w.item():\n    {round_}\nwait(g)"
    assert outcome(checked(body)) == expected


def test_too_many_paths_are_unknown():
    branch = "if w.item():\n    pass\n"
    assert wrapper(branch * 6).cut == ""
    line = text_of(branch * 7).rpartition("if w.item()")[0].count("\n") + 1
    assert f"w.py:{line}: there are more than 64 paths" in reasons(checked(branch * 7))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("while 1:\n    pass", "it may never end"),
        ("c = w.item()\nwhile not c:\n    pass", "it may never end"),
        ("if 1:\n    raise RuntimeError", "it always raises"),
        ("assert False", "it always raises"),
        (
            "p = aten.split.Tensor(x, 4); c10d.all_reduce_(x, 'sum', '0'); aten.cat.default(p)\n"
            "wait(x)",
            "results as a whole",
        ),
        (
            "b = new(); c10d.all_reduce_(b, 'sum', '0'); aten.set_.source_Tensor(b, w)",
            "a tensor that a transfer may be using",
        ),
    ],
)
def test_what_would_hang_raise_or_race_unseen_is_unknown(body, cause):
    assert cause in reasons(checked(body))


@pytest.mark.parametrize(
    "top",
    [
        "y = [c10d.all_reduce.default(torch.ones(1), 'sum', '0')]",
        "y = torch.distributed.barrier()",
        "def early():\n    pass\ny = early()",
        "if __name__ == 'w':\n    pass",
        "def call(args):\n    return ()",
    ],
)
def test_code_that_runs_at_import_or_hides_a_wrapper_is_unknown(top):
    assert "its effect on the module is not known" in reasons(checked("pass", top=top))


def test_limits_on_length(monkeypatch):
    monkeypatch.setattr(statements, "MAX_STATEMENTS", 10)
    assert "at most 10 statements" in reasons(checked("pass\n" * 10))
    monkeypatch.setattr(module, "MAX_CHARACTERS", 100)
    with pytest.raises(InputError, match="longer than the limit of 100 characters"):
        wrapper("pass")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("mm(x,", r"line \d+: the wrapper is no valid Python"),
        ("\0", "no valid Python"),
        ("-" * 100_000 + "1", "nested too deeply"),
    ],
    ids=["open", "NUL", "deep"],
)
def test_what_does_not_parse_is_an_input_error(body, cause):
    with pytest.raises(InputError, match=cause):
        wrapper(body)


def test_a_wrapper_that_is_cut_at_any_line_is_never_proved():
    lines = stored("wait_on_view.race/rank0.py").splitlines(keepends=True)
    for kept in range(29, 80):
        try:
            cut = read_wrapper("".join(lines[:kept]), name="w.py")
        except InputError:
            continue
        assert not verify(cut, engine="graph"), kept
