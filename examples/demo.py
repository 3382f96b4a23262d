"""What `make demo` runs: a script and real schedules are proved, and two faults are found."""

import subprocess
import sys

from examples import old_ratr, overlap_llama
from schedproof import assert_verified
from schedproof.core.megakernel import MhcLayer, MoeLayer, plan_mhc, plan_moe
from schedproof.proofs.theorems.table import THEOREMS, prove_theorem


def heading(title):
    print(f"\n== {title} ==\n", flush=True)


def run(*options):
    """The exit status of `schedproof run` on the training script."""
    words = ["schedproof", "run", "--nproc", "2", "examples/fsdp2_train.py", *options]
    print("$", *words, flush=True)
    return subprocess.run([sys.executable, "-m", *words], check=False).returncode


def training_script():
    heading("An FSDP2 script for GPUs and NCCL, recorded on the CPU")
    assert run() == 0

    heading("The same script with set_all_reduce_hook: a race in PyTorch's own code")
    assert run("--hook") == 1
    print("\nThis race has not been seen on a GPU. To see its wrong gradients on emulated streams:")
    print("python -m examples.fsdp2_wrong_gradients")


def main():
    training_script()

    heading("Theorems about the reorders, for all sizes")
    for name in THEOREMS:
        report = prove_theorem(name)
        print(f"{report.verdict:<8} {name}", flush=True)
        assert report, str(report)

    for direction in ("forward", "backward"):
        heading(f"The default MoE layer, {direction}: reordered queues against the originals")
        layer = MoeLayer(backward=direction == "backward")
        print(assert_verified(plan_moe(layer), against=plan_moe(layer, reorder=False)))

    heading("The mHC backward pass, for 4,096 tokens")
    print(assert_verified(plan_mhc(MhcLayer(tokens=4096, backward=True))))

    heading("A Llama training step under FSDP: the overlap pass against its input")
    assert overlap_llama.main()

    heading("An old fault of the tile reorder, which a bounds check accepts")
    assert old_ratr.main().verdict == "refuted"


if __name__ == "__main__":
    main()
