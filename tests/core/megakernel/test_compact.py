import gzip
from pathlib import Path

from schedproof.core.megakernel import MoeLayer, plan_moe
from schedproof.core.megakernel.moe import planned_ranks
from schedproof.specs.megakernel.image import encode_image

REFERENCE = Path(__file__).parents[2] / "data" / "upstream" / "moe_fwd_compact"
COMMON = MoeLayer(tp=1, ep=8, seq_size=4096, experts=128, intermediate=768)


def is_compact(layer):
    return bool(next(planned_ranks(layer)).tasks["extra_1"][0])


def test_the_default_plan_equals_the_reference_images():
    layer = MoeLayer(tp=1, ep=2, seq_size=4096, experts=4, top_k=2, cube_cores=2, intermediate=768)
    for rank, config in enumerate(plan_moe(layer)):
        image = (REFERENCE / f"runtime_config_input_rank_{rank}.bin.gz").read_bytes()
        assert encode_image(config) == gzip.decompress(image)
