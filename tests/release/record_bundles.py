"""Has the release itself write the metadata of more bundles. Run once, and never again.

Their modules derive from transformers and are not stored. The metadata has their hashes.
"""

import json

from benchmarks.release import released
from tests.release.interface import STORED
from tests.support.inline import tiny

#: Between them they have each kind of region, each step, a bias, a tied head and overrides.
BUNDLES = {
    "qwen3_tp_cp": ("qwen3", {"tp": 2, "cp": 2}),
    "qwen3_moe_ep": ("qwen3_moe", {"ep": 2}),
    "llama_tp": ("llama", {"tp": 2, "overrides": {"tp": {"model.layers.0.mlp": "replicated"}}}),
}
_PROGRAM = """
import json, shutil, sys, tempfile
from schedproof.core.inline import generate
for name, (config, options) in json.loads(sys.argv[1]).items():
    with tempfile.TemporaryDirectory() as folder:
        made = generate(config, f"{folder}/bundle", **options)
        shutil.copy(made / "schedproof_bundle.json", f"{sys.argv[2]}/{name}.json")
"""

if __name__ == "__main__":
    (STORED / "bundles").mkdir()
    cases = {
        name: (json.loads(tiny(family, tie_word_embeddings=True).to_json_string(False)), options)
        for name, (family, options) in BUNDLES.items()
    }
    with released() as release:
        release.python(_PROGRAM, json.dumps(cases), STORED / "bundles")
