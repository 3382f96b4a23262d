from collections import Counter

import numpy as np
import pytest

from examples import old_ratr
from schedproof import InputError, verify
from schedproof.core.megakernel import MhcLayer, plan_mhc, plan_moe, validate_runtime_config
from schedproof.proofs.megakernel.check import check_configs
from schedproof.proofs.settings import Settings
from schedproof.specs.megakernel.config import NONE, WORDS, words
from schedproof.specs.megakernel.image import encode_image
from schedproof.specs.megakernel.image_folder import image_name
from schedproof.specs.megakernel.lowering import lower
from tests.support.megakernel import (
    TINY,
    copies,
    tiny,
    unchecked_interleave,
    unchecked_ratr,
    unordered,
)
from tests.support.shared import megakernel_figures

OF_THE_KIND = {"core-placement", "event-table", "rank-sizes"}
CLAIMS = {"permutation", "deadlock-free", "race-free", "dependencies", "messages", *OF_THE_KIND}


def claims(report, verdict):
    return {claim.claim for claim in report.claims if claim.verdict == verdict}


def found(report, code):
    return [finding for finding in report.findings if finding.code == code]


def faults(report, code):
    return sum(finding.count for finding in found(report, code))


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("mode", ["push", "pull"])
def test_a_layer_is_proved_before_and_after_the_reorders(mode, backward):
    layer = tiny(seq_size=256, cube_cores=3, mode=mode, backward=backward)
    before = plan_moe(layer, reorder=False)
    assert claims(verify(before), "proved") == CLAIMS
    report = verify(plan_moe(layer), against=before)
    assert claims(report, "proved") == CLAIMS


def test_a_report_says_what_it_covered_and_what_it_assumes():
    configs, steps = unordered(backward=True), []
    configs[1].tasks["trigger_event"][28] = 30
    report = check_configs(configs, None, Settings(progress=steps.append))
    assert (report.source, steps[0]) == ("MoE backward, 2 ranks", "lowering the runtime configs")
    assert [(claim.engines, claim.covered) for claim in report.claims[5:]] == [
        (["graph"], "16 matmul groups on 2 cube cores"),
        (["graph"], "8-word adds up to event 30, in a table of 1024"),
        (["graph"], "MoE backward, 2 ranks"),
    ]
    reused = verify(configs, reuse_buffers=True, engine="graph")
    for assumed, memory in ((report, "no two buffers share"), (reused, "is the buffer named")):
        words = ("keeps running", "128 tokens", "routing", "BF16", memory, "zeroed its counters")
        assert all(word in line for word, line in zip(words, assumed.assumptions, strict=True))


def test_the_notes_on_the_plan_are_kept():
    configs = unordered(backward=True)
    for config in configs:
        config.thresholds[1:12] = 0
    assert any("not shown" in note for note in verify(configs, engine="graph").notes)


def test_a_layer_with_one_dispatch_task_is_planned_in_full():
    configs = plan_moe(tiny(ep=1, experts=1, top_k=1))
    assert configs[0].cube_task_indices.tolist() == [1, 2, 4, 5]
    assert verify(configs[0]).verdict == "proved"


def test_z3_decides_all_five_claims_on_four_ranks():
    layer = tiny(ep=4, seq_size=1024, experts=8, mode="pull", cube_cores=24, combine_tile=512)
    report = verify(plan_moe(layer), against=plan_moe(layer, reorder=False), engine="z3")
    assert claims(report, "proved") == CLAIMS
    assert {c.claim for c in report.claims if c.engines == ["z3"]} == CLAIMS - OF_THE_KIND


def test_ratr_on_a_segment_that_the_experts_do_not_divide_loses_a_task():
    before = unordered(seq_size=256)
    after = copies(before)
    unchecked_ratr(after[0].vector_task_indices, 0, 6, ep=2, experts=4, rank=0)
    assert after[0].vector_task_indices[:6].tolist() == [0, 3, 1, 4, 4, 5]
    report, ids = verify(after, against=before), lower(before).plan.ids
    assert [f.tasks for f in found(report, "lost-task")] == [[ids[2]]]
    assert [f.tasks for f in found(report, "repeated-task")] == [[ids[4]]]
    assert "rests on permutation" in report.claim("core-placement").reason


