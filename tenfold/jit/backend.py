"""What the compiler needs from a device: its passes, and a way to load and call its code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tenfold.codegen.signature import Wiring
from tenfold.llvm.machine import Machine
from tenfold.lowering.pipelines import Pipeline
from tenfold.runtime.disk_cache import Artifact


@dataclass(frozen=True)
class Executable:
    call: Callable[..., Any]
    """Takes the arguments. Gives a tuple, or NotImplemented if they are unlike the samples."""
    positions: Sequence[int]
    """Where each of the function's results is in that tuple."""


class Code(ABC):
    """One body as machine code. It serves every wrapper that calls the same text."""

    def bind(
        self,
        wrapper: FuncOp,
        samples: Sequence[Any],
        written: Sequence[int] = (),
        result_dtypes: Sequence[np.dtype] | None = None,
        *,
        results_on_host: bool = True,
    ) -> Executable:
        wiring = Wiring(wrapper, samples, written, result_dtypes)
        return Executable(self._caller(wiring, results_on_host), wiring.positions)

    @abstractmethod
    def _caller(self, wiring: Wiring, results_on_host: bool) -> Callable[..., Any]: ...


class Backend(ABC):
    ASSEMBLY_STAGES: ClassVar[tuple[str, ...]] = ("asm",)
    machine: Machine
    pipeline: Pipeline

    def pipeline_for(self, module: ModuleOp, samples: Sequence[Any] = ()) -> Pipeline:
        """A device may suit its passes to the program, and to arguments like the `samples`."""
        return self.pipeline

    @abstractmethod
    def llvm_ir(self, body: FuncOp) -> str:
        """Of a body at the target stage, before LLVM's optimiser."""

    @abstractmethod
    def compile(self, body: FuncOp) -> Artifact: ...

    @abstractmethod
    def link(self, artifact: Artifact) -> Code: ...
