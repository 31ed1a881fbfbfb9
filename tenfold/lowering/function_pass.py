"""The base classes of passes."""

from abc import abstractmethod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from tenfold.dialect.module import functions_of


class FunctionPass(ModulePass):
    """A pass that rewrites each function by itself. One with options is also a frozen dataclass."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions_of(op):
            self.rewrite(function)

    @abstractmethod
    def rewrite(self, function: FuncOp) -> None: ...


class SizedPass(FunctionPass):
    """A pass that decides by sizes, and so skips the bodies that `tenfold-generalize` has made."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions_of(op):
            if function.sym_visibility is None:
                self.rewrite(function)
