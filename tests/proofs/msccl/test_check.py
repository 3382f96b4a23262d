import copy
import random
from collections import Counter

import pytest

from schedproof.proofs.msccl.check import algorithm_plan, check_algorithm
from schedproof.proofs.settings import Settings
from tests.support import msccl
from tests.support.msccl import algo, all_pairs, check, exchange, read, ring, simulate, step, tb
from tests.support.shared import ROOT, public_file

SOUND = [
    ring("allreduce", 3),
    ring("allgather", 3, 2),
    ring("reducescatter", 3, 2),
    all_pairs("alltoall", 3),
    all_pairs("allreduce", 3),
]
PUBLIC = {"alltoall-8n-0-9kb": 120, "a2a2ll": 240, "ag_hier_4_LL": 96, "ar_tree_12_LL": 192}
PUBLIC |= {"ar_hier_12_Simple": 336, "r48ll": 960, "ap2ll": 2672}


def codes(report):
    return {finding.code for finding in report.findings}


@pytest.mark.parametrize("algorithm", SOUND, ids=lambda algorithm: algorithm["coll"])
def test_both_engines_prove_a_sound_algorithm(tmp_path, algorithm):
    report = check(tmp_path, algorithm, engine="auto")
    assert report.verdict == "proved", report
    assert report.claim("race-free").engines == ["graph", "z3"]
    assert "Simple protocol: a connection has 2 slots" in str(report)


@pytest.mark.parametrize(("name", "tasks"), PUBLIC.items())
def test_public_algorithms_are_proved(tmp_path, name, tasks):
    content = public_file(f"msccl/{name}.xml").read_bytes()
    report = check(tmp_path, content)
    assert (report.verdict, report.notes, report.warnings) == ("proved", [], [])
    assert "each step fits one" in str(report)
    assert len(algorithm_plan(read(tmp_path, content))) == tasks


def test_the_example_is_proved(tmp_path):
    assert check(tmp_path, (ROOT / "examples/schedules/ring_allreduce.xml").read_bytes())


def mutated(algorithm, rng):
    algorithm = copy.deepcopy(algorithm)
    blocks = rng.choice(algorithm["gpus"])
    block = rng.choice(blocks)
    steps = block["steps"]
    at = rng.randrange(len(steps))
    chosen, side = steps[at], rng.choice(["src", "dst"])
    match rng.randrange(8):
        case 0:
            steps.insert(rng.randrange(len(steps)), steps.pop(at))
        case 1:
            steps[at : at + 1] = [dict(chosen) for _ in range(rng.choice([0, 2]))]
        case 2:
            chosen["type"] = rng.choice(
                sorted(msccl.READS | msccl.WRITES) if block["send"] >= 0 else ["cpy", "re"]
            )
        case 3:
            chosen[f"{side}off"] = rng.randrange(algorithm["ngpus"]) * chosen["cnt"]
        case 4:
            chosen[f"{side}buf"] = rng.choice("ios")
        case 5:
            chosen["depid"], chosen["deps"] = rng.randrange(-1, len(blocks)), rng.randrange(3)
        case 6:
            chosen["hasdep"], chosen["depid"] = rng.choice([(0, chosen["depid"]), (1, -1)])
        case 7:
            chosen["cnt"] = 1
    return algorithm


@pytest.mark.usefixtures("no_copies")
def test_mutants_get_the_verdict_of_a_plain_simulation(tmp_path):
    rng, seen = random.Random(0), Counter()
    for number in range(600):
        algorithm = mutated(SOUND[number % len(SOUND)], rng)
        if algorithm["inplace"] and algorithm["outofplace"]:
            algorithm[rng.choice(["inplace", "outofplace"])] = 0
        report = check(tmp_path, algorithm)
        if "the caller's" in str(report):  # the simulation's buffers have no end
            continue
        faults = simulate(algorithm, algorithm["inplace"], number)
        assert codes(report) == faults, f"{msccl.xml(algorithm)}\n{report}"
        assert report.verdict == ("refuted" if faults else "proved")
        seen.update(faults or ["proved"])
    assert len(seen) == 5
    assert min(seen.values()) >= 10, seen


@pytest.mark.parametrize(("proto", "slots"), [("Simple", 2), ("LL", 8), ("LL128", 8)])
def test_a_sender_runs_ahead_by_the_protocols_slots(tmp_path, proto, slots):
    assert check(tmp_path, exchange(slots, proto=proto))
    report = check(tmp_path, exchange(slots + 1, proto=proto))
    (finding,) = report.findings
    assert finding.tasks == [f"gpu0.tb0.step{slots}", f"gpu1.tb0.step{slots}"]
    assert finding.where[finding.tasks[0]] == f"{tmp_path / 'algorithm.xml'}:{4 + slots}"
    assert "waits for a free slot on gpu0->gpu1.chan0" in finding.witness[0]
    assert f"go away with more slots: {slots + 1} for each" in report.notes[0]
    assert report.claim("collective").verdict == "unknown"


