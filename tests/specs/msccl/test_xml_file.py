import gzip
import re

import pytest

from schedproof.specs.errors import InputError
from schedproof.specs.io.files import MAX_BYTES, as_text, read_head
from schedproof.specs.msccl.xml_file import looks_like_algorithm, read_algorithm
from tests.support.msccl import all_pairs, read, ring, xml

CLEAN = xml(ring("reducescatter", 2))
DECLARATION = '<?xml version="1.0" encoding="UTF-16"?>'
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": (DECLARATION + CLEAN).encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "a stale declaration": (DECLARATION + CLEAN).encode(),
    "latin-1": f"<!-- José -->{CLEAN}".encode("latin-1"),
    "a header above the declaration": f" <!-- ring.py --gpus 2 -->{DECLARATION}{CLEAN}".encode(),
    "a long header": f"<!--{'x' * 70_000}-->{CLEAN}".encode(),
    "a step commented out": CLEAN.replace("</tb>", '<!-- <step type="s"/> --></tb>').encode(),
    "upper case": CLEAN.upper().encode(),
    "single quotes": CLEAN.replace('"', "'").encode(),
    "padding": re.sub(r'="(.*?)"', r' = " \1 "', CLEAN).encode(),
    "an underscore": CLEAN.replace("reducescatter", "reduce_scatter").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
}


