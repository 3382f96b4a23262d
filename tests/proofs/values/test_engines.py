"""`engine=` means for `same-values` what it does for the other claims."""

import pytest
import torch

from schedproof import verify
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.values import engine as z3_engine
from schedproof.proofs.values import check, evaluation, faults, second_engine
from schedproof.proofs.values.boxes import TooIntricateError
from schedproof.specs.errors import CheckerError
from schedproof.specs.fx.live import read_graph
from schedproof.specs.values.reader import read_values
from schedproof.strategies.rewrites.drawing import IdiomUse, written
from tests.support.fx import aten, gather, graph, reduce, wait
from tests.support.rewrite_search import same_values

SOUND, SPOILED = (written([IdiomUse("all_reduces", form)]) for form in ("bucketed", "order"))
ENGINES = {"auto": ["graph", "z3"], "graph": ["graph"], "z3": ["z3"]}


@pytest.fixture(autouse=True)
def auto_asks_z3(monkeypatch):
    """A mutation run turns that off."""
    monkeypatch.setattr(second_engine, "AUTO_Z3_STEPS", 400)


def answer(drawn, engine):
    claim = same_values(drawn.after, drawn.before, engine)
    return claim.verdict, claim.engines


@pytest.mark.parametrize("engine", ENGINES)
def test_a_claim_names_the_engines_that_decided_it(engine):
    assert answer(SOUND, engine) == ("proved", ENGINES[engine])
    assert answer(SPOILED, engine) == ("refuted", ENGINES[engine])


def test_a_model_of_z3s_is_no_refutation():
    twice = graph(y=(aten.add.Tensor, "%x", "%x"), returns="y")
    doubled = graph(d=(aten.mul.Tensor, "%x", 2), returns="d")
    assert same_values(doubled, twice, "z3").verdict == "unknown"


def test_auto_leaves_large_graphs_to_the_graph_engine(monkeypatch):
    monkeypatch.setattr(second_engine, "AUTO_Z3_STEPS", 3)
    assert answer(SOUND, "auto") == ("proved", ["graph"])
    assert answer(SOUND, "z3") == ("proved", ["z3"])


def test_where_z3_gives_up_only_the_graph_engine_can_decide(monkeypatch):
    monkeypatch.setattr(z3_engine, "_MOST_STEPS", 3)
    assert answer(SOUND, "auto") == ("proved", ["graph"])
    assert answer(SOUND, "z3") == ("unknown", [])
    assert "too large for z3" in str(verify(SOUND.after, SOUND.before, "z3", same_nodes=False))


def test_where_the_graph_engine_gives_up_z3_may_prove(monkeypatch):
    def give_up(*_):
        raise TooIntricateError

    monkeypatch.setattr(check, "first_fault", give_up)
    assert answer(SOUND, "auto") == ("proved", ["z3"])
    assert answer(SPOILED, "auto") == ("unknown", [])


def test_a_false_proof_of_the_graph_engine_is_an_error(monkeypatch):
    monkeypatch.setattr(check, "first_fault", lambda *_: None)
    with pytest.raises(CheckerError, match="graph says proved, and z3 finds a difference"):
        answer(SPOILED, "auto")


def test_a_false_proof_of_z3_is_an_error(monkeypatch):
    monkeypatch.setattr(second_engine, "unequal", lambda *_: None)
    with pytest.raises(CheckerError, match="graph says refuted, and z3 says proved"):
        answer(SPOILED, "auto")


def test_the_graph_engine_stops_at_its_timeout(monkeypatch):
    monkeypatch.setattr(evaluation, "_WORK_OF_A_TERM", 10**9)
    report = verify(SOUND.after, SOUND.before, "graph", same_nodes=False, timeout=1e-9)
    assert "graph ran out of time" in report.claim("same-values").reason


def test_z3_takes_the_members_of_a_group_from_the_caller():
    def reducing(group):
        return graph(r=reduce("%x", group), w=wait("%r"), returns="w")

    def proves(ranks, groups):
        pair = read_values(read_graph(reducing("a")), read_graph(reducing("b")))
        return second_engine.z3_proves([pair] * ranks, groups, Settings(engine="z3"))

    assert proves(2, [{"a": [0, 1], "b": [0, 1]}] * 2)
    assert not proves(2, [{"a": [0, 1], "b": [rank]} for rank in range(2)])
    assert not proves(1, [{}])


def halved(source):
    return (aten._to_copy.default, source, {"dtype": torch.half})


def gathering_both(returns, **more):
    """Only Z3 knows that `early` and `late` are equal."""
    nodes = {"h": halved("%x"), "f": gather("%h"), "early": wait("%f")}
    nodes |= {"g": gather("%x"), "w": wait("%g"), "late": halved("%w")}
    return graph(**nodes, **more, returns=returns)


def test_z3_may_prove_what_the_terms_leave_open():
    graphs = gathering_both("late"), gathering_both("early")
    claims = [same_values(*graphs, engine) for engine in ("graph", "auto")]
    assert [(c.verdict, c.engines) for c in claims] == [("unknown", []), ("proved", ["z3"])]


def sending(returns, source):
    """It does not use what `r` gives."""
    return gathering_both(returns, n=(aten.neg.default, "%x"), r=reduce(source), v=wait("%r"))


@pytest.mark.parametrize("engine", ["auto", "z3"])
@pytest.mark.parametrize("returns", ["early", "late"])
def test_a_lone_rank_must_send_what_it_sent_whatever_z3_settles(returns, engine):
    before = sending("early", "%x")
    assert same_values(sending(returns, "%x"), before, engine).verdict == "proved"
    after = sending(returns, "%n")
    assert same_values(after, before, engine).reason.startswith("nothing exchanges what r did")
    assert same_values([after] * 2, [before] * 2, engine).verdict == "proved"


def test_z3_alone_proves_no_lone_rank_whose_exchanges_the_terms_cannot_follow(monkeypatch):
    def give_up(*_):
        raise TooIntricateError

    monkeypatch.setattr(faults, "evaluated", give_up)
    local = graph(y=halved("%x"), returns="y")
    dropping = graph(y=halved("%x"), r=reduce("%x"), w=wait("%r"), returns="y")
    assert same_values(local, dropping, "auto").verdict == "unknown"
    assert same_values(dropping, local, "auto").verdict == "proved"