@pytest.mark.parametrize(("experts", "distinct", "length"), [(4, 152, 160), (8, 304, 320)])
def test_the_interleave_for_24_cores_loses_tasks_on_20(experts, distinct, length):
    before = unordered(backward=True, cube_cores=20, experts=experts)
    after = copies(before)
    for config in after:
        unchecked_interleave(config.cube_task_indices, experts // 2 * 20, experts // 2, 24)
        validate_runtime_config(config)
        queue = config.cube_task_indices
        assert (len(set(queue)), len(queue)) == (distinct, length)
    report = verify(after, against=before)
    assert claims(report, "refuted") == {"permutation"}
    assert faults(report, "lost-task") == 2 * (length - distinct)


@pytest.mark.parametrize(
    ("dispatch", "combine", "tail", "lost"),
    [
        (128, 256, [40, 48, 41, 0, 42, 0, 43, 0, 44], 3 + 4),
        (128, 512, [40, 0, 41, 0, 42], 2 + 3),
        (256, 128, [47, 48], 0),
    ],
)
def test_the_old_ratr_is_refuted_where_it_loses_tasks(dispatch, combine, tail, lost):
    layer = tiny(seq_size=512, dispatch_tile=dispatch, combine_tile=combine)
    before = plan_moe(layer, reorder=False)
    after = copies(before)
    for rank, config in enumerate(after):
        old_ratr.old_ratr(config, layer, rank)
        validate_runtime_config(config)
    assert after[0].vector_task_indices[-len(tail) :].tolist() == tail
    report = verify(after, against=before)
    assert report.verdict == ("refuted" if lost else "proved")
    assert faults(report, "lost-task") == lost


def test_the_example_shows_terminate_lost(capsys):
    report = old_ratr.main()
    assert any("rank0/terminate" in f.tasks for f in found(report, "lost-task"))
    assert "40 0 41 0 42" in capsys.readouterr().out


def test_swiglu_before_dispatch_on_one_rank_hangs_both():
    configs = unordered()
    configs[0].vector_task_indices[:8] = np.roll(configs[0].vector_task_indices[:8], 4)
    validate_runtime_config(configs[0])
    report = verify(configs, against=unordered())
    assert claims(report, "refuted") == {"deadlock-free"}
    assert faults(report, "deadlock") == 38


def test_the_figures_above_are_those_of_the_reference():
    cases = megakernel_figures("negative_cases")["cases"]
    assert cases["ratr_ep2_E4_n6_rank0"] == {"queue": [0, 3, 1, 4, 4, 5], "lost": [2], "dup": [4]}
    for experts, counts in ((4, (152, 160)), (8, (304, 320))):
        case = cases[f"gmm_24_on_20core_ep2_E{experts}_S128"]
        assert (case["distinct"], case["length"]) == counts
    assert [c["permutation"] for n, c in cases.items() if "old_ratr" in n] == [False, True, False]
    assert cases["swiglu_before_dispatch_rank0_tiny"]["stuck"] == 38
    assert [c for name, c in cases.items() if name.endswith("alias0")] == [{}] * 8
    races = {"w2_grad/gate_grad": 24}
    assert [c for n, c in cases.items() if n.endswith("alias1")] == [{}, races, {}, races, races]


@pytest.mark.parametrize("event", [1, 5, 7, 9, 11])
def test_a_threshold_that_is_one_short_is_a_race(event):
    configs = unordered()
    configs[0].thresholds[event] -= 1
    assert "race-free" in claims(verify(configs), "refuted")


def test_a_threshold_that_is_one_over_is_a_deadlock():
    configs = unordered()
    configs[1].thresholds[11] += 1
    [finding] = verify(configs).findings
    assert (finding.code, finding.count) == ("deadlock", 1)
    assert "rank1/terminate" in finding.tasks


def test_a_reader_that_always_runs_before_its_writer_breaks_the_serial_order():
    [config] = unordered(ep=1, experts=1, top_k=1, cube_cores=1)
    config.tasks["dependent_event"][:2] = 2, NONE  # dispatch waits for up_proj
    config.tasks["dependent_event"][2] = 1
    report = verify([config])
    assert claims(report, "refuted") == {"dependencies"}


def test_two_tasks_of_one_group_on_one_core_are_refuted():
    configs = unordered()
    configs[1].cube_task_indices[[1, 2]] = configs[1].cube_task_indices[[2, 1]]
    report = verify(configs, against=unordered())
    assert claims(report, "proved") == CLAIMS - {"core-placement"}
    [finding] = found(report, "shared-core")
    assert finding.tasks == ["rank1/up_proj/expert2/part0", "rank1/up_proj/expert2/part1"]
    assert (finding.count, "rank1/cube0" in finding.message) == (2, True)
    assert "differ modulo 2" in finding.hint


def test_a_shared_core_is_found_wherever_its_tasks_lie_in_the_group():
    configs = unordered(cube_cores=4)
    configs[0].cube_task_indices[[2, 4]] = configs[0].cube_task_indices[[4, 2]]
    [finding] = verify(configs, engine="graph").findings
    assert finding.tasks == ["rank0/up_proj/expert0/part0", "rank0/up_proj/expert0/part2"]


def test_a_group_may_take_the_cores_in_any_order():
    configs = unordered()
    configs[1].cube_task_indices[[0, 1]] = configs[1].cube_task_indices[[1, 0]]
    assert verify(configs, against=unordered()).verdict == "proved"


def test_a_task_on_the_wrong_kind_of_core_is_refuted():
    config, other = unordered()
    config.cube_task_indices = np.append(config.cube_task_indices, [18, 19])
    config.vector_task_indices = np.setdiff1d(config.vector_task_indices, [18, 19])
    [finding] = verify([config, other]).findings
    assert (finding.code, finding.tasks) == ("misplaced-task", ["rank0/combine/expert0/to1/tile0"])
    assert (finding.count, finding.hint) == (2, "keep the combine tasks in the vector queue")
    assert finding.message.endswith("needs a vector core, but runs on rank0/cube0")


@pytest.mark.parametrize("stray", [-1, 21, 1000])
def test_an_entry_that_is_no_task_is_refuted(stray):
    configs = unordered()
    configs[1].cube_task_indices = np.append(configs[1].cube_task_indices, stray)
    [finding] = verify(configs).findings
    assert (finding.code, finding.tasks) == ("extra-task", [f"rank1/task{stray}"])


def test_no_changed_word_of_a_descriptor_is_taken_as_understood():
    harmless = ("trigger_event", "dependent_event", "dependency_poll", "profile")
    configs, outcomes = unordered(), Counter()
    for task in (0, 3, 5, 8, 15, 16, 20):
        for word in (k for k, name in enumerate(WORDS) if not name.startswith(harmless)):
            words(configs[0].tasks)[task, word] ^= 1
            try:
                outcomes["doubted" if lower(configs).reading.doubts else "trusted"] += 1
            except InputError:
                outcomes["refused"] += 1
            words(configs[0].tasks)[task, word] ^= 1
    assert set(outcomes) == {"doubted", "refused"}


def test_an_unknown_descriptor_leaves_its_claims_unknown():
    configs = unordered()
    configs[1].tasks["outputs"]["slot"][9, 0] = 7
    report = verify(configs)
    assert claims(report, "unknown") == {"race-free", "dependencies"}
    reason = "rank1/swiglu/expert2/tile1 has outputs[0].slot = 7, not 8"
    assert reason in report.claim("race-free").reason
    [finding] = verify(configs, against=unordered()).findings
    assert (finding.code, finding.tasks) == ("changed-task", ["rank1/swiglu/expert2/tile1"])


def test_an_unknown_peer_leaves_deadlock_unknown():
    configs = unordered()
    configs[1].tasks["task_index"][1] = 3
    configs[1].tasks["tiling_offset"][0] = 1
    report = verify(configs)
    assert claims(report, "proved") == {"permutation", "messages", "event-table", "rank-sizes"}
    assert "has task_index = 3, not 1" in report.claim("deadlock-free").reason


def test_tiles_that_leave_rows_out_are_not_proved():
    configs = unordered()
    for config in configs:
        config.tasks["task_split_value"][16:20] = 64
    assert "cover 128, 64 and 128 rows" in verify(configs).claim("race-free").reason


def test_tiles_that_all_stop_short_of_the_tokens_are_not_proved():
    [config] = unordered(ep=1, top_k=1)
    report = verify(config)
    assert "a rank has at most 128 tokens" in report.assumptions
    assert "assumes: a rank has at most 128 tokens" in report.summary()
    for side in ("inputs", "outputs"):
        rows = config.tasks[side]["dim"][..., 0]
        rows[rows == 128] = 192
    report = verify(config)
    assert claims(report, "unknown") == {"race-free", "dependencies"}
    assert "no top-k gives the 192 rows" in report.claim("race-free").reason


def test_a_put_that_adds_to_its_peers_barrier_is_not_proved():
    first, second = unordered(mode="pull", cube_cores=1)
    second.completion_event, second.thresholds[40] = 40, 2
    # The next task of its lane signals rank 0's final join, so no task misses this signal.
    second.tasks["trigger_event"][12] = first.completion_event
    first.thresholds[11] -= 1
    report = verify([first, second])
    assert report.verdict == "unknown"
    assert "completion_event is 40, but that of rank 0 is 22" in report.claim("race-free").reason


def test_polling_and_profiling_change_nothing():
    configs = plan_moe(TINY)
    configs[0].tasks["dependency_poll_interval_us"] = 5
    configs[0].tasks["profile_desc_id"] = 3
    assert verify(configs, against=unordered()).verdict == "proved"


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("ready_event", 0, "ready_event is 0"),
        ("ready_event", 13, "ready_event has the threshold 0, not 1"),
        ("ready_event", 12, "a task uses event 12"),
        ("ready_event", 1, "ready_event has the threshold 0, not 1"),
        ("ready_event", 1016, "ready_event has the threshold 0, not 1"),
        ("completion_event", 0, "completion_event is 0"),
        ("protocol_version", 0, "protocol_version is 0, not 1"),
        ("task_num", 3, "task_num is 3, not 20"),
        ("atomic_add_values", (2, 0, 0, 0, 0, 0, 0, 0), "atomic_add_values"),
    ],
)
def test_an_unknown_header_leaves_deadlock_unknown(field, value, cause):
    configs = unordered(mode="pull")
    setattr(configs[1], field, value)
    report = verify(configs)
    assert report.verdict == "unknown"
    assert cause in report.claim("deadlock-free").reason
    report = verify(unordered(mode="pull"), against=configs)
    assert claims(report, "unknown") == {"dependencies"}


