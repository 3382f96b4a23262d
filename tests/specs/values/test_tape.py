"""What a step hands on from the storages that it reads to those that it writes."""

from schedproof.specs.values.program import Apply, View
from schedproof.specs.values.tape import Tape

ROW = View(0, "float32", 4, (4,), (1,))


def test_one_operand_is_enough_to_make_a_result_tracked_or_unsized():
    tape = Tape([])
    marked, plain, result = tape.cell(), tape.cell(), tape.cell()
    tape.tracked, tape.unsized = {marked.storage}, {marked.storage}
    tape.add(Apply("n", "f", (plain, marked), (result,)), (plain, marked), (result,))
    assert tape.tracked == tape.unsized == {marked.storage, result.storage}


def test_a_new_storage_ends_with_its_tensor():
    tape = Tape([])
    views = [tape.new(ROW._replace(shape=(length,), offset=2)) for length in (0, 3)]
    assert [tape.storages[view.storage].nbytes for view in views] == [0, 12]


def test_an_overlap_depends_on_where_the_target_and_each_tied_operand_came_from():
    tape = Tape([])
    tape.node = "n"
    target, one, other = (tape.new(ROW) for _ in range(3))
    tape.tie([target.storage, one.storage, other.storage])
    _, cells = tape.overlaps([target], [one, other], pointwise=False)
    origins = {step.results[0]: step.function for step in tape.steps}
    assert {origins[cell] for cell in cells} == {"storage n", "storage n#1", "storage n#2"}
