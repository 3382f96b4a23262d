import pytest

from tests.support.inductor import text_only


@pytest.fixture
def no_cxx():
    with text_only():
        yield
