import pytest

from examples import demo, fsdp2_wrong_gradients
from schedproof import verify
from schedproof.recorder.launch import record_script
from tests.support.gloo import on_gloo
from tests.support.shared import ROOT

SCRIPT = ROOT / "examples/fsdp2_train.py"


def test_the_training_script_is_proved():
    assert verify(record_script([SCRIPT], 2), engine="graph").verdict == "proved"


def test_its_hook_races_with_the_next_reduce_scatter():
    [finding] = verify(record_script([SCRIPT, "--hook"], 2), engine="graph").findings
    assert finding.code == "race"
    assert "freed tensor when reduce_scatter gets its memory" in finding.message


@pytest.mark.nightly
def test_the_demo_shows_both_verdicts(capfd, monkeypatch):
    monkeypatch.chdir(ROOT)
    demo.training_script()
    proved, refuted = capfd.readouterr().out.lower().split("--hook", 1)
    assert "proved" in proved
    assert "refuted" in refuted


def test_fsdp2s_hook_gives_wrong_gradients_only_with_a_late_stream_and_reused_blocks():
    for errors in on_gloo(fsdp2_wrong_gradients.errors, 2):
        first, *others = errors.pop("both")
        assert first == 0  # Its reduce-scatter is the last, so nothing overwrites it.
        assert min(others) > 0.5
        assert list(errors.values()) == [[0, 0, 0, 0]] * 3


@pytest.mark.nightly
def test_the_example_says_what_it_emulates(capfd):
    fsdp2_wrong_gradients.main()
    assert "Streams and allocator are emulated" in capfd.readouterr().out
