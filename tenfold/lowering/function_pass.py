"""The base of passes that rewrite each function by itself."""

from __future__ import annotations

from abc import abstractmethod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from tenfold.dialect.module import functions_of


class FunctionPass(ModulePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions_of(op):
            self.rewrite(function)

    @abstractmethod
    def rewrite(self, function: FuncOp) -> None: ...


class SizedPass(FunctionPass):
    """Decides by sizes, so it leaves alone the bodies that `tenfold-generalize` has made."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions_of(op):
            if function.sym_visibility is None:
                self.rewrite(function)
