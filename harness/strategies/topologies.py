"""MoE layers that are valid by construction."""

from hypothesis import strategies as st

from schedproof.core.megakernel import MoeLayer


@st.composite
def moe_topologies(
    draw: st.DrawFn,
    *,
    max_ep: int = 4,
    max_local_experts: int = 3,
    max_cube_cores: int = 4,
    ragged_tiles: bool = False,
) -> MoeLayer:
    """Small dense layers, forward and backward, push and pull, with unequal tiles and any clamps,
    weight layout and types. With `ragged_tiles`, transfer tiles need not divide the tokens, so a
    pass must round its task counts up.

    Factors are drawn and sizes are their products, so nothing is rejected, and each draw shrinks
    on its own, down to one token for one expert on one core.
    """
    ep, tp = draw(st.integers(1, max_ep)), draw(st.integers(1, 2))
    experts = ep * draw(st.integers(1, max_local_experts))
    unit, units = draw(st.sampled_from([1, 2, 128])), draw(st.integers(1, 4))

    def tile(units: int) -> int:
        """A height that divides `units * unit` rows. It shrinks to a single tile."""
        return unit * draw(st.sampled_from([k for k in range(units, 0, -1) if units % k == 0]))

    def transfer_tile() -> int:
        if ragged_tiles and draw(st.booleans()):
            return max(1, unit // 2) * draw(st.integers(1, 2 * units + 1))
        return tile(units)

    limit = draw(st.sampled_from([None, 7.0, 0.3]))
    return MoeLayer(
        backward=draw(st.booleans()),
        tp=tp,
        ep=ep,
        seq_size=tp * units * unit,
        experts=experts,
        top_k=draw(st.integers(1, experts)),
        mode="pull" if draw(st.booleans()) else "push",
        dispatch_tile=transfer_tile(),
        swiglu_tile=tile(ep * units),
        combine_tile=transfer_tile(),
        hidden=draw(st.integers(1, 8)),
        intermediate=draw(st.integers(1, 8)),
        cube_cores=draw(st.integers(1, max_cube_cores)),
        swiglu_limit=limit,
        clamp_after_silu=limit is not None and draw(st.booleans()),
        weight_layout="EOI" if draw(st.booleans()) else "EIO",
        fp32_weight_grad=draw(st.booleans()),
        element_size=4 if draw(st.booleans()) else 2,
        poll_interval=draw(st.sampled_from([0, 5])),
        lowering="dense",
    )
