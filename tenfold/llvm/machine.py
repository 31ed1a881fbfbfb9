"""A processor to compile for, and the calls into LLVM that optimise and assemble its code."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from llvmlite import binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Module
from tenfold.lock import COMPILING, LLVM_LOCKS

# llvmlite holds this around each call, those of Numba and of finalisers included.
LLVM_LOCKS.append(llvm.ffi.lib._lock)

# LLVM's schedulers would run a CPU's interleaved chains one after another, and would make a GPU's
# matrix products spill registers.
_NO_SCHEDULING = {"enable-misched": False, "disable-post-ra": True}
# It takes a fifth of the time, and a vector loop has too little index arithmetic to gain from it.
_NO_STRENGTH_REDUCTION = {"disable-lsr": True}


def _set_options(options: dict[str, bool]) -> None:
    for option, value in options.items():
        llvm.set_option("tenfold", f"-{option}={value:d}")


def _tidying() -> llvm.ModulePassManager:
    """All that most kernels need. LLVM's lowest standard level takes five times as long."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    return passes


@dataclass(frozen=True)
class Machine(ABC):
    """A target: its features, and the LLVM pipeline that turns a `Module` into its code."""

    has_vector_arithmetic = True
    """If not, vectors only serve loads and stores, and each lane is computed by itself."""

    @property
    @abstractmethod
    def converts_halves(self) -> bool:
        """Whether float16 converts to and from float32 in one instruction."""

    @property
    def rounds_to_bfloat16(self) -> bool:
        """Whether one instruction does that for a float32, and keeps subnormals."""
        return False

    @abstractmethod
    def _create_target(self) -> llvm.TargetMachine: ...

    @contextmanager
    def _generating(self, source: Module) -> Iterator[None]:
        """The options are global, and Numba shares this LLVM, so they are put back afterwards."""
        options = _NO_SCHEDULING | ({} if self._needs_effort(source) else _NO_STRENGTH_REDUCTION)
        _set_options(options)
        try:
            yield
        finally:
            _set_options({option: not value for option, value in options.items()})

    def _needs_effort(self, source: Module) -> bool:
        """Whether to run LLVM's -O1 pipeline, in place of a few tidying passes."""
        return source.has_scalar_loops or source.has_work_to_hoist

    @cached_property
    def target(self) -> llvm.TargetMachine:
        return self._create_target()

    def _optimized(self, source: Module) -> llvm.ModuleRef:
        try:
            module = llvm.parse_assembly(str(source))
            module.verify()  # a later complaint from LLVM would end the process
        except RuntimeError as error:
            raise TenfoldError(f"LLVM rejects the generated code: {error}") from None
        module.triple, module.data_layout = self.target.triple, str(self.target.target_data)
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        # In a kernel, the passes have already chosen the vectors.
        options.loop_vectorization = options.loop_unrolling = source.has_scalar_loops
        options.slp_vectorization = False
        builder = llvm.create_pass_builder(self.target, options)
        passes = builder.getModulePassManager() if self._needs_effort(source) else _tidying()
        passes.run(module, builder)
        NewPassManager._dispose(passes)  # llvmlite's own clean-up misses this, and leaks it
        passes.detach()
        return module

    def optimized_ir(self, source: Module) -> str:
        with COMPILING, self._optimized(source) as module:
            return str(module)

    def assembly(self, source: Module) -> str:
        with COMPILING, self._optimized(source) as module, self._generating(source):
            return str(self.target.emit_assembly(module))

    def object_code(self, source: Module) -> bytes:
        with COMPILING, self._optimized(source) as module, self._generating(source):
            return bytes(self.target.emit_object(module))
