import subprocess
import sys

import pytest

import schedproof
from schedproof import InputError, PipelineSchedule, assert_verified, snapshot, verify
from schedproof.api import verdicts_of
from tests.support.plans import document, plan, plan_of, racing, saved


def test_every_exported_name_resolves():
    assert all(getattr(schedproof, name) for name in schedproof.__all__)
    assert not hasattr(schedproof, "verfy")


def test_assert_verified_fails_with_the_text_report():
    assert assert_verified(plan()).verdict == "proved"
    assert assert_verified(plan(), None, "graph").claim("race-free").engines == ["graph"]
    with pytest.raises(AssertionError, match="race: fetch writes"):
        assert_verified(plan_of(racing()))


def test_assert_verified_keeps_the_reports_notes(tmp_path):
    saved(tmp_path / "plan.json", document())
    (tmp_path / "about.txt").touch()
    notes = assert_verified(tmp_path, engine="graph").notes
    assert notes == [f"{tmp_path}: passed over 1 file that is no schedule"]


def test_lines_are_quoted_only_for_a_report_that_is_read(tmp_path):
    saved(path := tmp_path / "race.json", racing())
    assert "^^^" in verify(path, engine="graph").summary()
    assert "^^^" not in verdicts_of(path, engine="graph").summary()


def test_assert_verified_fails_on_unknown():
    with pytest.raises(AssertionError, match="defines no order"):
        assert_verified(plan(), against=plan_of(racing()))


def test_a_subject_that_is_its_own_baseline_is_refused():
    subject = plan()
    with pytest.raises(InputError, match="snapshot"):
        verify(subject, against=subject)
    assert verify(subject, against=snapshot(subject)).verdict == "proved"


def test_paths_and_plans_mix(tmp_path):
    path = saved(tmp_path / "a.json", document())
    assert verify(str(path), against=plan()).source == str(path)
    assert verify(plan_of(racing()), against=path).verdict == "refuted"


def test_a_folder_is_proved_only_if_each_schedule_is(tmp_path):
    with pytest.raises(InputError, match="holds no schedule"):
        verify(tmp_path)
    saved(tmp_path / "a.json", document())
    assert verify(tmp_path).verdict == "proved"
    saved(tmp_path / "b.json", racing())
    assert verify(tmp_path).findings[0].message.startswith(f"{tmp_path / 'b.json'}: fetch")


def test_a_folders_report_says_what_was_left_out(tmp_path):
    new, old = tmp_path / "new", tmp_path / "old"
    for path in (new / "a.json", old / "a.json", old / "gone.json"):
        saved(path, document())
    (new / "notes.txt").touch()
    assert verify(new, old).notes == [
        f"{new}: passed over 1 file that is no schedule",
        f"only in the baseline: {old / 'gone.json'}",
    ]


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (document(), {}, "got dict"),
        ([], {}, "a list of nothing"),
        ([plan()], {}, "a list of Plan"),
        ("", {}, "empty"),
        ("a\0.json", {}, "NUL"),
        ("x" * 300, {}, "File name too long"),
        (["x" * 300], {}, "File name too long"),
        (plan(), {"engine": "fast"}, "engine must be"),
        (plan(), {"timeout": 0}, "timeout must be"),
        (plan(), {"timeout": float("nan")}, "timeout must be"),
        (plan(), {"timeout": 10**400}, "timeout must be"),
        (plan(), {"max_bytes": 0}, "max_bytes must be"),
        (plan(), {"against": PipelineSchedule([["0F0"]])}, "cannot be checked against a pipeline"),
        (plan(), {"groups": []}, "does not apply to a plan"),
    ],
)
def test_bad_arguments_are_refused(subject, options, message):
    with pytest.raises(InputError, match=message):
        verify(subject, **options)


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="no option 'agianst'"):
        verify(plan(), agianst=plan())


def test_checking_a_small_plan_file_imports_nothing_heavy(tmp_path):
    program = (
        "import sys, schedproof; assert schedproof.verify(sys.argv[1]);"
        "print([m for m in ('torch', 'hypothesis', 'numba') if m in sys.modules])"
    )
    command = [sys.executable, "-c", program, saved(tmp_path / "a.json", document())]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_checking_a_live_graph_does_not_import_dynamo():
    program = (
        "import sys, schedproof, torch; gm = torch.fx.symbolic_trace(torch.nn.ReLU());"
        "assert schedproof.verify(gm); print('torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