def test_the_completion_barrier_is_checked_where_the_ready_barrier_is_off():
    [config] = unordered(mode="pull", ep=1)
    config.thresholds[config.completion_event] += 1
    assert "threshold 5, not 4" in verify(config, engine="graph").claim("deadlock-free").reason


def test_a_folder_needs_all_its_ranks(tmp_path):
    (tmp_path / image_name(0)).write_bytes(encode_image(unordered()[0]))
    with pytest.raises(InputError, match="rank 1 is missing"):
        verify(tmp_path)


def test_one_rank_of_several_is_checked_only_as_a_permutation():
    before, after = unordered()[1], plan_moe(TINY)[1]
    after.task_num += 1
    report = verify(after, against=before)
    assert claims(report, "proved") == {"permutation", "messages", "event-table"}
    assert all("one rank of 2" in c.reason for c in report.claims if c.verdict == "unknown")
    assert not report.findings
    after.vector_task_indices[0] = 1
    assert verify(after, against=before).verdict == "refuted"


def compact(**changes):
    return plan_moe(tiny(lowering="compact", **changes))


def across_lowerings(subject, against):
    report = verify(subject, against=against, engine="graph")
    return any("another lowering" in note for note in report.notes), report.verdict


@pytest.mark.parametrize("backward", [False, True])
def test_one_layer_is_proved_against_its_other_lowering(backward):
    dense, other = unordered(backward=backward), compact(backward=backward)
    assert across_lowerings(dense, other) == across_lowerings(other, dense) == (True, "proved")
    assert across_lowerings(dense, copies(dense)) == (False, "proved")
    assert across_lowerings(other, copies(other)) == (False, "proved")


