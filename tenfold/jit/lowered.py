"""A traced function, as the text of any stage."""

import itertools
from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Attribute

from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.module import entry_of, to_text
from tenfold.jit import page
from tenfold.jit.backend import Backend
from tenfold.jit.compiler import PassRun
from tenfold.jit.excerpt import Excerpt

IR_STAGES = ("tensor", "fused", "loops", "target")
_MEANINGS = {
    "tensor": "operations on whole arrays, as traced",
    "fused": "kernels",
    "loops": "loop nests over buffers, for any size",
    "target": "scheduled for the device",
    "llvm": "LLVM IR, optimised",
    "asm": "assembly",
    "ptx": "the GPU's assembly",
}
# Of each stage. A notebook stores its outputs, and slows down under large ones.
MAX_LINES_IN_NOTEBOOK = 1000
_MAX_INPUTS_IN_TITLE = 8


class Lowered:
    """A function for one signature, at every stage of compilation."""

    def __init__(
        self, module: ModuleOp, backend: Backend, source: Sequence[Excerpt] = (), name: str = ""
    ) -> None:
        self._module, self._backend, self._source = module, backend, source
        self._name = name or entry_of(module).sym_name.data

    def _modules(self) -> Iterator[ModuleOp]:
        """One module, at each of the `IR_STAGES` in turn."""
        pipeline = self._backend.pipeline_for(self._module)
        run = PassRun(self._module.clone(), verify=True)
        for passes in ((), pipeline.fuse, pipeline.generalize + pipeline.lower, pipeline.target):
            run.apply(passes)
            yield run.module

    def _at(self, stage: str) -> ModuleOp:
        return next(itertools.islice(self._modules(), IR_STAGES.index(stage), None))

    def ir(self, stage: str = "tensor", *, locations: bool = False) -> str:
        """The text of a stage. `locations` adds each op's Python source line to the first four."""
        if stage in IR_STAGES:
            return to_text(self._at(stage), locations=locations)
        stages = (*IR_STAGES, "llvm", *self._backend.ASSEMBLY_STAGES)
        if stage not in stages:
            hint = "; for that, lower with target='cuda'" if stage == "ptx" else ""
            raise ValueError(f"this target's stages are {', '.join(stages)}, not {stage!r}{hint}")
        return self._backend.text_of(self._at("target"), stage)

    @property
    def kernel_count(self) -> int:
        """The outermost kernels of the fused stage."""
        return sum(isinstance(op, KernelOp) for op in host_ops(entry_of(self._at("fused"))))

    @property
    def _machine_stages(self) -> tuple[str, str]:
        return "llvm", self._backend.ASSEMBLY_STAGES[0]

    @property
    def _title(self) -> str:
        inputs = [f"{a.name_hint}: {_as_in_dump(a.type)}" for a in entry_of(self._module).args]
        if len(inputs) > _MAX_INPUTS_IN_TITLE:
            inputs[_MAX_INPUTS_IN_TITLE:] = ["..."]
        arch = getattr(self._backend.machine, "arch", None)
        return f"{self._name}({', '.join(inputs)}) for {f'cuda {arch}' if arch else 'cpu'}"

    def _stages(self) -> list[page.Stage]:
        stages = []
        for name, module in zip(IR_STAGES, self._modules(), strict=True):
            stages.append(page.Stage.of_module(name, _MEANINGS[name], module))
        for name in self._machine_stages:
            lines = self._backend.text_of(module, name).rstrip().split("\n")
            stages.append(page.Stage(name, _MEANINGS[name], lines))
        return stages

    def __repr__(self) -> str:
        stages = ", ".join((*IR_STAGES, *self._machine_stages))
        return f"<Lowered {self._title}; ir(stage) gives {stages}>"

    def _repr_html_(self) -> str:
        return page.fragment(self._title, self._source, self._stages(), MAX_LINES_IN_NOTEBOOK)


def whole_page(lowered: Lowered) -> str:
    """An HTML document, with every stage in full."""
    return page.document(lowered._title, lowered._source, lowered._stages())


def _as_in_dump(type: Attribute) -> str:
    if not isinstance(type, MemRefType):
        return str(type)
    return f"{type.element_type}[{','.join(map(str, type.get_shape()))}]"
