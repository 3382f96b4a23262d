"""The guides' scripts for real gloo ranks, which are too slow to run with the other examples."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from schedproof import verify
from tests.support.limits import PATIENCE
from tests.support.manual import BLOCK
from tests.support.shared import ROOT

pytestmark = pytest.mark.nightly


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def save(guide, script, old, new):
    blocks = BLOCK.findall((ROOT / "docs/guides" / guide).read_text())
    [body] = [body for _, title, body in blocks if title == script]
    assert body.count(old) == 1
    Path(script).write_text(body.replace(old, new))


def test_the_script_that_hangs_leaves_dumps_that_name_its_lines():
    # On a busy machine, the guide's ten seconds could run out before the ranks have met.
    save("after-a-hang.md", "mismatched.py", "seconds=10", "seconds=45")
    subprocess.run([sys.executable, "mismatched.py"], check=True, timeout=2 * PATIENCE)
    [finding] = verify("dumps").findings
    assert [Path(line).name for line in finding.where.values()] == [
        "mismatched.py:14",
        "mismatched.py:15",
    ]


def test_the_compiled_script_is_overlapped_and_its_ranks_are_proved(tmp_path):
    # torchrun's store would listen on every interface, so the ranks meet in a file.
    meeting = f'"gloo", "file://{tmp_path}/store?world_size=2&rank=" + __import__("sys").argv[1]'
    save("torch-compile.md", "overlapped.py", '"gloo"', meeting)
    ranks = [
        subprocess.Popen(
            [sys.executable, "overlapped.py", str(rank)],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")},
        )
        for rank in range(2)
    ]
    try:
        printed = [rank.communicate(timeout=5 * PATIENCE)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert all(": proved" in each and "the simulated step goes from" in each for each in printed)
    assert verify("wrappers").verdict == "proved"
