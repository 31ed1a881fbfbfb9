"""`pytest --device cuda` runs the tests that take a `device` on a GPU."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where to run: cpu (the default) or cuda")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")
