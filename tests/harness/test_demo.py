import re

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
def test_the_demo_tells_its_story_and_leaves_a_timeline(capfd, tmp_path):
    demo.main(tmp_path)
    told = capfd.readouterr().out
    verdicts = re.findall(r"^(?:.*: )?(proved|refuted)$", told, re.M)
    assert verdicts == ["refuted", "proved", "proved", "refuted", "proved", "proved"]
    assert "move 0I0 to just after" in " ".join(told.split())
    assert max(part.count("\n") for part in told.split("\n=== ")) <= 45
    [page] = tmp_path.glob("*.html")
    assert page.as_uri() in told


def test_the_demo_stops_at_a_result_that_it_does_not_tell(tmp_path):
    with pytest.raises(SystemExit, match="expected status 0 from that command, not 2"):
        demo.run("schedproof verify missing.csv", tmp_path)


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
