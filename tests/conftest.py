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
    parser.addoption(
        "--require-packages",
        action="store_true",
        help="fail a test that would be skipped for want of a package",
    )


def pytest_configure(config):
    # Tests count runs of LLVM, in child processes too, and must leave the user's cache alone.
    os.environ["TENFOLD_CACHE_MB"] = "0"
    if config.getoption("--device") == "cuda":
        try:
            tenfold.runtime.cuda.device.gpu()
        except tenfold.DeviceError as error:
            raise pytest.UsageError(f"--device cuda: {error}") from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_missing = report.skipped and "could not import" in str(report.longrepr)
    if is_missing and item.config.getoption("--require-packages"):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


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