def test_a_deadlock_that_slots_cannot_cure_has_no_such_note(tmp_path):
    algorithm = exchange(4)
    for (block,) in algorithm["gpus"]:
        block["steps"].reverse()
    report = check(tmp_path, algorithm)
    assert (codes(report), report.notes) == ({"deadlock"}, [])


@pytest.mark.parametrize(("mebibytes", "sound"), [(4, True), (6, True), (7, False), (0, False)])
def test_a_step_that_overflows_its_slot_is_cut(tmp_path, mebibytes, sound):
    report = check(tmp_path, exchange(1, cnt=3, maxBytes=mebibytes * 2**20))
    assert codes(report) == (set() if sound else {"deadlock"})
    assert ("messages cut to 1 chunk: " in str(report)) != sound


def test_cutting_can_expose_a_race(tmp_path):
    there = [tb(step("s", "s0", cnt=2), send=1), tb(step("r", "s1", cnt=2), recv=1)]
    back = [tb(step("rcs", "s0", cnt=2), send=0, recv=0)]
    assert not codes(check(tmp_path, algo("custom", 3, [there, back])))
    assert codes(check(tmp_path, algo("custom", 3, [there, back], maxBytes=0))) == {"race"}


def test_a_claim_must_hold_both_in_place_and_out_of_place(tmp_path):
    report = check(tmp_path, all_pairs("allreduce", 3) | {"outofplace": 1})
    assert codes(report) == {"wrong-result"}
    assert report.findings[0].message.startswith("the out-of-place call: output chunk 0 of gpu0")
    assert "writes to the input" in report.notes[0]
    shift = [[tb(step("s", "i0"), send=1), tb(step("r", "o0"), recv=1)]]
    shift.append([tb(step("s", "i0"), step("r", "o0"), send=0, recv=0)])
    (finding,) = check(tmp_path, algo("custom", 1, shift, inplace=1)).findings
    assert (finding.code, finding.message[:18]) == ("race", "the in-place call:")


def test_a_wrong_result_names_the_chunk_and_its_last_writer(tmp_path):
    algorithm = ring("reducescatter", 3, outofplace=0)
    algorithm["gpus"][1][0]["steps"][2]["type"] = "r"
    (finding,) = check(tmp_path, algorithm).findings
    assert finding.message == "output chunk 0 of gpu1 lacks gpu1.i[1]"
    assert (finding.code, finding.tasks) == ("wrong-result", ["gpu1.tb0.step2"])


def test_a_step_may_not_leave_the_callers_buffer(tmp_path):
    algorithm = ring("allgather", 2, inplace=0)
    algorithm["gpus"][0][0]["steps"].append(step("cpy", "i1", "s0"))
    (finding,) = check(tmp_path, algorithm).findings
    assert (
        "touches i[1:2], but in this allgather the caller's i has only 1 chunk" in finding.message
    )


def test_a_reducescatter_may_not_write_past_its_share(tmp_path):
    algorithm = ring("reducescatter", 2, inplace=0)
    algorithm["gpus"][0][0]["steps"].append(step("cpy", "i0", "o1"))
    (finding,) = check(tmp_path, algorithm).findings
    assert finding.message.endswith("the caller's o has only 1 chunk")


def test_following_a_races_hint_removes_it(tmp_path):
    blocks = [tb(step("cpy", "i0", "s0")), tb(step("cpy", "s0", "o0"))]
    (finding,) = check(tmp_path, algo("allreduce", 1, [blocks])).findings
    assert "set depid=0 deps=0 on gpu0.tb1.step0, then set hasdep=1 on gpu0.tb0" in finding.hint
    blocks[1]["steps"][0] |= {"depid": 0, "deps": 0}
    (finding,) = check(tmp_path, algo("allreduce", 1, [blocks])).findings
    assert (finding.code, 'hasdep="1"' in finding.hint) == ("deadlock", True)
    blocks[0]["steps"][0]["hasdep"] = 1
    assert check(tmp_path, algo("allreduce", 1, [blocks]))


@pytest.mark.parametrize(("deps", "faults"), [(0, set()), (1, set()), (2, {"deadlock"})])
def test_deps_counts_positions_and_takes_the_next_step_that_publishes(tmp_path, deps, faults):
    steps = [step("nop"), step("cpy", "i0", "s1"), step("cpy", "s1", "s0", cnt=1, hasdep=1)]
    steps.append(step("nop", dep=(0, 0), hasdep=1))
    blocks = [tb(*steps), tb(step("cpy", "s0", "o0", dep=(0, deps)))]
    report = check(tmp_path, algo("custom", 2, [blocks]))
    assert codes(report) == faults
    assert 'has s="1", but the runtime numbers steps by position' in report.notes[-1]


def test_a_send_needs_a_block_at_the_other_end(tmp_path):
    (finding,) = check(tmp_path, algo("custom", 1, [[tb(step("s"), send=1)], []])).findings
    assert finding.code == "mismatched-message"
    assert "gpu1 (no tb has recv=0 chan=0)" in finding.message


