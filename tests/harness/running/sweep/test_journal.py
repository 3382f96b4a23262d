import pytest

from schedproof.running.sweep import journal as module
from schedproof.running.sweep.grid import DEFAULTS
from schedproof.running.sweep.journal import open_journal
from schedproof.specs.errors import InputError
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.writers.results import Failure

A, B = DEFAULTS, {**DEFAULTS, "ep": 2}
PROVED, UNKNOWN = (
    Report(claims=[Claim(claim="race-free", verdict=verdict)])
    for verdict in (Verdict.PROVED, Verdict.UNKNOWN)
)
REFUTED = Report(
    claims=[Claim(claim="race-free", verdict=Verdict.REFUTED)],
    findings=[Finding(code="race", claim="race-free", tasks=["a", "b"], message="é\n")],
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.jsonl"


def write(path, *entries):
    with open_journal(path) as journal:
        for point, result in entries:
            journal.append(point, result)


def decided(path, *points):
    with open_journal(path) as journal:
        return [journal.decided(point) for point in points]


def test_a_result_serves_only_its_own_point_and_version(path, monkeypatch):
    write(path, (A, PROVED))
    others = [{**A, name: "other"} for name in A]
    assert decided(path, A, *others) == [PROVED, *[None] * len(A)]
    monkeypatch.setattr(module, "__version__", "99")
    assert decided(path, A) == [None]


@pytest.mark.parametrize("undecided", [UNKNOWN, Failure("", "its worker died")])
def test_what_is_undecided_is_tried_again(path, undecided):
    write(path, (A, undecided))
    write(path, (A, undecided))
    assert decided(path, A) == [None] and len(path.read_text().splitlines()) == 2
    write(path, (A, REFUTED))
    assert decided(path, A) == [REFUTED]


def test_a_file_cut_anywhere_resumes(path):
    write(path, (A, PROVED), (B, REFUTED))
    whole = path.read_bytes()
    ends = [place for place, byte in enumerate(whole) if byte == ord("\n")]
    for cut in {*range(0, len(whole), 37), *(end + step for end in ends for step in (-1, 0, 1))}:
        path.write_bytes(whole[:cut])
        kept = [PROVED if cut >= ends[1] else None, REFUTED if cut >= ends[2] else None]
        assert decided(path, A, B) == kept
        write(path, (A, PROVED), (B, REFUTED))
        assert path.read_bytes() == whole


def test_a_damaged_line_proves_nothing(path):
    write(path, (A, REFUTED), (B, PROVED))
    forged = path.read_bytes().replace(b'"refuted"', b'"proved"', 1)
    path.write_bytes(forged + b"\xff\n[]\n{}\n\n")
    with open_journal(path) as journal:
        assert (journal.decided(A), journal.decided(B)) == (None, PROVED)
        assert journal.damaged == [2, 4, 5, 6]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"notes", "no sweep's results"),
        (b"\n\nnotes", "no sweep's results"),
        (b"\x1f\x8b\xff", "no sweep's results"),
        (b'{"format": "schedproof-plan", "version": 1}\n', "no sweep's results"),
        (b'{"format": "schedproof-sweep", "version": 2}\n{"cut', "version 2"),
    ],
)
def test_another_file_is_refused_and_left_alone(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        write(path, (A, PROVED))
    assert path.read_bytes() == content


def test_a_path_that_cannot_hold_results_is_refused(tmp_path):
    for path, cause in ((tmp_path, "regular file"), (tmp_path / "a/b", "cannot write it")):
        with pytest.raises(InputError, match=cause):
            write(path)


def test_a_second_sweep_is_refused_while_the_first_runs(path):
    with open_journal(path) as first:
        with pytest.raises(InputError, match="another sweep"):
            write(path, (B, PROVED))
        first.append(A, PROVED)
    assert decided(path, A, B) == [PROVED, None]
