from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from schedproof.proofs.fusion.facts import Facts
from schedproof.specs.fusion.expr import TRUE, ZERO, binary, ceil_div, const, evaluate, var, xor

i, j, n = var("i"), var("j"), var("n")
EXTENTS = st.sampled_from([const(1), const(2), const(3), n, n * 2, ceil_div(n, const(2))])
INDICES = st.recursive(
    st.sampled_from([i, j, const(0), const(1), i - 1, n - 1]),
    lambda inner: st.one_of(
        st.builds(lambda a, extent, b: a * extent + b, inner, EXTENTS, inner),
        st.builds(binary, st.sampled_from(["//", "%"]), inner, EXTENTS),
    ),
    max_leaves=4,
)
CONDITIONS = st.builds(binary, st.sampled_from(["<", "<", "=="]), INDICES, EXTENTS)


@given(st.lists(CONDITIONS, max_size=3), INDICES | CONDITIONS)
def test_simplifying_keeps_the_value_wherever_the_facts_hold(conditions, expr):
    facts = Facts([n > ZERO, *conditions])
    simpler = facts.simplified(expr)
    for point in product(range(5), range(5), range(1, 5)):
        values = dict(zip("ijn", point, strict=True))
        if all(evaluate(each, values) for each in conditions):
            assert evaluate(simpler, values) == evaluate(expr, values)
            assert all(evaluate(each, values) for each in facts.known)


def test_a_second_xor_undoes_the_first_only_with_its_operand_and_width():
    assert Facts([j < 8]).simplified(xor(i, xor(i, j, 3), 3)) is j
    for again, outer, inner in product((i, n), (1, 2, 3), (1, 2, 3)):
        expr = xor(i, xor(again, j - 3, inner), outer)
        simpler = Facts([]).simplified(expr)
        for a, b in product(range(9), range(13)):
            values = {"i": a, "j": b, "n": 5}
            assert evaluate(simpler, values) == evaluate(expr, values)


def test_a_split_is_undone_only_if_its_inner_index_is_in_range():
    assert Facts([j < n]).simplified((i * n + j) // n) is i
    assert Facts([]).simplified((i * n + j) // n) is (i * n + j) // n
    assert Facts([i < n]).simplified(i // 3 < ceil_div(n, const(3))) is TRUE
    assert Facts([i < n]).simplified(i // 3 < n // 3) is not TRUE