@pytest.mark.parametrize(
    ("coll", "sent", "received"), [("broadcast", "i0", "r"), ("reduce", "i0", "rrc")]
)
def test_a_rooted_collective_is_proved_for_the_root_that_it_serves(tmp_path, coll, sent, received):
    gpus = [[tb(step(received, cnt=2), recv=1)], [tb(step("s", sent, cnt=2), send=0)]]
    algorithm = algo(coll, 2, gpus, inplace=1, outofplace=0)
    report = check(tmp_path, algorithm)
    assert report.verdict == "proved"
    assert f"has root {int(coll == 'broadcast')}" in report.assumptions[-1]
    assert "2 slots of 512 KiB" in report.assumptions[0]
    assert report.assumptions[1].startswith("no connection crosses a network")
    gpus[0][0]["steps"][0]["type"] = {"r": "rrc", "rrc": "r"}[received]
    assert codes(check(tmp_path, algorithm)) == {"wrong-result"}


@pytest.mark.parametrize(
    ("algorithm", "reason"),
    [
        *(
            (SOUND[0] | {"coll": coll}, "only for")
            for coll in ("custom", "gather", "alltoallv", "")
        ),
        (SOUND[3] | {"nchunksperloop": 4}, "does not divide"),
        (algo("allreduce", 3, [[tb(step("cpy", "s0", "s1", cnt=2))]]), "overlap in part"),
        (algo("allreduce", 5, [[tb(step("cpy", "s3", "s2", cnt=2))]]), "overlap in part"),
    ],
)
def test_a_result_that_cannot_be_known_is_unknown(tmp_path, algorithm, reason):
    report = check(tmp_path, algorithm)
    assert (report.verdict, report.claim("race-free").verdict) == ("unknown", "proved")
    assert reason in report.claim("collective").reason


def test_a_doubt_takes_back_only_the_proofs_about_runs(tmp_path):
    report = check(tmp_path, exchange(3, nchannels=0))
    verdicts = [report.claim(name).verdict for name in ("permutation", "deadlock-free", "messages")]
    assert verdicts == ["proved", "refuted", "proved"]


def test_huge_counts_cost_nothing(tmp_path):
    huge = ring("allreduce", 2, 10**15)
    assert check(tmp_path, huge)
    report = check(tmp_path, huge | {"maxBytes": 0})
    assert report.claim("deadlock-free").verdict == "unknown"
    assert "may not fit one slot" in report.claim("collective").reason


def test_cuts_that_would_add_millions_of_tasks_are_not_made(tmp_path):
    gpus = [[tb(*[step("s", cnt=128)] * 2000, send=1)], [tb(*[step("r", cnt=128)] * 2000, recv=0)]]
    report = check(tmp_path, algo("custom", 128, gpus, maxBytes=0))
    assert "more than 2,000,000 tasks" in report.claim("deadlock-free").reason


@pytest.mark.parametrize(("channels", "verdict"), [(1, "unknown"), (2, "proved"), (None, "proved")])
def test_a_channel_that_the_runtime_never_connects_is_not_proved(tmp_path, channels, verdict):
    algorithm = exchange(1, nchannels=channels)
    for (block,) in algorithm["gpus"]:
        block["chan"] = 1
    report = check(tmp_path, {key: value for key, value in algorithm.items() if value is not None})
    assert report.verdict == verdict
    assert ("gpu0.tb0 uses chan=1" in report.claim("deadlock-free").reason) == (channels == 1)


def test_copies_that_double_the_parts_of_a_buffer_are_given_up(tmp_path):
    steps = [step("cpy", "i0", f"i{2**n}", cnt=2**n) for n in range(50)]
    report = check(tmp_path, algo("allreduce", 2**50, [[tb(*steps)]]))
    assert "too many different parts" in report.claim("collective").reason


def test_steps_are_compared_with_a_baseline_by_position(tmp_path):
    changed = copy.deepcopy(SOUND[0])
    changed["gpus"][0][0]["steps"][-1]["dstbuf"] = "s"
    assert check(tmp_path, SOUND[0], against=SOUND[0])
    cut = exchange(1, cnt=2, maxBytes=0)
    assert check(tmp_path, cut, against=cut)
    assert codes(check(tmp_path, changed, against=SOUND[0])) == {"changed-task"}


@pytest.mark.parametrize("verdicts_only", [False, True])
def test_a_cause_and_an_edit_are_sought_unless_only_verdicts_are_wanted(tmp_path, verdicts_only):
    def copying(**dep):
        blocks = [tb(step("cpy", "i0", "s0", hasdep=1)), tb(step("cpy", "s0", "o0", **dep))]
        return read(tmp_path, algo("allgather", 1, [blocks]))

    settings = Settings(engine="graph", verdicts_only=verdicts_only)
    race = check_algorithm(copying(), copying(dep=(0, 0)), settings).findings[0]
    assert (race.code, not race.blame, not race.edits) == ("race", verdicts_only, verdicts_only)
