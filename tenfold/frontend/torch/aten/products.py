"""Matrix products. PyTorch breaks `matmul`, `linear` and `einsum` into these."""

import math
from typing import Any

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import Shape
from tenfold.frontend.numpy.reductions.framework import widened
from tenfold.frontend.torch.aten.pointwise import scaled
from tenfold.frontend.torch.aten.table import aten, rule
from tenfold.frontend.torch.values import Fake, Value, dtype_of, require_one_dtype, term_in
from tenfold.frontend.tracer.ir.storage import Storage
from tenfold.frontend.tracer.ir.structure import matmul
from tenfold.frontend.tracer.ir.terms import Term


@rule(aten.mm)
def mm(out: Fake, a: Value, b: Value, out_dtype: Any = None) -> Term:
    require_one_dtype(a, b)
    return matmul(widened(a.term), widened(b.term))


@rule(aten.addmm, aten.baddbmm.default)
def addmm(out: Fake, x: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Term:
    require_one_dtype(x, a)
    require_one_dtype(a, b)
    # As in BLAS, a factor of zero leaves its term out, even a NaN.
    product = scaled(mm(out, a, b), alpha) if alpha else widened(term_in(0, x.dtype))
    return product + scaled(term_in(x, product.dtype), beta) if beta else product


@rule(aten.bmm)
def bmm(out: Fake, a: Value, b: Value, out_dtype: Any = None) -> Value:
    """PyTorch copies the operands of a `matmul`, to join their batch axes into one.

    Ours takes any number of those. With them apart again, the copies are never made.
    """
    require_one_dtype(a, b)
    batch = max(_batch_before_joining(a), _batch_before_joining(b), key=len)
    product = matmul(*(widened(_with_batch(x, batch)) for x in (a, b))).astype(dtype_of(out))
    return Value(Storage(product.dtype, Layout.dense(product.shape), product), out.contiguous())


def _batch_before_joining(x: Value) -> Shape:
    whole = x.storage.layout.shape
    return whole[:-2] if math.prod(whole[:-2]) == x.shape[0] else x.shape[:1]


def _with_batch(x: Value, batch: Shape) -> Term:
    return x.view(x.fake.view(*batch, *x.shape[1:])).term
