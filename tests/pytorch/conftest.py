"""Every test starts from a fresh Dynamo, and fails if an op is left to PyTorch unexpectedly."""

import warnings

import pytest
import torch
from torch_helpers import run_regions_on

from tenfold.frontend.torch import region


@pytest.fixture(autouse=True)
def _fresh_compiler(device, monkeypatch):
    torch.compiler.reset()
    torch.manual_seed(0)
    if device != "cpu":
        run_regions_on(device, monkeypatch)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tenfold leaves")
        yield


@pytest.fixture
def traces(monkeypatch):
    """The regions that are traced from here on, at the tensor stage."""
    modules, trace_region = [], region.trace_region

    def recording(*args):
        traced = trace_region(*args)
        modules.append(traced.module.clone())
        return traced

    monkeypatch.setattr(region, "trace_region", recording)
    return modules
