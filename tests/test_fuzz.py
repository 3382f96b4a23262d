import contextlib
import importlib.util
import random
import subprocess
import sys
from pathlib import Path

import pytest

from schedproof import InputError
from tests.support.fuzz import TARGETS, retyped


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_file_gives_a_report_or_an_input_error(tmp_path, name):
    seeds, damage, read = TARGETS[name](tmp_path)
    for seed in seeds:
        read(seed)
    rng, runs, accepted = random.Random(0), 25, 0
    for _ in range(runs):
        with contextlib.suppress(InputError):
            read(damage(rng.choice(seeds), rng))
            accepted += 1
    assert 0 < accepted < runs


@pytest.mark.nightly
@pytest.mark.parametrize(
    "name",
    ["plan", "pt2", "bundle", "costs", "recording_header", "flight", "wrapper_manifest", "mirage"],
)
def test_each_field_of_another_type_gives_a_report_or_an_input_error(tmp_path, name):
    seeds, _, read = TARGETS[name](tmp_path)
    refused = 0
    for damaged in retyped(seeds[0]):
        try:
            read(damaged)
        except InputError:
            refused += 1
    assert refused


@pytest.mark.nightly
@pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="atheris is not installed")
@pytest.mark.parametrize("name", TARGETS)
def test_a_minute_of_fuzzing_finds_no_crash(tmp_path, name):
    command = [sys.executable, "-m", "tests.support.fuzz", name, tmp_path, "-max_total_time=60"]
    root = Path(__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert b"stat::number_of_executed_units" in done.stderr
    assert [fault.read_text() for fault in (tmp_path / "faults").glob("*.txt")] == []
