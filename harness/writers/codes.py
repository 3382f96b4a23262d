"""What the code of each finding and warning means, and what usually mends it."""

from typing import NamedTuple


class Code(NamedTuple):
    summary: str
    meaning: str
    remedy: str


CODES = {
    "lost-task": Code(
        "A task never runs",
        "A task is declared, or is in the baseline, but no queue of this schedule holds it. Often "
        "nothing hangs, and its result is simply missing.",
        "Look for an index that a reorder computes twice; a repeated-task usually comes with it.",
    ),
    "repeated-task": Code(
        "A task runs more than once",
        "One task stands in two queue slots. Its second signal can release a waiter early.",
        "Remove one entry, or mend the index map that gave two slots one source.",
    ),
    "extra-task": Code(
        "A task that should not exist",
        "A queue names an undeclared task, or the schedule has one that the baseline lacks.",
        "Check the id, and the bounds of the index that made it. For an FX pass that adds nodes on "
        "purpose, give same_nodes=False to checked or verify, or use --rewritten.",
    ),
    "changed-task": Code(
        "A task differs from the baseline's",
        "Its operator, arguments, accesses or messages changed, so this is more than a reorder.",
        "Undo the change, or verify the new schedule without a baseline.",
    ),
    "deadlock": Code(
        "The schedule hangs",
        "Every run stops with tasks left: some wait for each other in a cycle, or one waits for "
        "more signals than exist.",
        "Move a signalling task ahead of the wait that blocks it, or correct the count.",
    ),
    "race": Code(
        "Two conflicting tasks can run at once",
        "They touch a common element, not both by reading or both by accumulating, and no chain of "
        "queues and waits orders them. A count below the number of signals orders little.",
        "Have one wait for the other, put both in one queue, or give them separate memory.",
    ),
    "broken-dependency": Code(
        "A task can start too early",
        "It can start before a task that it needs has finished, or before a conflicting task that "
        "came first in the baseline or the serial order. The result can change with no error.",
        "Restore the order of the two tasks, or add a wait.",
    ),
    "mismatched-message": Code(
        "Peers disagree on their messages",
        "Messages meet by position, not by name, and the members of a channel do not post the same "
        "ones in the same order. That hangs, or silently pairs the wrong tensors.",
        "Give every member the same order of collectives, and each receive its send's position.",
    ),
    "mixed-losses": Code(
        "A pipeline's backward gets another microbatch's loss",
        "torch stores losses in the order of the last stage's forwards, and reads them by "
        "microbatch. In inference it joins the outputs in that order.",
        "Run the last stage's forwards in microbatch order.",
    ),
    "too-many-activations": Code(
        "A rank of a pipeline holds more activations than its limit",
        "A stage holds one activation for each microbatch, from its F until its B or W ends. An I "
        "frees nothing, and an overlap frees nothing until its end. Some rank passes --memory.",
        "Run backwards and weight gradients sooner, or raise the limit. `schedproof plan pipeline "
        "--memory` looks for an order that fits.",
    ),
    "unused-unshard": Code(
        "A pipeline gathers parameters that nothing uses",
        "torch ends an UNSHARD only at the stage's next compute action. Under FSDP it raises if a "
        "RESHARD, or the end of the step, comes first.",
        "Remove that UNSHARD, with the RESHARD that follows it.",
    ),
    "missing-reshard": Code(
        "A pipeline's step ends with parameters gathered",
        "torch remembers which stages are unsharded. Under FSDP the first step runs, and the "
        "second raises at the stage's UNSHARD.",
        "Add a RESHARD after the stage's last compute action.",
    ),
    "unfit-stages": Code(
        "A live schedule cannot run on the stages that it was given",
        "The actions are in order, but this rank's stage objects do not fit them. torch raises, "
        "hangs, or trains on wrong gradients.",
        "Build the stages, or the schedule, as the finding says.",
    ),
    "unreduced-gradients": Code(
        "A stage of a pipeline never finishes its gradients",
        "torch reduces a stage's gradients under FSDP, and divides them by the number of "
        "microbatches, only in REDUCE_GRAD. A stage without one trains on other gradients, with "
        "no error.",
        "Add REDUCE_GRAD after the last backward of each stage that the finding names.",
    ),
    "wrong-result": Code(
        "The steps compute something else",
        "An algorithm's output chunk does not hold what its collective defines, or a parallel "
        "strategy's output or gradient is not the stock model's.",
        "Check the step that the finding names.",
    ),
    "uneven-shard": Code(
        "A bundle's sizes do not fit its degrees",
        "The proof holds for sizes that the degree divides, and for regions that agree with it.",
        "Generate the bundle again, with a degree that divides the size named.",
    ),
    "edited-bundle": Code(
        "A bundle is not what its metadata generates",
        "A file was changed, removed or added, so the proof does not speak of it.",
        "Generate the bundle again, and put changes in an overrides file.",
    ),
    "memory-growth": Code(
        "Peak memory is past its budget",
        "The reordered graph keeps more bytes live at once than max_memory_growth allows.",
        "Start fewer transfers early, or raise the budget.",
    ),
    "changed-value": Code(
        "A rewritten graph computes something else",
        "An output, a write to an input, or the state of the random generator differs from the "
        "baseline's. The finding says where the elements came from, before and after.",
        "Look at the offsets and the order of a bucket's parts, at its reduction and its dtype, "
        "and for a copy, a write or a draw that the pass has lost.",
    ),
    "wrong-rank": Code(
        "A rank runs code that was compiled for another",
        "An all-gather of Inductor's works in place, and sends a part of its output that is not "
        "this rank's. Bucketing writes the rank into the code, and the cache's key may lack it.",
        "Give each rank its own TORCHINDUCTOR_CACHE_DIR, or compile with inductor_options().",
    ),
    "shared-core": Code(
        "Two tasks of a matmul group run on one core",
        "The core decides a task's share of the product, so another share is never computed.",
        "Give the group's tasks queue positions that differ modulo the number of cube cores.",
    ),
    "misplaced-task": Code(
        "A task is on the wrong kind of core",
        "A cube task stands in the vector queue, or the other way round.",
        "Keep each stage in its own queue.",
    ),
    "shared-peer": Code(
        "Two cores send to one peer over UDMA",
        "A rank has one queue pair for each peer, and only one core may post to it.",
        "Put all of a rank's transfers with that peer on one odd vector core.",
    ),
    "misplaced-peer": Code(
        "A peer's UDMA transfers are not on an odd vector core",
        "Upstream keeps the even vector cores for the activations.",
        "Put all of a rank's transfers with that peer on one odd vector core.",
    ),
    "event-overflow": Code(
        "An event lies past the table",
        "A wait, or one of the 8 words of a trigger's add, is outside the event table, so the "
        "device traps.",
        "Use taller tiles, or a larger table.",
    ),
    "mismatched-ranks": Code(
        "Ranks were planned for different sizes",
        "Their signals will miss each other's thresholds.",
        "Plan all ranks again with one set of sizes.",
    ),
    "empty-extent": Code(
        "An extent or a divisor can be 0",
        "A loop may be empty, or an index may divide by zero.",
        "Add a launch check.",
    ),
    "out-of-range": Code(
        "An access leaves its buffer",
        "Its address or element is out of bounds at some size.",
        "Guard the split that does not divide.",
    ),
    "not-the-fusion": Code(
        "A kernel is not its fusion's",
        "A store has another operator, operand, type or domain than its tensor's definition.",
        "Report it as a bug of the lowering.",
    ),
    "wrong-address": Code(
        "An address is not its element's",
        "It disagrees with the strides, or two output elements share it.",
        "Compare the address with the strides.",
    ),
    "stray-point": Code(
        "A store runs outside its domain",
        "It computes padding, or uses another point's element.",
        "Restore the guard.",
    ),
    "repeated-point": Code(
        "A point is computed twice",
        "A sum counts a term twice, or threads repeat a write.",
        "Guard the inner part of the split.",
    ),
    "missed-point": Code(
        "A point is never computed",
        "An element, or a term of a sum, is missing.",
        "Weaken the guard, or lengthen the loop.",
    ),
    "wrong-element": Code(
        "A read finds something else",
        "The value is unwritten, overwritten, in another thread, or a partial reduction.",
        "Inline less, or use memory that the reader sees.",
    ),
    "broken-vector": Code(
        "A vector is not whole",
        "It is not contiguous, not aligned, or only partly guarded.",
        "Check divisibility and alignment at launch.",
    ),
    "weak-hoist": Code(
        "An unswitched test is too weak",
        "The fast branch runs where a guard that it dropped is false.",
        "Test each index's largest value.",
    ),
    "ring-deadlock": Code(
        "A ring's threads wait for ever",
        "A run stops with threads asleep on a full, an empty or a block barrier.",
        "Compare the first arrivals with the released slot, and keep block barriers out of a role.",
    ),
    "ring-wrong-data": Code(
        "A ring gives stale or overwritten data",
        "A run reads an unwritten slot, or differs from the kernel without rings.",
        "Check the slots, the parities, and when a slot is released.",
    ),
    "ring-out-of-range": Code(
        "A ring reaches outside a buffer",
        "A prefetch, a prologue or a barrier's index goes past the end.",
        "Guard the prefetch, and keep the check on the loop's length.",
    ),
    "register-budget": Code(
        "The register hand-over cannot be satisfied",
        "The counts do not bracket the starting count, or pass the block's total.",
        "Keep loader <= start <= compute, and the total within the budget.",
    ),
    "division-by-zero": Code(
        "An index function divides by zero",
        "It does so for parameters that `given` allows.",
        "Exclude those parameters in `given`, or guard the divisor.",
    ),
    "counterexample": Code(
        "A theorem is false",
        "The finding gives sizes at which one of its obligations fails.",
        "Run the index function at those sizes.",
    ),
    "changed-order": Code(
        "Inductor's code departs from the proved order (a warning)",
        "Under inductor_options, a launch, wait or matrix product is not where the overlap pass "
        "put it. The code is proved as it stands, but may overlap less than the report says.",
        "Turn off any other option or hook that reorders Inductor's scheduler nodes. If there is "
        "none, this torch may schedule in a way that schedproof does not know.",
    ),
    "hangs-on-nccl": Code(
        "Safe on gloo, but not under NCCL's rules (a warning)",
        "The graphs' tensors are on the CPU, so gloo's rules were checked. NCCL may run a rank's "
        "launches one at a time over all its groups, may keep batched and plain sends apart, and "
        "ignores tags. On GPUs these ranks may therefore hang, or swap messages.",
        "Launch in one order on every rank, and put sends and receives that cross in one batch on "
        "both sides. If the graphs run only on gloo, pass --transport gloo.",
    ),
    "swapped-messages": Code(
        "Look-alike messages seem to meet in the wrong order (a warning)",
        "Messages meet by position, so two of one size and type can swap with no error. In a "
        "recorded run, the names on the ranks' stacks come in different orders, or what one rank "
        "computes in its forward pass is used by the other's backward pass, and the reverse.",
        "Give all ranks one order, as by sorting a dict's keys, or use a group for each kind of "
        "message. A sound program can look like this too.",
    ),
    "similar-names": Code(
        "Two names are nearly the same (a warning)",
        "Two buffers, or two events, have names that differ only in case, spaces or Unicode form. "
        "They count as different, so if one was meant, a race on it goes unseen.",
        "Spell them alike, or give them names that plainly differ.",
    ),
    "unscaled-gradients": Code(
        "No stage reduces its gradients (a warning)",
        "The file has sends and receives, so torch runs it as it is written, but no stage has "
        "REDUCE_GRAD. That action is where torch reduces gradients under FSDP, and divides them by "
        "the number of microbatches.",
        "Add REDUCE_GRAD after each stage's last backward. Without FSDP it is not needed for one "
        "microbatch, or with scale_grads=False.",
    ),
    "ranks-differ": Code(
        "The ranks of an allreduce add in different orders (a warning)",
        "Floating-point addition does not associate, so the ranks may end with different bits, "
        "and the replicas of a model may drift apart.",
        "Add up each chunk on one rank and send that sum to the others, or add in one order on "
        "every rank.",
    ),
    "runtime-rejects": Code(
        "The runtime would not load the schedule (a warning)",
        "The schedule is safe, but its runtime refuses it as it is written, before anything runs.",
        "Rewrite the place that the warning names, as it says.",
    ),
    "unknown": Code(
        "A claim is neither proved nor refuted",
        "Time ran out, the baseline defines no order, or something is not modelled.",
        "In the text report, read the reason and the line after it that starts with next.",
    ),
    "error": Code(
        "A schedule could not be checked",
        "The file is damaged, is no valid schedule, or is past a limit.",
        "Mend the place that the message names.",
    ),
}
