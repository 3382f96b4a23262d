"""The stored logs are those of one run of two gloo ranks, each of which compiled two functions."""

import itertools
import shutil

import pytest

from schedproof import InputError, verify
from tests.support.wrappers import DATA, outcome, reasons, stored

LINES = stored("logs/output_code.log").splitlines(keepends=True)
RANKS = [[line for line in LINES if line.startswith(f"[rank{rank}]")] for rank in (0, 1)]
TRACE = "dedicated_log_torch_trace_rank_{}_sample.log"


@pytest.fixture
def check(tmp_path):
    def run(lines, name="run.log"):
        (tmp_path / name).write_text("".join(lines))
        return verify(tmp_path / name, engine="graph")

    return run


@pytest.mark.parametrize("path", ["logs/output_code.log", "logs/trace"])
def test_a_proof_says_that_it_takes_the_order_of_compiling(path):
    report = verify(DATA / path, engine="graph")
    assert report
    assert "2 posts" in report.claim("messages").covered
    assert any("order of the log" in each for each in report.assumptions)


@pytest.mark.parametrize("front", ["", "[default0]:", "2026-01-01T00:00:00Z 3: [rank7]:"])
def test_a_race_is_found_at_its_line_among_interleaved_ranks(check, front):
    racy = [line for line in RANKS[1] if "wait_tensor.default(" not in line]
    mixed = itertools.zip_longest(RANKS[0], racy, ["loss 0.1\n"] * 50, fillvalue="")
    lines = [front + line for row in mixed for line in row if line]
    race = check(lines, "slurm-1.out").findings[0]
    numbers = sorted(int(where.rpartition(":")[2]) for where in race.where.values())
    launch, use = (lines[number - 1] for number in numbers)
    assert all("[rank1]:V" in line for line in (launch, use))
    assert "_c10d_functional.all_" in launch
    assert "extern_kernels.mm" in use


def test_colours_are_passed_over(check):
    assert check([f"\x1b[36m{line[:-1]}\x1b[0m\n" for line in LINES])


def test_ranks_that_compile_in_different_orders_are_unknown(check):
    second = next(at for at, line in enumerate(RANKS[1]) if "[1/0]" in line)
    report = check([*RANKS[0], *RANKS[1][second:], *RANKS[1][:second]])
    assert outcome(report) == "unknown"
    assert "that is the order of compiling" in reasons(report)


def test_with_one_wrapper_a_rank_there_is_no_doubt_of_the_order(check):
    first = [line for line in RANKS[0] if "[0/0]" in line]
    second = [line for line in RANKS[1] if "[1/0]" in line]
    assert outcome(check([*first, *second])) == "mismatched-message"


def test_one_rank_is_checked_alone_and_a_gap_is_unknown(check):
    assert any("the other ranks launch" in each for each in check(RANKS[1]).assumptions)
    third = [line.replace("[rank1]", "[rank2]") for line in RANKS[1]]
    assert "rank 1 is missing" in reasons(check([*RANKS[0], *third]))


def test_a_list_of_logs_is_a_list_of_ranks():
    files = [DATA / "logs/trace" / TRACE.format(rank) for rank in (0, 1)]
    assert verify(files, engine="graph")
    with pytest.raises(InputError, match="entry 0 of the list is rank 1"):
        verify(files[::-1])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([*RANKS[0][:9], RANKS[0][9][:-5], *RANKS[1]], "line 10: the lines of several processes"),
        (RANKS[0][5:], "line 1: this belongs to a wrapper whose start the log lacks"),
        (RANKS[0][:5], "line 1: this is no wrapper"),
        ([*RANKS[0], *(x.replace("[rank1]", "[rank0]") for x in RANKS[1])], "a second run of rank"),
        ([line.partition(":")[2] for line in LINES], "shows no rank"),
        (["loss 0.1\n"], "it holds no wrapper; run with TORCH_LOGS=output_code"),
    ],
)
def test_a_log_that_cannot_be_trusted_is_refused(check, lines, cause):
    with pytest.raises(InputError, match=cause):
        check(lines)


def test_a_folder_of_traces_needs_every_rank_once(tmp_path):
    shutil.copy(DATA / "logs/trace" / TRACE.format(0), tmp_path)
    assert "rank 1 is missing" in reasons(verify(tmp_path))
    other = stored(f"logs/trace/{TRACE.format(1)}").replace('"rank": 1', '"rank": 0')
    (tmp_path / TRACE.format("0_again")).write_text(other)
    with pytest.raises(InputError, match="a second run of rank 0"):
        verify(tmp_path)


@pytest.mark.parametrize("log", ["output_code.log", f"trace/{TRACE.format(0)}"])
def test_a_log_that_is_cut_where_its_wrapper_still_parses_is_unknown(check, log):
    text = stored(f"logs/{log}").partition("recursively_apply_fns = ")[0]
    report = check(text.splitlines(keepends=True)[:-1])
    assert outcome(report) == "unknown"
    assert "the log is cut short in the wrapper that begins here" in reasons(report)
