"""Load a body's machine code into this process, and call it through the native entry."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from xdsl.dialects.func import FuncOp

from tenfold.codegen.cpu.emitter import BODY, emit_host
from tenfold.codegen.cpu.host_calls import LibraryCalls
from tenfold.codegen.library_forms import form_of, op_with_form
from tenfold.codegen.signature import Wiring
from tenfold.jit.backend import Backend, Code
from tenfold.lowering.pipelines import cpu_pipeline
from tenfold.runtime.cpu.entry import pack_plan, read_failure
from tenfold.runtime.cpu.machine import CpuMachine, Library
from tenfold.runtime.cpu.native import runtime
from tenfold.runtime.cpu.results import with_late_outputs
from tenfold.runtime.disk_cache import Artifact
from tenfold.runtime.failures import Failures


class CpuBackend(Backend):
    machine: CpuMachine

    def __init__(self, machine: CpuMachine, services: Mapping[str, int] | None = None) -> None:
        """`services` stand in for the runtime's own threads and memory."""
        self.machine, self.pipeline = machine, cpu_pipeline(machine.vector_bits)
        self._services = services

    def llvm_ir(self, body: FuncOp) -> str:
        return str(emit_host(body, self.machine).module)

    def compile(self, body: FuncOp) -> Artifact:
        emitted = emit_host(body, self.machine)
        facts = {
            "failures": emitted.failures.as_rows(),
            "library_calls": list(map(form_of, emitted.library.ops)),
            "has_loops": emitted.module.has_scalar_loops,
        }
        return Artifact(self.machine.object_code(str(emitted.module)), facts)

    def link(self, artifact: Artifact) -> Code:
        return _CpuCode(artifact, self._services or runtime().services)


class _CpuCode(Code):
    def __init__(self, artifact: Artifact, services: Mapping[str, int]) -> None:
        facts = artifact.facts
        self._failures, self._has_loops = Failures.from_rows(facts["failures"]), facts["has_loops"]
        self._library_calls = LibraryCalls(map(op_with_form, facts["library_calls"]))
        self._library = Library(artifact.code, [BODY], {**services, **self._library_calls.link()})

    def _raise_failure(self, address: int) -> NoReturn:
        raise self._failures.exception(*read_failure(address))

    def _caller(self, wiring: Wiring, results_on_host: bool) -> Callable[..., Any]:
        plan = pack_plan(
            wiring, self._library[BODY], runtime().memory_handler, has_loops=self._has_loops
        )
        # The plan holds bare addresses, so the function must keep their objects alive.
        types = [type(input.sample) for input in wiring.inputs]
        alive = (wiring.data, types, [output.dtype for output in wiring.outputs])
        return with_late_outputs(runtime().new_entry((plan, self._raise_failure, alive)), wiring)
