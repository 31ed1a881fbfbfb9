"""Traced tensors: what a rule sees in place of a `torch.Tensor`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import BOOL, Shape
from tenfold.frontend.torch.memory import NUMPY_DTYPES
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.storage import Storage
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.trace import current
from tenfold.runtime.dtypes import kind_of

# A tensor with a shape, strides, a dtype and a device, but no elements.
Fake: TypeAlias = torch.Tensor


def layout_of(fake: Fake) -> Layout:
    return Layout(tuple(fake.shape), fake.stride(), fake.storage_offset() if fake.numel() else 0)


def dtype_of(fake: Fake) -> np.dtype:
    return NUMPY_DTYPES[fake.dtype]


@dataclass(frozen=True, eq=False)
class Value:
    """A traced storage, and the fake tensor that says where in it the elements are.

    So PyTorch works out every view and every result's strides, and tenfold has no such rules.
    """

    storage: Storage
    fake: Fake

    @staticmethod
    def new(fake: Fake, term: Term | None = None) -> Value:
        """A tensor laid out like `fake`, which holds `term` or else is uninitialised."""
        if layout_of(fake).may_repeat_elements():
            fake = fake.new_empty(fake.shape)
        dtype, layout = dtype_of(fake), layout_of(fake)
        dense = Layout.dense(layout.shape, layout.order)
        if term is not None:
            term = term.astype(dtype).broadcast(layout.shape)
        if not layout.size or layout.same_elements(dense):
            return Value(Storage(dtype, dense, term), fake)
        with_gaps = Value(Storage(dtype, Layout.dense((layout.span.stop,))), fake)
        if term is not None:
            with_gaps.assign(term)
        return with_gaps

    def view(self, fake: Fake) -> Value:
        """`fake` must be a view of this value's own."""
        return Value(self.storage, fake)

    @property
    def shape(self) -> Shape:
        return tuple(self.fake.shape)

    @property
    def ndim(self) -> int:
        return self.fake.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    @property
    def array(self) -> Any:
        """The same elements as a `TracedArray`, which NumPy's functions take."""
        return TracedArray(self.storage, layout_of(self.fake), self.dtype)

    @property
    def term(self) -> Term:
        return self.array.term.broadcast(self.shape)

    def assign(self, term: Term) -> None:
        if self.fake.numel():
            self.array.assign(term)

    def store(self) -> None:
        """Put the storage in memory now. Later ops read it there, and keep no second copy."""
        self.storage.reference(self.storage.layout)
        self.storage.discard()

    def axis(self, dim: int) -> int:
        """PyTorch has checked `dim` already. It lets a 0-d tensor pass for one with an axis."""
        return dim % max(self.ndim, 1)


Operand = Value | float


def fake_of(argument: Any) -> Any:
    return argument.fake if isinstance(argument, Value) else argument


def require_one_dtype(a: Value, b: Value) -> None:
    """For the ops that PyTorch checks in its kernels, and so not on fake tensors."""
    if a.dtype != b.dtype:
        raise RuntimeError(
            f"the operands must have the same dtype, but are {a.fake.dtype} and {b.fake.dtype} "
            f"({current().location})"
        )


def term_in(operand: Operand, dtype: np.dtype) -> Term:
    """A Python number is converted as in C, and so an int wraps around."""
    if isinstance(operand, Value):
        return operand.term.astype(dtype)
    if dtype == BOOL or kind_of(dtype) == "f":
        return constant(operand, dtype)
    return constant(np.array(operand).astype(dtype).item(), dtype)
