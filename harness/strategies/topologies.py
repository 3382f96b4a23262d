"""MoE layers that are valid by construction."""

from hypothesis import strategies as st

from schedproof.core.megakernel import MoeLayer


@st.composite
def moe_topologies(
    draw: st.DrawFn, *, max_ep: int = 4, max_local_experts: int = 3, max_cube_cores: int = 4
) -> MoeLayer:
    """Small layers, forward and backward, push and pull, with unequal tiles.

    Factors are drawn and sizes are their products, so nothing is rejected, and each draw shrinks
    on its own, down to one token for one expert on one core.
    """
    ep, tp = draw(st.integers(1, max_ep)), draw(st.integers(1, 2))
    experts = ep * draw(st.integers(1, max_local_experts))
    unit, units = draw(st.sampled_from([1, 2, 128])), draw(st.integers(1, 4))

    def tile(units: int) -> int:
        """A height that divides `units * unit` rows. It shrinks to a single tile."""
        return unit * draw(st.sampled_from([k for k in range(units, 0, -1) if units % k == 0]))

    return MoeLayer(
        backward=draw(st.booleans()),
        tp=tp,
        ep=ep,
        seq_size=tp * units * unit,
        experts=experts,
        top_k=draw(st.integers(1, experts)),
        mode="pull" if draw(st.booleans()) else "push",
        dispatch_tile=tile(units),
        swiglu_tile=tile(ep * units),
        combine_tile=tile(units),
        hidden=draw(st.integers(1, 8)),
        intermediate=draw(st.integers(1, 8)),
        cube_cores=draw(st.integers(1, max_cube_cores)),
    )
