import pytest

from tests.support.plans import plan


@pytest.fixture
def cycle():
    """After `load`, each queue stops at a receive whose send stands behind the other's."""
    tasks = [
        {"id": "load", "cost": 6},
        {"id": "recv a", "waits": {"a": 1}},
        {"id": "send b", "signals": ["b"]},
        {"id": "recv b", "waits": {"b": 1}},
        {"id": "send a", "signals": ["a"]},
    ]
    return plan(tasks, {"left": ["load", "recv a", "send b"], "right": ["recv b", "send a"]})


@pytest.fixture(
    scope="session", params=["chromium", pytest.param("firefox", marks=pytest.mark.nightly)]
)
def browser(request):
    pytest.importorskip("selenium", reason="selenium is not installed")
    from tests.support.browsers import missing, started

    if why := missing(request.param):
        pytest.skip(why)
    with started(request.param) as browser:
        yield browser


@pytest.fixture
def tab(browser, tmp_path):
    from tests.support.browsers import errors, resize
    from tests.support.tab import Tab

    resize(browser, 1280, 720)
    yield Tab(browser, tmp_path / "page.html")
    assert errors(browser) == []
