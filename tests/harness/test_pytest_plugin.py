import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from schedproof import Plan, Task, write_plan
from tests.support.plans import plan_of, warned

pytest_plugins = ["pytester"]

TASKS = [Task("a", writes=["x"]), Task("b", reads=["x"])]
GOOD = Plan.from_tasks(TASKS, {"0": ["a", "b"]})
RACY = GOOD.with_queues({"0": ["a"], "1": ["b"]})
SWAPPED = GOOD.with_queues({"0": ["b", "a"]})
LOAD = [] if entry_points(group="pytest11", name="schedproof") else ["-pschedproof.pytest_plugin"]


@pytest.fixture
def repo(pytester):
    """A project with one test of its own. Runs are in this process, where the engines are warm."""
    pytester.makepyfile(**{"tests/test_own": "def test_own(): pass"})
    configure(pytester)
    save(pytester, {"plans/good.json": GOOD, "plans/deep/racy.json": RACY})
    return pytester


def configure(repo, ini="", own='engine = "graph"'):
    repo.makepyprojecttoml(
        f'[tool.pytest.ini_options]\ntestpaths = ["tests"]\n{ini}\n[tool.schedproof]\n{own}'
    )


def save(repo, plans):
    for name, plan in plans.items():
        (repo.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_plan(plan, repo.path / name)


@pytest.fixture(autouse=True)
def modules_stay_loaded(monkeypatch):
    """pytester would unload what a run imported, and extension modules cannot load twice."""

    def restore(snapshot):
        for name in ("test_own", "test_profile"):
            sys.modules.pop(name, None)

    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", restore)


def run(repo, *args):
    return repo.runpytest_inprocess(*LOAD, *args)


def test_loading_imports_nothing_heavy(repo):
    heavy = {"torch", "z3", "numpy", "numba", "hypothesis"}
    repo.makepyfile(
        **{"tests/test_own": f"import sys\ndef test(): assert not {heavy} & set(sys.modules)"}
    )
    done = subprocess.run([sys.executable, "-m", "pytest", *LOAD], capture_output=True, text=True)
    assert "1 passed" in done.stdout


def test_each_schedule_is_a_test_and_a_failure_shows_the_report(repo):
    result = run(repo, "--schedproof", "plans", "--schedproof", "plans/deep", "-v")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*collected 3 items",
            "plans/good.json::schedproof PASSED*",
            "plans/deep/racy.json: refuted",
        ]
    )
    result.stdout.fnmatch_lines(["*race: *"])
    result.stdout.no_fnmatch_line("*testing/items.py*")
    result.stdout.fnmatch_lines(["  race: *", "*^^^*", "  refuted  race-free *"])


def test_without_v_a_failure_shows_the_finding_and_no_claims(repo):
    result = run(repo, "--schedproof", "plans/deep")
    result.stdout.fnmatch_lines(["plans/deep/racy.json: refuted", "", "  race: *", "*^^^*"])
    result.stdout.no_fnmatch_line("*permutation*")


def test_schedules_can_be_selected_and_the_failed_ones_run_again(repo):
    run(repo, "--schedproof=plans", "-k", "good").assert_outcomes(passed=1, deselected=2)
    run(repo, "--schedproof=plans", "-m", "schedproof").assert_outcomes(1, failed=1, deselected=1)
    outcomes = run(repo, "--schedproof=plans", "--lf").parseoutcomes()
    assert (outcomes.get("passed"), outcomes["failed"]) == (None, 1)


def test_workers_agree_on_the_tests(repo):
    (repo.path / "plans/deep/racy.json").write_text("{")
    result = repo.runpytest_subprocess(*LOAD, "--schedproof=plans", "-k", "not good", "-n", "1")
    result.assert_outcomes(passed=1, failed=1)


def test_a_folder_outside_the_project_is_collected(repo, tmp_path):
    write_plan(RACY, tmp_path / "far.json")
    result = run(repo, f"--schedproof={tmp_path}")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED ../*/far.json::schedproof*"])


@pytest.mark.parametrize(
    ("folder", "cause"), [("absent", "absent"), ("tests", "nothing to check"), ("cut", "plan.json")]
)
def test_what_cannot_be_checked_fails(repo, folder, cause):
    (repo.mkdir("cut") / "plan.json").write_text('{"format": "schedproof-plan", "ta')
    result = run(repo, f"--schedproof={folder}")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines([f"error: *{cause}*"])


def test_unknown_fails(repo):
    configure(repo, own='engine = "z3"\ntimeout = 1e-9')
    result = run(repo, "--schedproof=plans/good.json")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["plans/good.json: unknown"])


def test_the_baseline_comes_from_the_flag_the_ini_option_or_the_project(repo):
    save(repo, {"new/p.json": SWAPPED, "old/p.json": GOOD, "same/p.json": SWAPPED})
    run(repo, "--schedproof=new").assert_outcomes(passed=2)
    configure(repo, own='engine = "graph"\npaths = ["new"]\nagainst = "old"')
    run(repo, "--schedproof").assert_outcomes(passed=1, failed=1)
    run(repo).assert_outcomes(passed=1)
    configure(repo, ini='schedproof = ["new"]\nschedproof_against = "old"')
    run(repo).assert_outcomes(passed=1, failed=1)
    run(repo, "tests").assert_outcomes(passed=1, failed=1)
    run(repo, "tests/test_own.py::test_own").assert_outcomes(passed=1)
    run(repo, "--schedproof-against=same").assert_outcomes(passed=2)


@pytest.mark.parametrize(
    "flag", ["--schedproof", "--schedproof=", "--schedproof-against=plans", "--schedproof-strict"]
)
def test_a_gate_without_a_folder_is_a_usage_error(repo, flag):
    assert run(repo, flag).ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(("profile", "examples"), [("ci", 100), ("nightly", 2000)])
def test_hypothesis_finds_the_profiles(pytester, profile, examples):
    pytester.makepyfile(
        f"""
        from hypothesis import settings
        def test():
            assert (settings().max_examples, settings().derandomize) == {examples, profile == "ci"}
        """
    )
    result = pytester.runpytest_subprocess(*LOAD, f"--hypothesis-profile=schedproof-{profile}")
    result.assert_outcomes(passed=1)


def test_a_warning_is_listed_and_fails_only_a_strict_run(repo):
    save(repo, {"warned/a.json": plan_of(warned())})
    repo.mkdir("empty")
    lenient = run(repo, "--schedproof=warned")
    lenient.assert_outcomes(passed=2)
    lenient.stdout.fnmatch_lines(["*= schedproof warnings =*", "warned/a.json: similar-names: *"])
    run(repo, "--schedproof=warned", "--schedproof-strict").assert_outcomes(passed=1, failed=1)
    configure(repo, own='engine = "graph"\nstrict = true')
    strict = run(repo, "--schedproof=warned", "--schedproof=plans", "--schedproof=empty", "-rP")
    strict.assert_outcomes(passed=2, failed=3)
    why = "a strict gate allows no warning"
    strict.stdout.fnmatch_lines(["warned/a.json: proved", why, "plans/good.json: proved"])
    strict.stdout.fnmatch_lines(["error: *empty: nothing to check*"])
    assert strict.stdout.lines.count(why) == 1
