"""The queue reorders as index functions: which old entry each slot receives.

The passes run these on int64 arrays, and the theorems run the same code on symbolic integers.
"""

from schedproof.specs.numbers.integers import IntT, where


def ratr_source(
    slot: IntT, count: IntT | int, ep: IntT | int, local_experts: IntT | int, rank: IntT | int
) -> IntT:
    """The old offset whose entry goes to offset `slot` in a segment of `count` transfer tasks.

    The order (peer, expert, tile) becomes (expert, tile, peer), with the peers counted from `rank`.
    Slots past the last whole tile keep their entry. With E = ep * local_experts, this is a
    permutation exactly when ep = 1, count < E, or count % E < ep.
    """
    tiles = count // (ep * local_experts)
    peer = (rank + slot % ep) % ep
    source: IntT = peer * (count // ep) + slot // ep
    return where(slot < tiles * local_experts * ep, source, slot)


def interleave_source(slot: IntT, act_grad_count: IntT | int, cores: IntT | int) -> IntT:
    """The old offset whose entry goes to `slot`, for the slots below 2 * local_experts * cores.

    Each expert's w2_grad group comes first, then its act_grad group. This is a permutation exactly
    when act_grad_count = local_experts * cores.
    """
    group = slot // cores
    act_grad: IntT = group // 2 * cores + slot % cores
    return where(group % 2 == 0, act_grad + act_grad_count, act_grad)


def vector_pipeline_source(
    slot: IntT,
    local_experts: IntT | int,
    dispatch: IntT | int,
    activation: IntT | int,
    combine: IntT | int,
) -> IntT:
    """The old offset whose entry goes to `slot`, given each stage's tasks for one local expert.

    The three stages, each in expert order, become steps: step k holds the dispatch of expert k,
    the activation of k - 1 and the combine of k - 2.
    """
    period = dispatch + activation + combine
    head, tail = 2 * dispatch, local_experts * period - 2 * combine
    # The first and last steps lack some stages. Counted with those gaps, all steps are alike.
    padded = slot + activation + combine
    padded = padded + where(slot < head + activation, 0, combine)
    padded = padded + where(slot < tail - activation, 0, dispatch)
    step, offset = padded // period, padded % period
    sent: IntT = step * dispatch + offset
    activated: IntT = (local_experts - 1) * dispatch + (step - 1) * activation + offset
    returned: IntT = (local_experts - 1) * (dispatch + activation) + (step - 2) * combine + offset
    source = where(offset < dispatch + activation, activated, returned)
    # One expert's slots would stay without their own case, but Z3 can take far longer to see it.
    stays = (local_experts == 1) | (slot < head) | (slot >= tail)
    return where(stays, slot, where(offset < dispatch, sent, source))


def cube_pipeline_source(
    slot: IntT, local_experts: IntT | int, stages: IntT | int, cores: IntT | int
) -> IntT:
    """The old offset whose entry goes to `slot`, with `stages` matmuls on each side of SwiGLU.

    The old queue holds the front matmuls expert by expert, then the back ones stage by stage.
    Step k of the new one holds the front matmuls of expert k, then the back ones of k - 1.
    """
    group = slot // cores
    block, stage = group // stages, group % stages
    front: IntT = (block + 1) // 2 * stages + stage
    back: IntT = (stages + stage) * local_experts + (block - 1) // 2
    is_front = (block == 0) | ((block % 2 == 1) & (block < 2 * local_experts - 1))
    source: IntT = where(is_front, front, back) * cores + slot % cores
    return source


def remote_first_source(slot: IntT, others: IntT | int, tiles: IntT | int) -> IntT:
    """The old offset whose entry goes to `slot`, with `tiles` tasks for each peer.

    The old order is (tile, peer), and peer 0 is the rank itself. Its own tasks move behind those
    of the `others`, of which there is at least one.
    """
    remote = tiles * others
    tile = where(slot < remote, slot // others, slot - remote)
    source: IntT = tile * (others + 1) + where(slot < remote, slot % others + 1, 0)
    return source


def rotation_source(slot: IntT, size: IntT | int, turn: IntT | int) -> IntT:
    """The old offset whose entry goes to `slot`, when `size` entries move on by `turn` < size."""
    back: IntT = slot - turn
    return where(slot < turn, back + size, back)
