"""What `make demo` runs: real schedules are planned, reordered and proved, and one is refuted."""

from examples import old_ratr, overlap_llama
from schedproof import assert_verified
from schedproof.core.megakernel import MhcLayer, MoeLayer, plan_mhc, plan_moe
from schedproof.proofs.theorems.table import THEOREMS, prove_theorem


def heading(title):
    print(f"\n== {title} ==\n", flush=True)


def main():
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
