from itertools import product

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from schedproof.proofs.smt import permutation
from schedproof.proofs.smt.permutation import prove_permutation
from schedproof.specs.errors import InputError
from tests.support.expressions import expressions, function_of
from tests.support.limits import sampled_examples


def grouped(pid, rows, columns, group):
    first, within = pid // (group * columns) * group, pid % (group * columns)
    height = min(rows - first, group)
    return (first + within % height) * columns + within // height


def dealt_evenly(i, n, dies):
    each, extra = divmod(n, dies)
    return i % dies * each + np.minimum(i % dies, extra) + i // dies


def snake(i, a, b):
    return i // b * b + np.where(i // b % 2 == 0, i % b, b - 1 - i % b)


def positive(a, b):
    return [a >= 1, b >= 1]


@pytest.mark.parametrize(
    ("function", "size", "conditions"),
    [
        (lambda i, n, s: (i + s) % n, lambda n, s: n, lambda n, s: [n >= 1, s >= 0]),
        (lambda i, n: n - 1 - i, lambda n: n, None),
        (lambda i, n: -(i % -n), lambda n: n, None),
        (lambda i, n: i ^ 5, lambda n: 8 * n, None),
        (lambda i: i * 5 % 64, 64, None),
        (lambda i, n, tile=2: i ^ (tile - 1), lambda n: 2 * n, None),
        (lambda i, a, b: i % b * a + i // b, lambda a, b: a * b, positive),
        (lambda i, n, b: i % b * (n // b) + i // b, lambda n: n, lambda b, n: [n % b == 0, b > 0]),
        (
            lambda i, a, b, c: (i % c * b + i // c % b) * a + i // (b * c),
            lambda a, b, c: a * b * c,
            positive,
        ),
        (snake, lambda a, b: a * b, positive),
        (dealt_evenly, lambda n: n, lambda dies: dies >= 1),
        (grouped, lambda rows, columns: rows * columns, lambda m, n, g: [m > 0, n > 0, g > 0]),
    ],
)
def test_common_orders_are_proved(function, size, conditions):
    assert prove_permutation(function, size=size, given=conditions).verdict == "proved"


@pytest.fixture(params=["enumeration", "z3"])
def engine(request, monkeypatch):
    if request.param == "z3":
        monkeypatch.setattr(permutation, "_SMALL_CALLS", 0)
    return request.param


@pytest.mark.parametrize(
    ("function", "code", "smallest"),
    [
        (lambda i, n: 3 * i % n, "repeated-task", {"n": 3}),
        (lambda i, n: n - i, "extra-task", {"n": 1}),
        (lambda i, n: i % -n, "extra-task", {"n": 2}),
        (lambda i, n: i + 0 * (i // (n - 4)), "division-by-zero", {"n": 4}),
        (lambda i, n: np.maximum(i, 0) + np.minimum(i, 0) // (n - 4), "division-by-zero", {"n": 4}),
        (lambda i, n, k: i + np.where(k < -2, 1, 0), "extra-task", {"n": 1, "k": -3}),
    ],
)
def test_the_smallest_counterexample_is_shown(engine, function, code, smallest):
    report = prove_permutation(function, size=lambda n: n)
    (finding,) = report.findings
    assert (report.verdict, report.claims[0].engines) == ("refuted", [engine])
    assert (finding.code, finding.counterexample) == (code, smallest)


def test_a_size_that_divides_by_zero_is_refuted(engine):
    (finding,) = prove_permutation(lambda i, n: i, size=lambda n: 6 // (n - 2)).findings
    assert (finding.code, finding.counterexample) == ("division-by-zero", {"n": 2})


def test_a_fault_far_beyond_enumeration_is_found_exactly():
    (finding,) = prove_permutation(lambda i, n: i % 2**31, size=lambda n: n).findings
    assert finding.message == f"with n = {2**31 + 1}, positions 0 and {2**31} both map to 0"


def test_the_finding_shows_the_map():
    report = prove_permutation(lambda i, n: 2 * i % n, size=lambda n: n, given=lambda n: [n > 2])
    assert report.findings[0].witness == ["range(4) maps to 0 2 0 2"]


@pytest.mark.parametrize(
    "conditions", [lambda n: [n > 1, n < 1], lambda n: [n <= 0], lambda n: [n // 0 == 0]]
)
def test_a_vacuous_given_is_not_proved(conditions):
    report = prove_permutation(lambda i, n: 0, size=lambda n: n, given=conditions)
    assert report.verdict == "unknown"
    assert "nothing to prove" in report.claims[0].reason


def test_a_given_that_only_large_sizes_meet_is_not_vacuous():
    assert prove_permutation(lambda i, n: i, size=lambda n: n, given=lambda n: [n > 10**12])


@pytest.mark.parametrize(("timeout", "reason"), [(None, "resource limit"), (0.2, "timeout")])
def test_what_z3_cannot_settle_within_its_limit_is_unknown(monkeypatch, timeout, reason):
    monkeypatch.setattr(permutation, "_EFFORT", 0.2)
    report = prove_permutation(
        lambda i, a, b, c: np.where(a**3 + b**3 == c**3, 0, i),
        size=2,
        given=positive,
        timeout=timeout,
    )
    assert report.verdict == "unknown"
    assert reason in report.claims[0].reason


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda i, n: i if i < n else 0, {}, "function: cannot follow a branch"),
        (lambda i, n: None, {}, "function: cannot follow a NoneType"),
        (lambda i, n: i, {"size": lambda n: n / 2}, "size: cannot follow true division"),
        (lambda i, n: i, {"given": lambda n: [n]}, "given: .* where a comparison belongs"),
        (lambda i, n: i, {"size": lambda a, b: a}, r"size: it takes \(a, b\)"),
        (lambda i, n: i, {"size": "n"}, "size: expected a function"),
        (lambda i, n: i, {"timeout": 0}, "timeout must be"),
        (lambda *args: 0, {}, "name each parameter"),
        (lambda: 0, {}, "the position"),
    ],
)
def test_bad_input_is_named(function, options, message):
    with pytest.raises(InputError, match=message):
        prove_permutation(function, **{"size": lambda n: n} | options)


def fails_by_enumeration(function):
    try:
        return any(
            sorted(function(i, n, k) for i in range(n)) != list(range(n))
            for n, k in product(range(1, 9), range(-8, 9))
        )
    except ZeroDivisionError:
        return True


@sampled_examples(80, every=3)
@given(
    st.sampled_from(["{}", "{} % n", "(i + {}) % n", "where({} > 1, n - 1 - i, i)"]),
    expressions("ink", depth=2),
)
@example("(i + {}) % n", "k * k")
def test_z3_alone_never_proves_what_enumeration_refutes(shape, source):
    function = function_of("ink", shape.format(source))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(permutation, "_SMALL_CALLS", 0)
        patch.setattr(permutation, "_EFFORT", 2)
        try:
            report = prove_permutation(function, size=lambda n: n)
        except InputError as error:
            assert "ZeroDivisionError" in str(error)
            assume(False)
    assert not (report.verdict == "proved" and fails_by_enumeration(function))
    for finding in report.findings:
        n, k = finding.counterexample.values()
        if finding.code != "division-by-zero":
            assert sorted(function(i, n, k) for i in range(n)) != list(range(n))
