import pytest
from torch.distributed.pipelining._utils import generate_stage_to_rank_mapping

from schedproof.core.pipeline.workload import Workload, check_shape
from schedproof.specs.errors import InputError
from tests.support.pipeline_workloads import profile


@pytest.mark.parametrize(
    ("ranks", "stages", "placement"), [(3, 12, "v"), (2, 6, "v"), (1, 2, "v"), (3, 7, "loop")]
)
def test_stages_are_placed_as_torch_places_them(ranks, stages, placement):
    costs = profile("even", stages)
    work = Workload(costs, ranks=ranks, microbatches=1, placement=placement, memory=None)
    assert dict(enumerate(work.rank_of)) == generate_stage_to_rank_mapping(ranks, stages, placement)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ranks": 0}, "ranks must be a positive integer, not 0"),
        ({"microbatches": True}, "microbatches must be a positive integer, not True"),
        ({"placement": "V"}, "placement must be 'loop' or 'v', not 'V'"),
        ({"stages": 1}, "1 stage on 2 ranks would leave a rank idle"),
        ({"stages": 3, "placement": "v"}, "which 3 stages on 2 ranks cannot do"),
        ({"stages": 1_025}, "1,025 stages are past the planner's limit of 1,024"),
        ({"microbatches": 25_001}, "past the planner's limit of 100,000"),
        ({"microbatches": 10**30}, "past the planner's limit of 100,000"),
    ],
)
def test_a_bad_shape_is_refused(change, message):
    shape = {"ranks": 2, "stages": 4, "microbatches": 25_000, "placement": "loop"}
    check_shape(**shape)
    with pytest.raises(InputError, match=message):
        check_shape(**shape | change)


@pytest.mark.parametrize(
    ("memory", "message"),
    [(2, "the least limit that works is 3"), (-1, "that works is 3"), (3.5, "a whole number")],
)
def test_a_limit_that_nothing_can_meet_is_refused(memory, message):
    with pytest.raises(InputError, match=message):
        Workload(profile("even", 5), ranks=2, microbatches=4, placement="loop", memory=memory)
