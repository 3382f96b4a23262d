import pytest

from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import discharge
from schedproof.proofs.theorems import compact
from schedproof.specs.numbers.integers import where


def least(one, other):
    return where(one < other, one, other)


def pieces(height):
    def piece_rows(start, rows, piece, count):
        step = height(rows, count)
        return start + least(piece * step, rows), start + least((piece + 1) * step, rows)

    return piece_rows


WRONG = [
    ("pieces_partition", "covers", "piece_rows", pieces(lambda rows, n: rows // n)),
    ("pieces_partition", "even", "piece_rows", pieces(lambda rows, n: rows // n + 1)),
    ("pieces_partition", "next-piece", "piece_rows", lambda s, rows, k, n: (s, s + rows)),
    ("pieces_partition", "base", "piece_rows", lambda s, rows, k, n: (s + 1, s + rows)),
    ("pieces_partition", "forward", "piece_rows", lambda s, rows, k, n: (s + rows, s)),
    ("tiles_partition", "covers", "turns", lambda rows, h, k, n: (rows // h - k + n - 1) // n),
    ("tiles_partition", "once", "strided_tile", lambda k, turn, n: k + turn),
    ("tiles_partition", "stays", "tile_rows", lambda s, rows, j, h: (s + j * h, s + j * h + h)),
    ("task_counts", "transfer-exists", "transfer_tasks", lambda s, h, p, w: least(s // h, w)),
    ("task_counts", "transfer-occupies", "transfer_tasks", lambda s, h, p, w: w // p),
    ("task_counts", "transfer-least", "transfer_tasks", lambda s, h, p, w: w // p + 1),
    ("task_counts", "activation-exists", "activation_tasks", lambda rows, h, w: w),
    ("task_counts", "activation-occupies", "activation_tasks", lambda rows, h, w: w // 2),
    ("task_counts", "activation-least", "activation_tasks", lambda rows, h, w: rows // h),
    ("queue_orders", "by-expert", "ratr_source", lambda slot, count, ep, local, rank: slot),
    ("queue_orders", "dealt", "first_position", lambda worker, length: worker + 1),
    ("queue_orders", "dealt-once", "first_position", lambda worker, length: least(worker, 1)),
]


@pytest.mark.parametrize(("theorem", "obligation", "name", "wrong"), WRONG)
def test_a_wrong_function_is_refuted(monkeypatch, theorem, obligation, name, wrong):
    monkeypatch.setattr(compact, name, wrong)
    (stated,) = (each for each in getattr(compact, theorem)() if each.name == obligation)
    assert discharge(stated, Budget(30)).verdict == "refuted"
