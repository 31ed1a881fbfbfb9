"""Instrumented code: a program with a probe before each section, and the times that a run gives.

The probes go in after the last pass, so the kernels are those of an ordinary call.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tenfold.codegen.cpu.emitter import emit_body
from tenfold.codegen.signature import body_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import terminator
from tenfold.dialect.module import entry_of
from tenfold.dialect.target.probe import ProbeOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.jit.backend import Backend
from tenfold.jit.compiler import CodeCache, CompiledBody, PassRun
from tenfold.lowering.sections import CostsByLine, Section, sections_of
from tenfold.runtime.cpu import probes
from tenfold.runtime.cpu.machine import host
from tenfold.runtime.cpu.native import load_on_cpu, runtime
from tenfold.runtime.cuda.device import gpu
from tenfold.runtime.devices import ordinal_of

# In sharing out a loop's time, the cost model counts as much as these nanoseconds of samples.
_WEIGHT_OF_COSTS = 100_000


class Timing(NamedTuple):
    """What one section has taken."""

    section: Section
    runs: int
    calls: int
    """To Python."""
    seconds: float
    is_serial: bool
    """Whether it has mostly run on one thread, although there are more."""
    is_sampled: bool = False
    """Whether its time is mostly a share of a loop's."""


class Instrumented(CodeCache, ABC):
    """Compiles one module for one run. It neither reads nor fills any cache."""

    sections: list[Section]
    """The probes number them from 1, and 0 is the end of the program."""
    about: str
    """Where the run is made, in words."""

    def code_for(self, module: ModuleOp) -> CompiledBody:
        pipeline, run = self._backend.pipeline_for(module), PassRun(module, verify=False)
        run.apply(pipeline.fuse)
        costs = CostsByLine(entry_of(module))
        run.apply(pipeline.generalize + pipeline.lower + pipeline.target)
        self.sections = sections_of(body := body_of(module), costs)
        for number, section in enumerate(self.sections, 1):
            self._insert_probe(section.first, number, is_in_loop=section.loop is not None)
        self._insert_probe(terminator(body.body.block), 0, is_in_loop=False)
        return self._compile(body)

    @abstractmethod
    def _insert_probe(self, before: Operation, number: int, *, is_in_loop: bool) -> None: ...

    @abstractmethod
    def _compile(self, body: FuncOp) -> CompiledBody: ...

    @abstractmethod
    def measuring(self) -> AbstractContextManager[None]:
        """A context for the run."""

    @abstractmethod
    def timings(self) -> list[Timing]:
        """Of the sections that have run."""


def instrumented(backend: Backend, device: str) -> Instrumented:
    return _OnCpu(backend) if device == "cpu" else _OnGpu(backend, device)


class _OnCpu(Instrumented):
    """Each outermost loop is timed as a whole, and samples share that among its sections."""

    def _insert_probe(self, before: Operation, number: int, *, is_in_loop: bool) -> None:
        OpBuilder.before(before).insert(ProbeOp.of(number, is_timed=not is_in_loop))

    def _compile(self, body: FuncOp) -> CompiledBody:
        self._counters, self._threads = probes.Counters(len(self.sections)), runtime().threads
        self.about = f"on the CPU, with {self._threads} thread{'s' * (self._threads > 1)}"
        module, tables = emit_body(body, host())
        probes.add_probes(module)
        code = tables.code(host().object_code(module), has_loops=module.has_scalar_loops)
        return CompiledBody(code, load_on_cpu(code, self._counters.services))

    def measuring(self) -> AbstractContextManager[None]:
        has_loops = any(section.loop for section in self.sections)
        return self._counters.sampling() if has_loops else nullcontext()

    def timings(self) -> list[Timing]:
        rows = dict(zip(self.sections, self._counters.table[1:].tolist(), strict=True))
        parts: dict[Section, list[Section]] = defaultdict(list)
        for section in self.sections:
            if rows[section][probes.RUNS]:
                parts[section.loop or section].append(section)
        timings = []
        for whole, sections in parts.items():
            costs = np.array([rows[s][probes.RUNS] * sum(s.costs.values()) + 1 for s in sections])
            weights = _WEIGHT_OF_COSTS * costs / costs.sum()
            weights += [rows[section][probes.SAMPLED] for section in sections]
            shares = rows[whole][probes.INLINE] * weights / weights.sum()
            for section, inline in zip(sections, shares.tolist(), strict=True):
                runs, calls, _, apart, *_ = rows[section]
                is_serial = inline > apart and self._threads > 1
                is_sampled = inline > apart and len(sections) > 1
                seconds = (inline + apart) / 1e9
                timings.append(Timing(section, runs, calls, seconds, is_serial, is_sampled))
        return timings


class _OnGpu(Instrumented):
    """Each probe is a host call, which waits for the GPU and reads the clock."""

    def __init__(self, backend: Backend, device: str) -> None:
        super().__init__(backend)
        self._gpu, self._sites = gpu(ordinal_of(device)), (None, self._lap)
        self._last = 0.0
        self.about = f"on {device}, waiting for each kernel"

    def _insert_probe(self, before: Operation, number: int, *, is_in_loop: bool) -> None:
        builder = OpBuilder.before(before)
        scalars = [builder.constant(np.int64(word)) for word in (id(self._sites), number)]
        builder.insert(HostCallOp.of("the profiler", 1, scalars))

    def _compile(self, body: FuncOp) -> CompiledBody:
        return CompiledBody(code := self._backend.compile(body), self._backend.load(code))

    def _lap(self, number: int) -> None:
        self._gpu.synchronize()
        self._stop_clock()
        self._runs[number] += 1
        self._running = number

    def _stop_clock(self) -> None:
        last, self._last = self._last, time.perf_counter()
        self._seconds[self._running] += self._last - last

    @contextmanager
    def measuring(self) -> Iterator[None]:
        count = len(self.sections) + 1
        self._runs, self._seconds, self._running = [0] * count, [0.0] * count, 0
        self._gpu.synchronize()  # earlier work is not this call's
        self._last = time.perf_counter()
        try:
            yield
        finally:
            self._stop_clock()  # of a host call that has ended the run

    def timings(self) -> list[Timing]:
        rows = zip(self.sections, self._runs[1:], self._seconds[1:], strict=True)
        return [
            Timing(s, runs, runs * bool(s.call), seconds, not (s.is_parallel or s.call))
            for s, runs, seconds in rows
            if runs
        ]
