"""`--device` says where the helpers in `comparing.py`, and tests that take a `device`, run."""

import os

import comparing
import pytest
import simulator

import tenfold
import tenfold.runtime.cuda.device


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="cpu",
        choices=["cpu", "cuda", "simulator"],
        help="where value tests run; tests of GPU code use the simulator unless this is cuda",
    )


def pytest_configure(config):
    # Tests count runs of LLVM, in child processes too, and must leave the user's cache alone.
    os.environ["TENFOLD_CACHE_MB"] = "0"
    if config.getoption("--device") == "cuda":
        try:
            tenfold.runtime.cuda.device.gpu()
        except tenfold.DeviceError as error:
            raise pytest.UsageError(f"--device cuda: {error}") from None


def pytest_report_header(config):
    if config.getoption("--device") == "cuda":
        return f"device: {tenfold.runtime.cuda.device.gpu().name}"
    return None


def _use(name, monkeypatch):
    if name == "simulator":
        simulator.install(monkeypatch)
        name = simulator.DEVICE
    monkeypatch.setattr(comparing, "device", name)
    return name


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    return _use(request.config.getoption("--device"), monkeypatch)


@pytest.fixture
def gpu(device, monkeypatch):
    """Like `device`, but with the simulator in place of the CPU."""
    return _use("simulator", monkeypatch) if device == "cpu" else device
