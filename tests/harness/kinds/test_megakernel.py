import gzip
import json

import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel.image_folder import image_name, replacing_images
from tests.support.cli import run
from tests.support.megakernel import TINY, tiny, unordered
from tests.support.shared import DATA


def saved(folder, configs):
    with replacing_images(folder, configs):
        return folder


def command(*arguments):
    done = run("verify", "--engine=graph", "--format=json", *arguments)
    return done.returncode, json.loads(done.stdout)


def verdicts(report):
    return [(result["source"], result["verdict"]) for result in report["results"]]


def test_each_folders_images_are_one_schedule(tmp_path):
    good, bad = saved(tmp_path / "a", plan_moe(TINY)), saved(tmp_path / "a/b", unordered()[::-1])
    (good / "tiling.bin").write_bytes(b"\1\2")
    status, report = command(tmp_path)
    assert (status, verdicts(report)) == (1, [(str(good), "proved"), (str(bad), "refuted")])
    assert "passed over 1 file" in report["notes"][0]
    assert verify(tmp_path, engine="graph").verdict == "refuted"


@pytest.mark.parametrize("direction", ["fwd", "bwd"])
def test_the_reference_images_are_proved_plain_or_gzipped(tmp_path, direction):
    files = [DATA / f"megakernel/moe_{direction}_tiny_rank{rank}.bin.gz" for rank in (0, 1)]
    (tmp_path / image_name(0)).write_bytes(gzip.decompress(files[0].read_bytes()))
    (tmp_path / f"{image_name(1)}.gz").write_bytes(files[1].read_bytes())
    report = verify(tmp_path, against=files, reuse_buffers=True)
    assert (report.source, report.verdict) == (str(tmp_path), "proved")
    with pytest.raises(InputError, match="known by its name"):
        verify(files[0])


def test_ranks_are_ordered_by_number(tmp_path):
    assert verify(saved(tmp_path, plan_moe(tiny(ep=11, experts=11))), engine="graph")


def test_an_image_stands_for_its_folder_once(tmp_path):
    files = sorted(saved(tmp_path, plan_moe(TINY)).iterdir())
    assert verdicts(command(*files)[1]) == [(str(tmp_path), "proved")]
    assert verify(files[1], against=unordered(), engine="graph").verdict == "proved"


def test_a_folder_is_proved_against_another(tmp_path):
    new, old = saved(tmp_path / "new/x", plan_moe(TINY)), saved(tmp_path / "old/x", unordered())
    assert "baseline" in verify(new, old).claim("permutation").covered
    saved(old, unordered(hidden=256))
    assert verify(new / image_name(0), old / image_name(0)).findings[0].code == "changed-task"
    saved(tmp_path / "new/y", unordered())
    gone = saved(tmp_path / "old/z", unordered())
    _, report = command(new.parent, "--against", old.parent)
    assert [verdict for _, verdict in verdicts(report)] == ["refuted", "proved"]
    assert "checked alone" in report["results"][1]["notes"][0]
    assert report["notes"] == [f"only in the baseline: {gone}"]


def test_reuse_is_a_flag(tmp_path):
    saved(tmp_path, unordered(backward=True))
    assert (command(tmp_path)[0], command(tmp_path, "--reuse-buffers")[0]) == (0, 1)


@pytest.mark.parametrize(("ep", "rank"), [(2, 0), (2, 1), (4, 2), (4, 3)])
def test_a_missing_rank_is_an_error(tmp_path, ep, rank):
    whole, broken = (saved(tmp_path / name, unordered(ep=ep)) for name in "ab")
    (broken / image_name(rank)).unlink()
    for arguments in ((broken,), (whole, broken), (next(broken.iterdir()),)):
        with pytest.raises(InputError, match=f"rank {rank} is missing"):
            verify(*arguments)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (image_name(1), b"", f"{image_name(1)}: the image is cut short"),
        (image_name(1), gzip.compress(bytes(9000), mtime=0)[:-9], "gzip data is cut short"),
        (f"{image_name(1)}.gz", b"", "rank 1 has two images"),
        (image_name(10**30), b"", "rank 2 is missing"),
    ],
)
def test_a_bad_file_is_named_and_does_not_stop_other_folders(tmp_path, name, content, cause):
    bad, good = (saved(tmp_path / name, unordered()) for name in "ab")
    (bad / name).write_bytes(content)
    status, report = command(tmp_path)
    assert (status, verdicts(report)) == (2, [(str(bad), "error"), (str(good), "proved")])
    assert report["results"][0]["error"].startswith(str(bad))
    assert cause in report["results"][0]["error"]


def test_one_rank_of_another_kernel_leaves_deadlock_unknown(tmp_path):
    configs = unordered()
    configs[1].tasks["task_type"][8:12] = 200
    claim = verify(saved(tmp_path, configs)).claim("deadlock-free")
    assert claim.verdict == "unknown"
    assert "105 and 200, so the rank that it signals is not known" in claim.reason


def test_the_report_does_not_overwrite_an_image(tmp_path):
    done = run("verify", saved(tmp_path, unordered()), "-o", tmp_path / image_name(1))
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