@pytest.mark.parametrize("change", [{"backward": True}, {"hidden": 64}, {"mode": "pull"}])
def test_another_layer_is_not_taken_for_another_lowering(change):
    noted, verdict = across_lowerings(compact(), unordered(**change))
    assert not noted and verdict != "proved"


def test_the_note_on_another_lowering_follows_the_subjects_own():
    own, last = verify(compact(), unordered(), reuse_buffers=True, engine="graph").notes
    assert own.endswith("reuse changes nothing here") and "another lowering" in last


def test_another_kernel_is_not_taken_for_another_lowering():
    noted, verdict = across_lowerings(compact(ep=1), plan_mhc(MhcLayer(tokens=64)))
    assert not noted and verdict != "proved"


def test_an_unreadable_baseline_is_named():
    baseline = unordered()
    baseline[0].queue_layout = 2
    with pytest.raises(InputError, match="the baseline: rank 0: queue_layout"):
        verify(unordered(), against=baseline)


@pytest.mark.parametrize("mode", ["push", "pull"])
@pytest.mark.parametrize("order", ["interleaved", "plain", "act_grad first"])
def test_reused_buffers_need_the_interleave(mode, order):
    layer = tiny(seq_size=256, cube_cores=3, mode=mode, backward=True)
    configs = plan_moe(layer)
    for config in configs:
        queue = config.cube_task_indices
        if order == "plain":
            queue.sort()
        elif order == "act_grad first":
            queue[:12] = queue[:12].reshape(2, 2, 3)[:, ::-1].flatten()
    assert verify(configs, engine="graph").verdict == "proved"
    report = verify(configs, reuse_buffers=True)
    if order == "interleaved":
        assert claims(report, "proved") == CLAIMS
        return
    assert (report.claim("race-free").verdict, faults(report, "race")) == ("refuted", 24)
    stages = {task.split("/")[1] for finding in found(report, "race") for task in finding.tasks}
    assert stages == {"w2_grad", "gate_grad"}
    assert any("GMM interleave" in note for note in report.notes)


