from unittest.mock import Mock

import pytest

from tests.support import answers


@pytest.mark.parametrize(
    ("status", "change", "seconds", "asked"),
    [
        ("unsat", {"seconds": 99}, 99, 1),
        ("sat", {}, 60, 1),
        ("unknown", {}, 60, 2),
        ("unsat", {"script": "b"}, 60, 2),
        ("unsat", {"limit": 1}, 60, 2),
        ("unsat", {"seconds": 1}, 1, 2),
    ],
)
def test_only_the_same_decided_question_is_spared(monkeypatch, status, change, seconds, asked):
    monkeypatch.setattr(answers, "_replies", {})
    monkeypatch.setattr(answers, "_ask", ask := Mock(side_effect=lambda *_: {"status": status}))
    question = {"script": "a", "limit": 9, "seconds": 60}
    answers.ask_once(None, question, 60).clear()
    assert answers.ask_once(None, question | change, seconds) == {"status": status}
    assert ask.call_count == asked
