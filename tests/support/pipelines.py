"""Small pipeline tables as text, with " / " between the rows, and short ways to check them."""

from schedproof.proofs.pipeline.check import check_pipeline
from schedproof.proofs.settings import Settings
from schedproof.specs.pipeline.schedule import PipelineSchedule

TRANSPORTS = ("rank", "pair", "direction", "buffered")
GOOD = "0F0,0SEND_F0,0RECV_B0,0B0 / 1RECV_F0,1F0,1B0,1SEND_B0"
SENDER = "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1"
RECEIVER = "1RECV_F0,1RECV_F1,1F0,1B0,1SEND_B0,1F1,1B1,1SEND_B1"
CROSSED = SENDER + " / 1RECV_F1,1RECV_F0,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1"
BOTH_SEND = SENDER + " / 1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1"
BOTH_RECEIVE = "0RECV_B0,0F0,0SEND_F0,0B0 / 1RECV_F0,1F0,1B0,1SEND_B0"


def around(before="", after="REDUCE_GRAD"):
    """Two ranks that exchange two microbatches, each between these actions of its stage."""
    return " / ".join(
        ",".join([*(f"{s}{a}" for a in before.split()), row, *(f"{s}{a}" for a in after.split())])
        for s, row in enumerate((SENDER, RECEIVER))
    )


def table(text):
    return PipelineSchedule(row.split(",") for row in text.split(" / "))


def saved(folder, text):
    (path := folder / "s.csv").write_text(text.replace(" / ", "\n") + "\n")
    return path


def check(schedule, against=None, engine="graph", **options):
    schedule, against = (table(s) if isinstance(s, str) else s for s in (schedule, against))
    return check_pipeline(schedule, against, Settings(engine=engine), **options)


def codes(*args, **options):
    report = check(*args, **options)
    assert report.verdict == ("refuted" if report.findings else "proved")
    return " ".join(sorted({finding.code for finding in report.findings}))
