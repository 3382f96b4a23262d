"""`runtime-rejects` is given exactly where torch's own loader refuses a safe file."""

import gzip

import pytest

from schedproof import verify
from tests.support.pipeline_runs import Job, loads
from tests.support.pipelines import around, check, saved

PLAIN = "0F0,(0F1;0B0)OVERLAP_F_B,0B1\n1F0,1B0,1F1,1B1\n"
COMMS = around().replace(" / ", "\n") + "\n"
LAST = " / 2F0,2B0,2F1,2B1"


def warnings_on(path, format, stages=2):
    report = verify(path, engine="graph")
    assert report and {warning.code for warning in report.warnings} <= {"runtime-rejects"}
    assert loads(Job(str(path), format, 2, stages, 2)) == (not report.warnings)
    return report.warnings


def assert_warned(warnings, path, cause, place):
    assert [cause in warning.message for warning in warnings] == [True] * bool(cause)
    assert [at for each in warnings for at in each.where.values()] == [f"{path}:{place}"] * bool(
        cause
    )


@pytest.mark.parametrize(
    ("text", "stages", "cause", "place"),
    [
        (around(), 2, "", ""),
        (
            around().replace(" / ", " / ,,"),
            2,
            "an idle cell at line 2, column 1; at least 2",
            "2:1",
        ),
        ("0F0,,0F1,0B0,0B1 / ,1F0,1B0,1F1,1B1", 2, "", ""),
        ("0F0,0F1,0B0,0B1 / 1F0,1B0,1F1,1B1,1REDUCE_GRAD", 2, "adds them itself", "2:5"),
        (",0UNSHARD,0F0,0F1,0B0,0B1,0RESHARD / 1F0,1B0,1F1,1B1", 2, "load 0UNSHARD at", "1:2"),
        ("(0F0;1F0)OVERLAP_F_B,0F1,1F1,1B0,0B0,1B1,0B1" + LAST, 3, "cells of their own", "1:1"),
        ("0F0,1F0,0F1,1F1,(1B0;0B0)OVERLAP_F_B,1B1,0B1" + LAST, 3, "cells of their own", "1:5"),
        ("0F0,1F0,0F1,1F1,(1I0;0B0)OVERLAP_F_B,1W0,1B1,0B1" + LAST, 3, "their own", "1:5"),
        ("0F0,1F0,0F1,1F1,(1B0;0I0)OVERLAP_F_B,0W0,1B1,0B1" + LAST, 3, "their own", "1:5"),
        ("0F0,1F0,0F1,1F1,1I0,(1W0;0B0)OVERLAP_F_B,1B1,0B1" + LAST, 3, "", ""),
        ("0F0,(0F1;1F0)OVERLAP_F_B,1F1,1B0,0B0,1B1,0B1" + LAST, 3, "", ""),
        ("0F0,0F1,0B0,0B1 / (1F0;1I0;1W0)OVERLAP_F_B,1F1,1B1", 2, "", ""),
    ],
)
def test_a_table_is_warned_of_if_torch_refuses_it(tmp_path, text, stages, cause, place):
    path = saved(tmp_path, text)
    format = "compute_comms" if "SEND" in text else "compute_only"
    assert_warned(warnings_on(path, format, stages), path, cause, place)


@pytest.mark.parametrize(
    ("content", "cause", "place"),
    [
        (PLAIN, "", ""),
        (PLAIN.removesuffix("\n"), "", ""),
        (PLAIN.replace("\n", "\r"), "", ""),
        (PLAIN.replace(",", " , ").replace(";", " ; "), "", ""),
        (PLAIN.replace("1B0", '"1B0\n"').replace("0B1", '"0B1\n"'), "", ""),
        (PLAIN.replace("\n", ",,\n"), "", ""),
        (COMMS.replace("\n", ", \n"), "line 1 ends with an idle cell", "1:10"),
        (gzip.compress(PLAIN.encode()), "it is compressed", "1:1"),
        (PLAIN.encode("utf-8-sig"), "byte order mark", "1:1"),
        (PLAIN.encode("utf-16-le"), "UTF-16", "1:1"),
        (("Größe\n" + PLAIN).encode("cp1252"), "takes line 1, which has no action", "1:1"),
        (PLAIN + "\n", "takes line 3, which has no action", "3:1"),
        (PLAIN.replace(",", "\t"), "separate the cells with commas", "1:1"),
        (PLAIN.replace(",", "\t" * 70_000), "takes line 1 for one long cell", "1:1"),
        (PLAIN.replace("1B0", "1b0"), "does not read '1b0' as we do", "2:2"),
        (PLAIN.replace("1B0", "1B 0"), "does not read '1B 0' as we do", "2:2"),
        (PLAIN.replace("1B0", ' "1B0"'), "as we do", "2:2"),
        (PLAIN.replace(")", ") "), "as we do", "1:2"),
        ("0F0,0F1,0B0,0W0,0B1,0W1\n1F0,1BW0,1F1,1BW1\n", "older dialect", "1:4"),
        ("0F0,0F1,0BW0,0BW1\n1F0,1BW0,1F1,1BW1\n", "older dialect", "1:3"),
    ],
    ids=range(20),
)
def test_a_file_is_warned_of_if_torch_cannot_read_it(tmp_path, content, cause, place):
    content = content.encode() if isinstance(content, str) else content
    (path := tmp_path / "s.csv").write_bytes(content)
    format = "compute_comms" if b"SEND" in content else "compute_only"
    assert_warned(warnings_on(path, format), path, cause, place)


def test_an_overlap_may_be_a_chain_where_torch_has_nothing_to_add():
    chain = "(0F0;1F0)OVERLAP_F_B,1B0,0B0"
    assert [warning.where for warning in check(chain).warnings] == [{}]
    assert not check(chain + ",0REDUCE_GRAD,1REDUCE_GRAD").warnings


def test_a_refuted_table_is_not_called_safe():
    assert not check("0B0,0F0,0REDUCE_GRAD / 1F0,1B0").warnings
