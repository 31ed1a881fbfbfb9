import itertools
from collections import Counter

import pytest
from simulator.memory import SimulatedGpu

from tenfold.lowering.cuda.thresholds import GPU
from tenfold.runtime.cuda import host_program
from tenfold.runtime.cuda.device import Gpu


@pytest.fixture
def counts(monkeypatch):
    """Of launches and of waits."""
    counts, link = Counter(), host_program.link

    def counted(name, function):
        return lambda *arguments: counts.update([name]) or function(*arguments)

    def counting_link(code, launchers, *rest):
        return link(code, (counted("launches", launcher) for launcher in launchers), *rest)

    monkeypatch.setattr(host_program, "link", counting_link)
    for kind, name in itertools.product((Gpu, SimulatedGpu), ("download", "synchronize")):
        monkeypatch.setattr(kind, name, counted("waits", getattr(kind, name)))
    return counts


@pytest.fixture
def on_the_grid(monkeypatch):
    """A persistent kernel gets many blocks, however small its statements are."""
    monkeypatch.setitem(GPU.persistent_blocks, min(GPU.persistent_blocks), 132)
    monkeypatch.setattr(GPU, "min_tile", 4)
