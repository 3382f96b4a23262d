import pickle

import pytest
from hypothesis import Phase, find, given, settings

from schedproof import InputError
from schedproof.strategies import eager_programs
from tests.support.eager_search.emulator import emulate
from tests.support.eager_search.machine import Fault
from tests.support.gloo import on_gloo

FIRST = settings(max_examples=2000, phases=[Phase.generate], derandomize=True)


@given(eager_programs(damaged=False))
def test_a_sound_program_gives_the_same_numbers_under_every_schedule(program):
    assert program.damage is None
    assert len(emulate(program, schedules=10)) == program.world_size


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (".wait()`", "different numbers"),
        (".wait_stream(", "different numbers"),
        (".wait_event(", "different numbers"),
        (".record_stream(", "different numbers"),
        ("non_blocking=True", "different numbers"),
        ("runs on", "different numbers"),
        ("is late", "hangs"),
        ("lacks `dist.", "hangs"),
        ("ReduceOp.MIN", "another does not"),
    ],
)
def test_each_kind_of_damage_can_be_a_fault(damage, fault):
    def fails(program):
        try:
            return damage in program.damage and not emulate(program)
        except Fault as found:
            return fault in str(found)

    assert damage in find(eager_programs(damaged=True), fails, settings=FIRST).damage


def test_programs_use_every_call():
    calls = """all_reduce( broadcast( dist.reduce( all_gather( all_gather_single( reduce_scatter(
        reduce_scatter_single( all_to_all_single( dist.gather( dist.scatter( barrier( dist.send(
        dist.irecv( batch_isend_irecv( get_future() .then( .item() ::4] record_stream( wait_event(
        event0.synchronize() side.synchronize() non_blocking device_id "nccl") "gloo")
        funcol.all_reduce("""
    missing = set(calls.split())

    def completes(program):
        missing.difference_update([call for call in missing if call in program.source])
        return not missing

    find(eager_programs(damaged=False), completes, settings=FIRST)
    assert not missing


def test_a_program_without_cuda_runs_on_gloo_as_it_is():
    program = find(
        eager_programs(cuda=False, damaged=False, max_ranks=2),
        lambda program: program.source.count("async_op") > 1,
        settings=FIRST,
    )
    assert on_gloo(program, 2) == emulate(program)


def test_a_program_shrinks_to_one_collective_and_prints_as_its_source():
    program = find(eager_programs(), lambda _: True)
    assert repr(program) == f"# 2 ranks, sound\n{program.source}"
    assert program.source.count("dist.all_reduce(") == 1
    assert len(program.source.splitlines()) < 16
    assert pickle.loads(pickle.dumps(program)) == program


@pytest.mark.parametrize("options", [{"max_ranks": 1}, {"max_ranks": 5}, {"max_steps": 0}])
def test_limits_are_checked_early(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        eager_programs(**options)
