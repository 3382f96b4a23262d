"""`verify` on Mirage's task graph of 36 layers, beside `json.load` of the same file."""

import gzip
import json
import tempfile
from pathlib import Path

from benchmarks.table import Row, best_seconds, schedproof_cost
from schedproof import assert_verified

GRAPH = Path(__file__).parents[1] / "tests" / "data" / "mirage" / "qwen3_36_layers.json.gz"


def run():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "task_graph.json")
        path.write_bytes(gzip.decompress(GRAPH.read_bytes()))
        peer = best_seconds(lambda: json.loads(path.read_text()), repeats=5)
        ours = best_seconds(lambda: assert_verified(path), repeats=5)
        whole, _ = schedproof_cost("verify", path)

    def beside(seconds):
        return f"{seconds / peer:.1f}x `json.load` ({seconds:.2f} s and {peer:.2f} s)"

    return [
        Row("14,316 tasks, for any count of workers", beside(ours), "5x", ours <= 5 * peer),
        Row(
            "the same as a whole process, with its imports", beside(whole), "5x", whole <= 5 * peer
        ),
    ]
