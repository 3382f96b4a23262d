"""Input past each documented limit is refused under caps on memory and processor time."""

import gzip
import json
import os
import re
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from schedproof.specs.megakernel.image_folder import image_name
from tests.support.plans import document, saved
from tests.support.shared import ROOT
from tests.support.troubles import cap, finished

#: Half of what the largest allowed file would take, and of that Python and numpy take a third.
CAPS = {"AS": 2**29, "CPU": 10}
MANY = ",".join(map(str, range(1, 1001)))
nightly = pytest.mark.nightly


def written(content):
    return lambda path: path.write_bytes(content())


def sparse(size, start=b""):
    def write(path):
        with path.open("wb") as stream:
            stream.write(start)
            stream.truncate(size)

    return write


def inflating(start, mebibytes):
    return written(lambda: gzip.compress(start) + gzip.compress(b" " * 2**20) * mebibytes)


def archive(stated, method=zipfile.ZIP_DEFLATED, mebibytes=1):
    """Its directory states a false size."""

    def write(path):
        with (
            zipfile.ZipFile(path, "w", method, compresslevel=1) as zipped,
            zipped.open("m/models/model.json", "w") as entry,
        ):
            entry.writelines([b" " * 2**20] * mebibytes)
        content = bytearray(path.read_bytes())
        struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, stated)
        path.write_bytes(content)

    return write


def forwards():
    return b"\n".join(b",".join(b"%dF%d" % (r, m) for m in range(2001)) for r in range(100))


def refusal(*arguments, limits=CAPS):
    done = finished(*arguments, limits=limits)
    [line] = done.errors
    assert (done.returncode, done.stdout) == (2, "")
    return line


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("huge.json", sparse(2**40), "is more than the limit of 1 GiB"),
        ("deep.json", written(lambda: b"[" * 10**7), "nested more than 64 levels"),
        ("huge.pt2", archive(2**31), "inflates to more than 1,073,741,824 bytes"),
        ("bzip2.pt2", archive(10, zipfile.ZIP_BZIP2), "neither stored nor deflated"),
        *(
            pytest.param(*case, marks=nightly)
            for case in [
                ("bomb.json.gz", inflating(b"{", 1024), "inflates to more than the limit of 1 GiB"),
                (f"{image_name(0)}.gz", inflating(b"", 1025), "more than the limit of 1 GiB"),
                (image_name(0), sparse(2**40), "is more than the limit of 1 GiB"),
                ("lying.pt2", archive(10, mebibytes=500), "cut short or damaged"),
                ("huge.xml", sparse(2**40, b'<algo name="a">'), "more than"),
                ("schedproof_bundle.json", sparse(2**40), "more than the limit of 1 GiB"),
                ("cells.csv", written(lambda: b"0F0," * 1_000_001), "1,000,000"),
                ("large.csv", sparse(2**30, b"0F0,0B0\n" * 10**4), "64 MiB"),
                ("bomb.csv.gz", inflating(b"0F0,0B0\n", 1000), "64 MiB"),
                ("forwards.csv", written(forwards), "200,000"),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_file_past_a_limit_is_refused(name, write, cause):
    write(Path(name))
    line = refusal("verify", name, "--engine", "graph")
    assert name in line and cause in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("plan moe --cube-cores 2000000000", "the limit is 16,000,000"),
        pytest.param("plan moe --experts 2000000000", "the limit is 16,000,000", marks=nightly),
        pytest.param("plan mhc --tokens 64 --cube-cores 2000000000", "1,?024", marks=nightly),
        pytest.param(
            f"sweep moe --ep {MANY} --tp {MANY} --top-k {MANY}",
            "the limit is 10,000",
            marks=nightly,
            id="sweep",
        ),
    ],
)
def test_sizes_past_a_limit_are_refused(arguments, cause):
    assert re.search(cause, refusal(*arguments.split()))


@nightly
def test_a_plan_too_large_to_draw_is_refused():
    Path("a.json").write_text(json.dumps(document([{"id": 0}], {"q": [0] * 500_001})))
    assert "a picture holds 500,000" in refusal("show", "a.json", "-o", "a.html")


@nightly
def test_overrides_past_their_limit_are_refused():
    sparse(2**40)(Path("o.yaml"))
    torch_needs = {"AS": 2**32, "CPU": 60}
    line = refusal("inline", "model", "-o", "out", "--overrides", "o.yaml", limits=torch_needs)
    assert "o.yaml" in line and "1 MiB" in line


@nightly
def test_a_file_within_the_limit_that_does_not_fit_in_memory_stops_no_other():
    inflating(b"{", 1000)(Path("a.json.gz"))
    done = finished("verify", "a.json.gz", saved(Path("b.json"), document()), limits=CAPS)
    assert (done.returncode, done.errors) == (2, ["error: a.json.gz: there is not enough memory"])
    assert done.stdout.startswith("b.json: proved")


@pytest.mark.parametrize(
    ("kind", "every", "memory"),
    [
        ("plan", 3, 2**29),
        ("images", 41, 2**29),
        pytest.param("plan", 1, 2**29, marks=nightly),
        pytest.param("images", 1, 2**29, marks=nightly),
        pytest.param("pt2", 1, 2**32, marks=nightly),
    ],
)
def test_a_huge_count_in_a_small_file_costs_nothing(tmp_path, kind, every, memory):
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.huge_counts", kind, tmp_path, str(every)],
        cwd=ROOT,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: cap({"AS": memory}),
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode()
    assert int(done.stdout) > 50 // every
