"""Random integer expressions, as source text that runs on ints and on symbolic integers."""

from hypothesis import strategies as st

from schedproof.specs.numbers.integers import where

_FORMS = [
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "//", "%")),
    "min({}, {})",
    "max({}, {})",
    "abs({})",
    "where({} < {}, {}, {})",
    "where({} == {}, {}, {})",
    "({} ^ 5)",
    "({} & -3)",
    "({} | 6)",
    "({} >> 1)",
]


@st.composite
def expressions(draw, names, depth=3):
    if depth == 0 or draw(st.integers(0, 4)) == 4:
        return draw(st.sampled_from([*names, *names, *names, "1", "2", "(-3)"]))
    form = draw(st.sampled_from(_FORMS[:5] * 2 + _FORMS))
    return form.format(*(draw(expressions(names, depth - 1)) for _ in range(form.count("{}"))))


def function_of(names, source):
    return eval(f"lambda {', '.join(names)}: {source}", {"where": where})