def recognised(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return looks_like_algorithm(
        path, as_text(read_head(path), errors="replace").encode(), MAX_BYTES
    )


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == read(tmp_path, CLEAN)
    assert recognised(tmp_path / "no-suffix", SAVED[form])


def test_lines_count_comments_and_empty_rows(tmp_path):
    algorithm = read(tmp_path, f"\n<!-- a\nb -->\n{CLEAN}")
    assert [step.line for step in algorithm.steps()] == [7, 8, 13, 14]


def test_what_older_generators_omit_has_a_default(tmp_path):
    algorithm = read(tmp_path, re.sub(r' (outofplace|minBytes|maxBytes)="\d+"', "", CLEAN))
    assert (algorithm.placements, algorithm.max_bytes) == ((True,), 0)


def test_the_offset_that_a_type_does_not_use_is_filler(tmp_path):
    filled = CLEAN.replace('dstbuf="o" dstoff="0"', 'dstbuf="o" dstoff="-1"', 1)
    assert read(tmp_path, filled) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('type="s"', 'type="send"', "line 4: type is 'send', and must be one of s, r,"),
        ('srcbuf="i"', 'srcbuf="x"', "line 4: srcbuf is 'x'"),
        ('srcoff="1"', 'srcoff="2"', "line 4: srcoff and cnt give the chunks i[2:3], but gpu 0"),
        ('srcoff="1"', 'srcoff="-1"', "line 4: srcoff is -1, and must be at least 0"),
        ('cnt="1"', 'cnt="1.0"', "line 4: cnt is '1.0', and must be an integer"),
        ('cnt="1"', f'cnt="{"9" * 5000}"', "of up to 18 digits"),
        ('cnt="1"', 'cnt="010"', "line 4: cnt is '010', which C reads as octal"),
        ('cnt="1"', 'cnt="1" CNT="2"', "line 4: <step> has one attribute twice"),
        (' hasdep="0"', "", "line 4: <step> lacks the attribute hasdep"),
        ('send="1"', 'send="-1"', "line 4: a step of type s sends, but its tb has send=-1"),
        ('recv="1"', 'recv="-1"', "line 5: a step of type rrc receives"),
        ('send="1"', 'send="0"', "line 3: send is 0, and must be -1 or another gpu"),
        ('recv="1"', 'recv="2"', "line 3: recv is 2"),
        ('<gpu id="1"', '<gpu id="0"', "line 8: gpu 0 is already defined at line 2"),
        ('<gpu id="1"', '<gpu id="2"', "line 8: there is no gpu 2"),
        ('ngpus="2"', f'ngpus="{10**17}"', "but the file has 2 <gpu>s"),
        ('inplace="1" outofplace="1"', 'inplace="0" outofplace="0"', "line 1: inplace and"),
        ("<step", "<stpe", "line 4: expected <step>, not <stpe>"),
        ("<step", "step", "line 4: the text 'step s="),
        ("</algo>\n", "", "line 14: the XML is cut short"),
        ("<algo", "My ring\n<algo", "line 1: the XML does not parse"),
        ("<algo", f'<!DOCTYPE algo [<!ENTITY e0 "x">{LAUGHS}]><algo name="&e12;"', "line 1: a DTD"),
        ("<algo", '<!DOCTYPE algo SYSTEM "algo.dtd"><algo', "line 1: a DTD and its entities are"),
        ('cnt="1"', 'cnt="&one;"', "line 4: the XML does not parse (undefined entity)"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, CLEAN.replace(old, new, 1))


def test_a_connection_has_one_block_at_each_end(tmp_path):
    algorithm = all_pairs("alltoall", 3)
    algorithm["gpus"][0][2]["send"] = 1
    with pytest.raises(InputError, match="tb 1 and tb 2 of gpu 0 both have send=1 on chan 0"):
        read(tmp_path, algorithm)


def test_an_algorithm_without_steps_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no <step>"):
        read(tmp_path, re.sub("<step.*", "", CLEAN))


def test_the_size_limit_holds(tmp_path):
    (path := tmp_path / "a.xml").write_text(CLEAN)
    with pytest.raises(InputError, match="more than the limit"):
        read_algorithm(path, 100)


def test_too_many_elements_are_refused_before_any_is_built(tmp_path):
    with pytest.raises(InputError, match="at most 1,000,000 elements"):
        read(tmp_path, f"<algo><gpu><tb>{'<step/>' * 1_000_000}")


@pytest.mark.parametrize("quote", "'\"")
def test_comment_marks_inside_values_hide_no_step(tmp_path, quote):
    head, first, second, rest = CLEAN.split("<step", 3)
    opening, closing = (f"<step note={quote}{mark}{quote}" for mark in ("<!--", "-->"))
    with pytest.raises(InputError, match="line 4: the XML does not parse"):
        read(tmp_path, f"{head}{opening}{first}{closing}{second}<step{rest}")


def test_no_cut_of_a_file_passes_for_an_algorithm_or_for_something_else(tmp_path):
    path = tmp_path / "a.xml"
    for size in [*range(12), *range(12, len(CLEAN) - 1, 37)]:
        with pytest.raises(InputError):
            assert recognised(path, CLEAN[:size])
            read_algorithm(path, MAX_BYTES)


@pytest.mark.parametrize(
    "content",
    [
        '<?xml version="1.0"?><!-- <algo> --><project xmlns="urn:x"><algo/></project>',
        "<testsuite><![CDATA[ <!-- <algo ]]></testsuite>",
        '<!DOCTYPE html SYSTEM "x.dtd"><html>&nbsp;</html>',
        f'<!DOCTYPE a [<!ENTITY e0 "x">{LAUGHS}]><a>&e12;</a>',
        "<algorithms/>",
    ],
    ids=lambda value: value[:24],
)
def test_other_xml_is_passed_over(tmp_path, content):
    assert not recognised(tmp_path / "a.xml", content)


@pytest.mark.parametrize("content", ["", " \n", "<project>", "words"])
def test_broken_xml_is_an_error_only_under_an_xml_name(tmp_path, content):
    assert not recognised(tmp_path / "a.txt", content)
    with pytest.raises(InputError, match=r"empty|line 1"):
        recognised(tmp_path / "a.XML.gz", gzip.compress(content.encode()))


def test_a_dtd_cannot_hide_an_algorithm(tmp_path):
    assert recognised(tmp_path / "a.xml", f'<!DOCTYPE x [<!ENTITY e "1">]>{CLEAN}')
