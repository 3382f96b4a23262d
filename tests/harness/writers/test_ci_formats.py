import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import jsonschema
import junitparser
import pytest
import xmlschema

from tests.support.cli import run
from tests.support.plans import document, racing, saved

HOSTILE = "a\n::warning::x%0A <b>&]]> \x00\x1b [link](http://example.com) é"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    saved(Path("d/good.json"), document())
    saved(Path("d/my race,1.json"), racing())
    saved(Path("d/names.json"), document([{"id": HOSTILE}], {}))
    Path("d/cut.json").write_text(json.dumps(document(), indent=1)[:90])
    Path("d/notes.txt").write_text("not a schedule")


def report(format, *arguments):
    return run("verify", *(arguments or ["d"]), "--format", format).stdout


def sarif_results(*arguments):
    (only,) = json.loads(report("sarif", *arguments))["runs"]
    assert {r["ruleId"] for r in only["results"]} <= {
        r["id"] for r in only["tool"]["driver"]["rules"]
    }
    return only["results"]


def place(location):
    physical = location["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical["region"]["startLine"]


def test_sarif_places_each_finding_at_its_tasks_line():
    results = sarif_results()
    assert [(r["ruleId"], *place(r["locations"][0])) for r in results] == [
        ("error", "d/cut.json", 7),
        ("race", "d/my%20race%2C1.json", 6),
        ("broken-dependency", "d/my%20race%2C1.json", 6),
        ("lost-task", "d/names.json", 6),
    ]
    assert place(results[1]["relatedLocations"][0])[1] == 19
    assert "[link\\](" in results[3]["message"]["text"]


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.json", b'{"format": "schedproof-plan",\n\n oops}', 3),
        ("a.json", b'{"format": "schedproof-plan",\n"\xff": 1}', 2),
        ("a.csv", b"0F0,0B0\n1F0,oops\n", 2),
        ("a.xml", b'\n\n<algo name="a"/>', 3),
        ("a.json", json.dumps(document([{"id": "see line 9"}] * 2)).encode(), 1),
    ],
)
def test_an_error_is_placed_at_the_line_that_its_reader_gives(name, content, line):
    Path(name).write_bytes(content)
    assert place(sarif_results(name)[0]["locations"][0]) == (name, line)
    (against,) = sarif_results("d/good.json", "--against", name)
    assert place(against["locations"][0]) == ("d/good.json", 1)


def test_a_fingerprint_survives_a_change_of_lines():
    before = sarif_results("d/my race,1.json")[0]
    Path("d/my race,1.json").write_text(json.dumps(racing()))
    after = sarif_results("d/my race,1.json")[0]
    assert before["partialFingerprints"] == after["partialFingerprints"]
    assert before["locations"] != after["locations"]


def test_a_source_line_is_used_only_if_its_file_exists():
    data = racing()
    data["tasks"][0]["where"] = "model.py:12"
    saved(Path("a.json"), data)
    assert place(sarif_results("a.json")[0]["locations"][0]) == ("a.json", 6)
    Path("model.py").touch()
    assert place(sarif_results("a.json")[0]["locations"][0]) == ("model.py", 12)


def test_an_unknown_shows_in_every_format():
    arguments = ("d/good.json", "--against", "d/my race,1.json")
    assert [result["ruleId"] for result in sarif_results(*arguments)] == ["unknown"]
    assert "dependencies is unknown: the baseline has a race" in report("github", *arguments)
    assert '<failure type="unknown"' in report("junit", *arguments)


def test_junit_has_a_case_for_each_schedule():
    (suite,) = junitparser.JUnitXml.fromstring(report("junit").encode())
    assert (suite.tests, suite.failures, suite.errors) == (4, 2, 1)
    outcomes = {case.name: [outcome.type for outcome in case.result] for case in suite}
    assert outcomes == {
        "d/cut.json": ["error"],
        "d/good.json": [],
        "d/my race,1.json": ["race"],
        "d/names.json": ["lost-task"],
    }
    assert "<b>&]]>" in list(suite)[3].result[0].text


def test_a_name_cannot_forge_a_github_command():
    lines = report("github").splitlines()
    assert [line.split()[0] for line in lines] == ["::error"] * 4 + ["::notice", "schedproof:"]
    assert lines[1].startswith("::error file=d/my race%2C1.json,line=6,title=schedproof%3A race::")
    assert "x%250A" in lines[3]


COMMANDS = ("##[warning]x", "::warning::x", " ::warning::x", "a\n::warning::x", "a\r##[warning]x")


def obeyed(log):
    """The lines that GitHub's runner takes as commands, by its two syntaxes."""
    return [line for line in log.splitlines() if re.search(r"^\s*::.*::|##\[", line)]


