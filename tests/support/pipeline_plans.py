"""What users ask of `plan_pipeline`, and how they would hand its answer to torch."""

from hypothesis import strategies as st

from schedproof import PipelineCosts
from tests.support.pipeline_runs import Job

COSTS = st.integers(0, 200) | st.floats(0, 1e6)


@st.composite
def requests(draw, *, ranks=5, most_forwards=48, cost=COSTS):
    """Keywords for `plan_pipeline`, with a limit that can be met."""
    ranks = draw(st.sampled_from([*range(2, ranks + 1), 1]))
    placement = draw(st.sampled_from(["loop", "v"]))
    each = draw(st.sampled_from([n for n in (2, 1, 3, 4) if n * ranks <= most_forwards]))
    short = draw(st.integers(0, ranks - 1)) if placement == "loop" and each > 1 else 0
    stages = ranks * each - short
    microbatches = draw(st.sampled_from(range(most_forwards // stages, 0, -1)))
    rows = draw(st.lists(st.tuples(cost, cost, cost), min_size=stages, max_size=stages))
    return {
        "ranks": ranks,
        "stages": stages,
        "microbatches": microbatches,
        "placement": placement,
        "costs": PipelineCosts(rows, transfer=draw(cost)),
        "memory": draw(st.integers(each, each * microbatches) | st.none()),
    }


def job_of(planned, asked, folder, **options):
    planned.schedule.write_csv(path := folder / "plan.csv")
    sizes = (asked[name] for name in ("ranks", "stages", "microbatches"))
    return Job(str(path), "compute_only", *sizes, **options)
