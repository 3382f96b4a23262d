"""torch is the judge: what is proved with no warning loads, and trains like the unsplit model."""

import re
from collections import Counter

import pytest
import torch
import torch.distributed as dist
from hypothesis import Phase, find, given, seed, settings
from hypothesis import strategies as st
from torch.distributed.pipelining import schedules
from torch.nn.functional import mse_loss

from schedproof import InputError, verify
from schedproof.proofs.pipeline import check as checking
from schedproof.specs.pipeline.transports import TRANSPORTS
from tests.support.gloo_pool import GlooPool, RanksHung
from tests.support.limits import sampled
from tests.support.pipeline_runs import WORLD, Job, loads, outcome, outcome_of
from tests.support.pipeline_tables import pipeline_files

pytestmark = pytest.mark.usefixtures("no_copies")

USES = st.tuples(pipeline_files(), st.integers(0, 2**16 - 1), st.booleans(), st.booleans())


@pytest.fixture(scope="module")
def pool():
    with GlooPool(WORLD) as pool:
        yield pool


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("pipelines") / "schedule.csv"


def saved(path, drawn, wrapped, replicated, shapes):
    """The job of one who takes the file at its word: a stage with an UNSHARD is under FSDP."""
    path.write_bytes(drawn.text.encode())
    text = drawn.text.upper()
    comms = "SEND" in text or "RECV" in text
    fsdp = {stage for stage in range(drawn.stages) if wrapped >> stage & 1}
    if comms:
        fsdp = set(map(int, re.findall(r"(\d+)(?:UN|RE)SHARD", text)))
    return Job(
        str(path),
        "compute_comms" if comms else "compute_only",
        *drawn[1:],
        fsdp=frozenset(fsdp),
        replicas=2 if replicated and drawn.ranks == 2 else 1,
        shapes=shapes,
    )


def promise(path, p2p="buffered"):
    """What the report says that torch will do."""
    try:
        report = verify(path, engine="graph", p2p=p2p)
    except InputError:
        return "refused"
    if not report:
        return str(report.verdict)
    codes = {warning.code for warning in report.warnings}
    return "rejected" if "runtime-rejects" in codes else "unscaled" if codes else "trains"


def search(pool, path, examples, *, runs):
    """How many different files got each promise. It goes on until `runs` of them have trained."""
    promises = {}

    @settings(max_examples=examples, phases=[Phase.generate])
    @given(USES)
    def keeps_its_promise(use):
        if use[0].text in promises:
            return
        job, promised = saved(path, *use), promise(path)
        if promised in ("trains", "rejected"):
            assert outcome(pool, job) == promised, use[0].text
        elif promised == "unscaled":
            assert loads(job), use[0].text
        elif promised == "refuted":
            assert promise(path, "rank") == "refuted", use[0].text
        promises[use[0].text] = promised

    for round in range(20):
        seed(round if settings().derandomize else None)(keeps_its_promise)()
        if Counter(promises.values())["trains"] >= runs:
            break
    return Counter(promises.values())


def test_a_sample_of_files_does_in_torch_what_its_report_says(pool, path):
    seen = search(pool, path, 50, runs=25)
    assert seen["trains"] >= 25 and seen["rejected"] >= 2 and seen["refuted"] >= 20


@pytest.mark.nightly
def test_500_proved_files_train_in_torch(pool, path, record_property):
    seen = search(pool, path, 1_000, runs=500)
    record_property("pipeline files, by what torch did or the verdict", dict(seen))
    assert seen["trains"] >= 500


@pytest.mark.parametrize(
    ("check", "failure"),
    sampled(
        [
            ("sharding_faults", "AssertionError: .*shard"),
            ("sharding_faults", "Unsharding the same"),
            ("sharding_faults", "without unsharding|Unused unshard"),
            ("unscaled_gradients", "wrong gradients"),
            ("rejections", "rejected"),
            ("unreduced_gradients", "wrong gradients"),
            ("mixed_losses", "raises|wrong gradients"),
        ],
        every=4,
    ),
)
def test_without_a_check_the_search_finds_its_fault(pool, path, monkeypatch, check, failure):
    monkeypatch.setattr(checking, check, lambda *_: [])

    def fails(use):
        job = saved(path, *use)
        return promise(path) == "trains" and bool(re.search(failure, outcome(pool, job)))

    use = find(USES, fails, settings=settings(max_examples=5_000, phases=[Phase.generate]))
    monkeypatch.undo()
    saved(path, *use)
    assert promise(path) != "trains"


def stock_1f1b(stages, job):
    return checked(schedules.Schedule1F1B(*stages, job.microbatches, loss_fn=mse_loss))


def stock_gpipe(stages, job):
    return checked(schedules.ScheduleGPipe(*stages, job.microbatches, loss_fn=mse_loss))


def checked(schedule):
    for p2p in TRANSPORTS:
        report = verify(schedule, engine="graph", p2p=p2p)
        assert report and not report.warnings, str(report)
    return schedule


@pytest.mark.parametrize("build", [stock_1f1b, stock_gpipe])
def test_a_stock_loop_is_proved_and_trains(pool, build):
    job = Job("", "", ranks=4, stages=4, microbatches=5, fsdp=frozenset({1, 3}))
    assert outcome_of(pool, build, job, {stage: stage for stage in range(4)}) == "trains"


@pytest.mark.parametrize(
    ("last_row", "expected"),
    [("1F0,1I0,1F1,1B1,1W0", "wrong gradients"), ("1F0,1I0,1F1,1W0,1B1", "trains")],
)
def test_ddp_averages_only_in_a_whole_backward_or_on_the_first_stage(
    pool, path, last_row, expected
):
    path.write_text(f"0F0,0F1,0B0,0I1,0W1\n{last_row}\n")
    job = Job(str(path), "compute_only", 2, 2, 2, ddp=frozenset({0, 1}), replicas=2)
    assert outcome(pool, job) == expected


def descending(stages, job):
    return refuted(job, stages[::-1], loss_fn=mse_loss)


def without_a_loss(stages, job):
    return refuted(job, stages)


def refuted(job, stages, **options):
    schedule = schedules._PipelineScheduleRuntime(stages, job.microbatches, **options)
    schedule._load_csv(job.path)
    assert [each.code for each in verify(schedule, engine="graph").findings] == ["unfit-stages"]
    return schedule


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("build", "failure"),
    [(descending, "_warmup_forward_vote"), (without_a_loss, "doesn't have backward")],
)
def test_stages_that_are_called_unfit_fail(pool, path, build, failure):
    path.write_text("0F0,1F0,4F0,4B0,1B0,0B0\n2F0,3F0,3B0,2B0\n")
    job, placement = Job(str(path), "compute_only", 2, 5, 1), dict(enumerate([0, 0, 1, 1, 0]))
    assert re.search(failure, outcome_of(pool, build, job, placement))


def exchange(rank, wait_first):
    sent = dist.isend(torch.tensor([float(rank)]), 1 - rank)
    if wait_first:
        sent.wait()
    dist.recv(got := torch.empty(1), 1 - rank)
    if not wait_first:
        sent.wait()
    return got.item()


def test_on_gloo_a_send_holds_up_no_receive_but_ends_only_with_its_own():
    with GlooPool(2, still=3) as pair:
        assert pair.run(exchange, False) == [1, 0]
        with pytest.raises(RanksHung):
            pair.run(exchange, True)