@pytest.mark.parametrize("tiles", [(64, 512, 256), (256, 32, 64)])
def test_reuse_is_judged_alike_at_any_tile_heights(tiles):
    heights = dict(zip(("dispatch_tile", "swiglu_tile", "combine_tile"), tiles, strict=True))
    layer = tiny(seq_size=256, backward=True, **heights)
    for reorder, verdict in ((True, "proved"), (False, "refuted")):
        configs = plan_moe(layer, reorder=reorder)
        assert verify(configs, engine="graph", reuse_buffers=True).verdict == verdict


def test_no_note_blames_reuse_without_cause():
    assert verify(plan_moe(TINY), engine="graph").notes == []
    configs, odd = plan_moe(tiny(backward=True)), plan_moe(tiny(backward=True))
    assert verify(configs, engine="graph", reuse_buffers=True).notes == []
    odd[1].task_num += 1
    report = verify(configs, odd, engine="graph", reuse_buffers=True)
    assert (claims(report, "unknown"), report.notes) == ({"dependencies"}, [])
    assert verify(odd, engine="graph", reuse_buffers=True).notes == []
    assert verify(odd, unordered(backward=True), engine="graph", reuse_buffers=True).notes == []


def test_reuse_says_where_it_has_no_effect_or_no_baseline():
    report = verify(plan_moe(TINY), reuse_buffers=True)
    assert (report.verdict, "changes nothing" in report.notes[0]) == ("proved", True)
    assert "no two buffers share memory" in report.assumptions
    report = verify(plan_moe(tiny(backward=True)), unordered(backward=True), reuse_buffers=True)
    assert (claims(report, "unknown"), "leave it out" in report.notes[0]) == (
        {"dependencies"},
        True,
    )
    with pytest.raises(InputError, match="True or False"):
        verify(plan_moe(TINY), reuse_buffers="no")


@pytest.mark.parametrize(
    ("field", "event", "fits"),
    [
        ("trigger_event", 1016, True),
        ("trigger_event", 1017, False),
        ("trigger_event", NONE, False),
        ("dependent_event", 1023, True),
        ("dependent_event", 1024, False),
    ],
)
def test_an_event_past_the_table_is_refuted(field, event, fits):
    configs = unordered()
    configs[1].tasks[field][20] = event
    report = verify(configs, engine="graph")
    assert report.claim("event-table").verdict == ("proved" if fits else "refuted")
    if not fits:
        assert [(f.code, f.tasks) for f in report.findings] == [
            ("event-overflow", ["rank1/terminate"])
        ]
        assert "deadlock-free" in claims(report, "unknown")


def test_the_tasks_of_a_rank_that_overflow_are_one_finding():
    configs = unordered()
    configs[1].tasks["trigger_event"][:3] = 1017
    [finding] = verify(configs, engine="graph").findings
    assert (finding.count, "fewer events" in finding.hint) == (3, True)


