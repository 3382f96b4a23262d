import numpy as np

from schedproof.specs.plan.columns import Ragged


def rows(table):
    return [table.row(index).tolist() for index in range(len(table.sizes()))]


def test_values_are_grouped_as_given_or_in_rising_order_and_empty_rows_are_kept():
    keys, values = np.r_[2, 0, 2, 2], np.r_[7, 5, 0, 3]
    assert rows(Ragged.grouped(keys, values, 4)) == [[5], [], [7, 0, 3], []]
    assert rows(Ragged.sorted(keys, values, 4)) == [[5], [], [0, 3, 7], []]


def test_rows_are_taken_in_any_order_and_any_number_of_times():
    table = Ragged.of([[1, 2], [], [3]])
    assert rows(table.take(np.r_[2, 1, 0, 2])) == [[3], [], [1, 2], [3]]


def test_a_table_may_have_no_rows():
    assert rows(Ragged.of([])) == []
