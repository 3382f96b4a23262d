"""Finding dumps, and reading them without trusting them."""

import gzip
import json
import os
import pickle
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import InputError, verify
from schedproof.specs.flight import pickles
from schedproof.specs.flight.dump import decode_dump
from tests.support.cli import run
from tests.support.dumps import REAL, call, dump, pickled, saved
from tests.support.plans import document

GOOD = dump(call("all_reduce"), call("all_reduce"))
FIRST = GOOD["entries"][0]


@pytest.mark.parametrize(
    "name", ["nccl_trace_rank_{}", "{}", "fr.{}.pkl", "t_00{}.PICKLE.gz", "host{0}-rank{0}"]
)
def test_a_name_ends_in_the_rank(tmp_path, name):
    for rank in (0, 1):
        content = (REAL / "pickle" / f"rank_{rank}").read_bytes()
        file = tmp_path / name.format(rank)
        file.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    assert "rank 1 called all_reduce" in str(verify(tmp_path))
    assert verify(file).source == str(tmp_path)


def test_of_both_forms_the_pickle_is_read(tmp_path):
    for form in ("json", "pickle"):
        shutil.copytree(REAL / form, tmp_path, dirs_exist_ok=True)
    assert "mismatched.py:14" in str(verify(tmp_path))


def test_other_files_keep_their_own_results(tmp_path):
    (saved(tmp_path, GOOD) / "plan1.json").write_text(json.dumps(document()))
    (tmp_path / "core.1").write_bytes(pickled({"weights": 1}))
    os.mkfifo(tmp_path / "pipe0")
    done = run("verify", tmp_path, "--engine=graph")
    assert done.returncode == 3 and done.stdout.endswith("1 unknown, 1 proved\n")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rank_1.json", b"", "rank_1.json: the file is empty"),
        ("nccl_trace_rank_1", b"", "nccl_trace_rank_1: the file is empty"),
        ("rank_1.json", b'{"version":\n"2.1', "rank_1.json: line 2, .* cut short"),
        ("rank_1", pickled(GOOD)[:-9], "rank_1: the pickle is cut short"),
        ("old_0", pickled(GOOD), r"old_0 and rank_0.json are both rank 0; are old_\* and rank_\*"),
        ("rank_9999999", pickled(GOOD), "must end in its rank"),
        ("rank_1", pickled(GOOD | {"version": "3.0"}), "version '3.0', and only 2.x is read"),
        ("rank_1", pickled(GOOD | {"entries": [FIRST, FIRST]}), r"entries\[1\] is out of order"),
        ("rank_1", pickled(GOOD | {"entries": [FIRST | {"is_p2p": 3}]}), r"entries\[0\].is_p2p"),
        ("rank_1", pickled(dump(groups={"0": [-1]})), "'\\[-1\\]' for a list of ranks"),
    ],
)
def test_a_bad_dump_is_named_with_its_cause(tmp_path, name, content, cause):
    (saved(tmp_path, GOOD) / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        verify(tmp_path)


def test_a_dump_needs_a_rank_takes_no_baseline_and_has_no_picture(tmp_path):
    (tmp_path / "dump.pkl").write_bytes(pickled(GOOD))
    assert "name must end in its rank" in run("verify", tmp_path / "dump.pkl").stderr
    assert "takes no baseline" in str(verify(REAL / "json", REAL / "pickle"))
    assert "no timeline" in run("show", REAL / "json", "-o", tmp_path / "page.html").stderr


def test_a_pickle_runs_nothing(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for protocol in (2, 5):
        (tmp_path / "rank_0").write_bytes(pickle.dumps(GOOD | {"x": Maker()}, protocol))
        with pytest.raises(InputError, match="GLOBAL, but a dump holds only plain data"):
            verify(tmp_path)
    assert not (tmp_path / "made").exists()


def doubling(levels, width):
    value = [0] * width
    for _ in range(levels):
        value = [value] * width
    return pickled(value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.", "no string", id="deep key"),
        pytest.param(b"\x80\x02)" + b"\x85" * 200_000 + b".", "no flight-recorder", id="deep"),
        pytest.param(b"\x80\x02Nr\xff\xff\xff\xff.", "no flight-recorder", id="far memo"),
        pytest.param(b"\x80\x02X\xff\xff\xff\xffab", "cut short", id="long text"),
        pytest.param(b"\x80\x02]q\x00h\x00a.", "no flight-recorder", id="cycle"),
        pytest.param(doubling(40, 2), "repeats its own parts", id="doubling"),
        pytest.param(doubling(3, 1000), "repeats its own parts", id="wide"),
        pytest.param(b"\x80\x02)" + b"\x85" * 5000 + b"q\x00h\x00", "repeats its", id="deep copy"),
        pytest.param(b"\x80\x02NNa.", "damaged", id="append to none"),
        pytest.param(b"\x80\x02NN.", "damaged", id="two values"),
    ],
)
def test_a_pickle_cannot_exhaust_the_stack_or_the_memory(content, cause):
    with pytest.raises(InputError, match=cause):
        decode_dump(content)


def test_a_dump_past_a_limit_is_refused(monkeypatch):
    with pytest.raises(InputError, match="rank_0: the file is more than the limit of 99 bytes"):
        verify(REAL / "pickle", max_bytes=99)
    monkeypatch.setattr(pickles, "MAX_PICKLE_BYTES", 99)
    with pytest.raises(InputError, match="more than the limit of 64 MiB"):
        verify(REAL / "pickle")


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats(allow_nan=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(PLAIN, st.sampled_from([2, 4]))
def test_plain_data_reads_as_pythons_own_loader_gives_it(value, protocol):
    assert json.dumps(pickles.unpickled(pickle.dumps(value, protocol))) == json.dumps(value)


@pytest.mark.parametrize(
    ("files", "shown"),
    [
        (["??", "/src/torch/c10d.py", "/v/site-packages/lib/a.py", "train.py"], "train.py:1"),
        (
            ["/v/site-packages/lib/a.py", "/usr/lib/python3.11/runpy.py"],
            "/v/site-packages/lib/a.py:1",
        ),
        (["/v/site-packages/torch/c10d.py", "<string>"], ""),
    ],
)
def test_the_users_own_line_is_shown_if_there_is_one(files, shown):
    entry = call("barrier", frames=[{"filename": file, "line": 1, "name": "f"} for file in files])
    assert decode_dump(pickled(dump(entry))).entries[0].place == shown
