"""Text that is good XML, and that RCCL's own reader refuses or misreads."""

import gzip

import pytest

from tests.support.msccl import check, exchange, read, xml

CLEAN = xml(exchange(1))
EXTRA = " ".join(f'x{n}="1"' for n in range(6))


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ""),
        gzip.compress(CLEAN.encode()),
        f"<!-- José: a=b\t--><!--{'x' * 251} -->{CLEAN}<!---->",
        edited('"/>', '" />'),
        edited('"/>', '"></step>'),
        edited('cnt="1"', '  cnt=" 1 "'),
        edited("<step", f"<step {EXTRA}"),
        edited('"/>', f'" {EXTRA} y="1" z="1"/>'),
        edited("<algo", '<algo name ="a &amp; b"'),
        edited('dstoff="1"', 'dstoff=""'),
        edited("<algo", f'<algo {"k" * 254}="{"v" * 255}"'),
    ],
    ids=range(13),
)
def test_what_rccl_reads_as_we_do_gets_no_remark(tmp_path, content):
    algorithm = read(tmp_path, content)
    assert (algorithm.rejections, algorithm.misreadings) == ([], [])


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (CLEAN.encode("utf-8-sig"), 1, "a byte order mark"),
        (CLEAN.encode("utf-16"), 1, "UTF-16"),
        (CLEAN.encode("utf-16-le"), 1, "UTF-16"),
        (CLEAN.encode("utf-32-be"), 1, "UTF-32"),
        (f'<?xml version="1.0"?>\n{CLEAN}', 1, "a declaration"),
        (edited("  <gpu", "\t<gpu").replace("\n", "\r\n"), 2, "a tab"),
        (f"{CLEAN}\t".replace("\n", "\r"), 17, "a tab"),
        (f"<!--a=b-->{CLEAN}", 1, "a comment whose first word"),
        (f"<!--{'x' * 252} -->{CLEAN}", 1, "a comment whose first word"),
        (edited('cnt="1"', "cnt='1'"), 4, "write each tag on one line"),
        (edited(' cnt="1"', '\n cnt="1"'), 4, "write each tag on one line"),
        (edited('cnt="1"', 'cnt = "1"'), 4, "write each tag on one line"),
        (edited("</tb>", "</tb >"), 7, "write each tag on one line"),
        (CLEAN.replace("algo", "ALGO"), 1, "knows <ALGO> only in lower case"),
        (edited("minBytes", "minbytes"), 1, "needs minBytes on each <algo>, spelt exactly so"),
        (edited(' outofplace="1"', ""), 1, "needs outofplace on"),
        (CLEAN.replace(' s="1"', ""), 5, "needs s on each <step>"),
        (
            edited("<step", f'<step {EXTRA} y="1"'),
            4,
            "hasdep on each <step>, spelt exactly so, among",
        ),
        (edited("<step", "<step" + " " * 7), 4, "among its first 16 attributes and spare spaces"),
        (
            edited("alltoall", "all_to_all"),
            1,
            "coll is 'all_to_all', and RCCL takes only allreduce,",
        ),
        (edited("Simple", "simple"), 1, "proto is 'simple'"),
        (edited('type="s"', 'type="s "'), 4, "type is 's '"),
        (edited('dstbuf="i"', 'dstbuf=""'), 4, "dstbuf is '', and RCCL takes only i, o, s"),
        (edited("<algo", f'<algo {"k" * 255}="1"'), 1, "takes names of at most 254 bytes"),
        (edited(' hasdep="0"', f' {EXTRA} HASDEP="0"'), 4, "needs hasdep on each <step>"),
        ("\n" + edited("Simple", "simple"), 2, "proto is 'simple'"),
    ],
    ids=range(26),
)
def test_a_spelling_that_rccl_refuses_is_proved_with_a_warning(tmp_path, content, line, cause):
    report = check(tmp_path, content)
    (warning,) = report.warnings
    assert (report.verdict, warning.code) == ("proved", "runtime-rejects")
    assert cause in warning.message
    assert ("among" in warning.message) == ("among" in cause)
    assert list(warning.where.values()) == [f"{tmp_path / 'algorithm.xml'}:{line}"]


def test_each_sort_of_refusal_has_its_own_line(tmp_path):
    content = edited("Simple", "simple").replace('type="r"', 'type="R"') + "\t"
    assert [remark.line for remark in read(tmp_path, content).rejections] == [1, 5, 17]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (edited("<step", "<Step"), "line 4: RCCL passes over <Step>, which is not in lower case"),
        (edited('cnt="1"', 'cnt="&#49;"'), "line 4: RCCL does not decode the & in a number"),
        (edited("cnt=", "cnt ="), "line 4: RCCL reads cnt as 0, since a space stands before its ="),
        (
            edited('cnt="1"', f'cnt="{"1":>256}"'),
            "line 4: a value of more than 255 bytes overruns RCCL's room for it",
        ),
    ],
    ids=range(4),
)
def test_a_file_in_which_rccl_would_read_another_algorithm_is_not_proved(tmp_path, content, reason):
    report = check(tmp_path, content)
    assert (report.verdict, report.claim("deadlock-free").reason) == ("unknown", reason)