@pytest.mark.parametrize("event", [-1, 1017, 1024])
def test_a_barrier_past_the_table_is_refuted(event):
    configs = unordered()
    configs[1].ready_event = event
    [finding] = verify(configs).findings
    assert (finding.code, finding.tasks, finding.count) == ("event-overflow", [], 1)
    assert f"ready_event is {event}" in finding.message


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seq_size": 256}, "rank 1 has 8 dispatch"),
        ({"experts": 8}, "rank 1 has 8 dispatch"),
        ({"combine_tile": 64}, "8 combine"),
        ({"cube_cores": 3}, "on 3 cube cores"),
        ({"backward": True}, "act_grad"),
        ({"hidden": 256}, "= 256, but that task of rank 0 has 128"),
        ({"mode": "pull"}, "task_type = 141"),
        (
            {"seq_size": 64, "dispatch_tile": 64, "swiglu_tile": 64, "combine_tile": 64},
            "task_split_value = 64",
        ),
    ],
)
def test_ranks_of_different_sizes_are_refuted(changes, cause):
    report = verify([unordered()[0], unordered(**changes)[1]])
    assert claims(report, "unknown") == CLAIMS - {"rank-sizes"}
    [finding] = report.findings
    assert (report.verdict, finding.code) == ("refuted", "mismatched-ranks")
    assert cause in finding.message
    assert (report.source, report.claim("rank-sizes").engines) == ("runtime configs", ["graph"])
    assert finding.hint.startswith("plan every rank with the same sizes")


def test_ranks_with_different_event_tables_are_refuted():
    configs = unordered()
    configs[1].thresholds = np.pad(configs[1].thresholds, (0, 16))
    assert claims(verify(configs), "refuted") == {"rank-sizes"}


@pytest.mark.parametrize("rank", [0, 1])
def test_a_changed_slot_offset_split_value_or_flag_is_unknown_in_any_task(rank):
    configs = unordered(backward=True)
    for name in ("outputs[0].slot", "inputs[0].offset", "task_split_value", "inputs[1].transpose"):
        for task in range(29):
            words(configs[rank].tasks)[task, WORDS.index(name)] += 1
            reading = lower(configs).reading
            assert [name in doubt.reason for doubt in reading.doubts] == [True]
            words(configs[rank].tasks)[task, WORDS.index(name)] -= 1


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("doubt", ["an odd descriptor", "tiles that leave rows out"])
def test_sizes_that_differ_are_not_refuted_where_a_rank_is_in_doubt(rank, doubt):
    if doubt == "an odd descriptor":
        configs = [unordered()[0], unordered(hidden=256)[1]]
        configs[rank].tasks["extra_0"][9] = 1
    else:
        configs = unordered()
        configs[rank].tasks["task_split_value"][:4] = 64
    report = verify(configs, engine="graph")
    assert claims(report, "unknown") == {"race-free", "dependencies", "rank-sizes"}
    assert report.verdict == "unknown"


@pytest.mark.parametrize(("mode", "verdict"), [("push", "refuted"), ("pull", "unknown")])
@pytest.mark.parametrize("ranks", [(1, 0), (0, 0), (1, 1)])
def test_swapped_or_copied_ranks_are_never_proved(mode, verdict, ranks):
    configs = unordered(mode=mode)
    report = verify([configs[rank] for rank in ranks])
    assert report.verdict == verdict
    reason = report.claim("rank-sizes").reason
    assert f"the experts of rank {ranks[0]}: are the ranks swapped or copied" in reason


def test_events_may_be_numbered_in_another_way():
    configs = unordered()
    for config in configs:
        config.tasks["trigger_event"][:4] = 1, 2, 1, 2
        config.tasks["dependent_event"][4:8] = 1, 1, 2, 2
    assert verify(configs).verdict == "proved"


@pytest.mark.parametrize("events", [(3, 1), (41, 42)])
def test_a_pulling_rank_may_number_its_arrivals_in_another_way(events):
    configs = unordered(mode="pull")
    tasks = configs[0].tasks
    tasks["trigger_event"][:4], tasks["dependent_event"][4:8] = events * 2, np.repeat(events, 2)
    configs[0].thresholds[list(events)] = 2
    assert verify(configs, engine="graph").verdict == "proved"


@pytest.mark.parametrize("mode", ["push", "pull"])
def test_no_wrong_threshold_of_an_awaited_event_is_proved(mode):
    configs = plan_moe(tiny(mode=mode, backward=True))
    for event in set(configs[1].tasks["dependent_event"].tolist()) - {0}:
        for error in (-1, 1):
            wrong = copies(configs)
            wrong[1].thresholds[event] += error
            assert verify(wrong, engine="graph").verdict == "refuted", (event, error)


def test_an_interleave_of_other_stages_than_the_first_two_hangs():
    configs = unordered(backward=True)
    for config in configs:
        config.cube_task_indices[4:12] = np.roll(config.cube_task_indices[4:12], 4)
        unchecked_interleave(config.cube_task_indices, 4, 2, 2)
    assert claims(verify(configs), "refuted") == {"deadlock-free"}