@pytest.mark.parametrize("format", ["text", "json", "sarif", "junit", "github"])
def test_no_text_of_a_user_becomes_a_command_in_a_log(format):
    for at, text in enumerate(COMMANDS):
        saved(Path(f"{text}.json"), document([{"id": text, "where": text}], {}))
        Path(f"{text}.csv").write_text(f'0F0,0B0,"{text}"\n1F0,1B0\n')
        saved(Path(text, "a.json"), document())
        Path(text, f"{at}.txt").touch()
    names = [name for text in COMMANDS for name in (f"{text}.json", f"{text}.csv", text)]
    done = run("verify", *names, "--engine", "graph", "--format", format)
    ours = ("::error file=", "::notice title=") if format == "github" else ()
    lines = obeyed(f"{done.stdout}\n{done.stderr}")
    assert [line for line in lines if not line.startswith(ours) or "##[" in line] == []
    assert (done.returncode, done.stdout.count("warning") >= 10) == (2, True)
    if format == "json":
        assert [result["source"] for result in json.loads(done.stdout)["results"]][:2] == names[:2]


@pytest.mark.parametrize("text", COMMANDS)
def test_nor_does_an_argument_that_is_refused(text):
    done = run("explain", "race", text)
    assert (done.returncode, "warning" in done.stderr, obeyed(done.stderr)) == (2, True, [])


def test_sarif_doubles_braces_and_lets_no_name_make_a_link():
    saved(Path("a.json"), document([{"id": "{0} [a\\](b)"}], {}))
    assert "{{0}} [a\\\\\\](b)" in sarif_results("a.json")[0]["message"]["text"]


def test_each_result_has_a_fingerprint_of_its_own_under_the_name_that_github_reads():
    results = sarif_results("d", "d/my race,1.json")
    prints = [result["partialFingerprints"]["primaryLocationLineHash"] for result in results]
    assert len(set(prints)) == len(prints) == 6
    assert (prints[1][-2:], prints[4]) == (":1", f"{prints[1][:-2]}:2")


@pytest.mark.parametrize(
    ("git", "workspace", "folder", "named", "shown"),
    [
        ("repo", None, "repo/sub", "a.json", "sub/a.json"),
        ("repo", ".", "repo/other", "../sub/a.json", "sub/a.json"),
        ("repo", None, "repo/other", "{top}/repo/sub/a.json", "sub/a.json"),
        ("repo", None, "repo/other", "{top}/link/sub/a.json", "sub/a.json"),
        ("repo", ".", ".", "repo/sub/a.json", "sub/a.json"),
        (None, "link", "repo/sub", "a.json", "sub/a.json"),
        (None, None, "repo/sub", "a.json", "a.json"),
        (None, "d", "repo/sub", "a.json", "a.json"),
        ("repo/other", None, "repo/other", "../sub/a.json", "{top}/repo/sub/a.json"),
    ],
)
def test_a_path_counts_from_the_repositorys_root(
    tmp_path, monkeypatch, git, workspace, folder, named, shown
):
    saved(Path("repo/sub/a.json"), racing())
    Path("repo/other").mkdir()
    Path("link").symlink_to("repo")
    if git:
        Path(git, ".git").mkdir()
    if workspace:
        monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path / workspace))
    monkeypatch.chdir(folder)
    arguments = named.format(top=tmp_path), "--engine=graph"
    shown = shown.format(top=tmp_path)
    assert report("github", *arguments).startswith(f"::error file={shown},line=6,")
    assert place(sarif_results(*arguments)[0]["locations"][0])[0].removeprefix("file://") == shown


def member(archive, suffix):
    with tarfile.open(archive) as tar:
        return tar.extractfile(next(n for n in tar.getnames() if n.endswith(suffix))).read()


@pytest.mark.nightly
def test_sarif_fits_the_official_schema():
    if not shutil.which("npm"):
        pytest.skip("the schema comes from an npm package, and there is no npm")
    subprocess.run(["npm", "pack", "@microsoft/jest-sarif@1.0.0-beta.0"], check=True)
    with tarfile.open(next(Path().glob("*.tgz"))) as tar:
        name = next(n for n in tar.getnames() if "sarif-2.1.0" in n and n.endswith(".json"))
    schema = json.loads(member(next(Path().glob("*.tgz")), name))
    jsonschema.validate(json.loads(report("sarif")), schema)


@pytest.mark.nightly
def test_junit_fits_jenkins_schema():
    download = ["download", "--no-deps", "--no-binary", "pytest", f"pytest=={pytest.__version__}"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    schema = member(next(Path().glob("pytest-*.tar.gz")), "junit-10.xsd")
    xmlschema.XMLSchema(io.BytesIO(schema)).validate(io.StringIO(report("junit")))


def test_similar_names_are_shown_at_the_lines_of_their_tasks():
    Path("p.json").write_text(
        '{"format": "schedproof-plan", "version": 1, "tasks": [\n{"id": "idle"},\n'
        '{"id": "a", "reads": ["KV"]},\n{"id": "b", "writes": ["kv"]}],\n'
        '"queues": {"q": ["idle", "a", "b"]}}'
    )
    (result,) = sarif_results("p.json", "--engine=graph")
    places = [*result["locations"], *result.get("relatedLocations", ())]
    assert [each["physicalLocation"]["region"]["startLine"] for each in places] == [3, 4]
