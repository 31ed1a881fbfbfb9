"""Scalar arithmetic for the host's side of a GPU program, as Python expressions.

An index, an integer or a bool is a Python int, and a float is a NumPy scalar. Indices, and the
common ops on i64, are written out. All others call the ufunc whose meaning they have.
"""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect
from xdsl.ir import Attribute, Operation

from tenfold.codegen.library_forms import dtype_named
from tenfold.dialect.builder import comparison_of, known_index
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import ClampOp
from tenfold.dialect.primitives import SCIPY_UFUNCS
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.tensor.values import BitcastOp, ConstantOp, ConvertOp
from tenfold.dialect.types import INDEX, INT64, attribute_number, dtype_of, kind_of
from tenfold.errors import TenfoldError

Name = Callable[..., str]
"""Takes one of `MAKERS` and literals for it. Gives the generated code's name for what it makes."""

_ON_INDICES: dict[type[Operation], str] = {
    arith.AddiOp: "{0} + {1}",
    arith.SubiOp: "{0} - {1}",
    arith.MuliOp: "{0} * {1}",
    arith.DivUIOp: "{0} // {1}",
    arith.RemUIOp: "{0} % {1}",
    arith.AndIOp: "{0} & {1}",
    arith.ShLIOp: "{0} << {1}",
    arith.ShRUIOp: "{0} >> {1}",
    arith.MinSIOp: "{0} if {0} < {1} else {1}",
    arith.MaxSIOp: "{0} if {0} > {1} else {1}",
    arith.SelectOp: "{1} if {0} else {2}",
    math_dialect.CountLeadingZerosOp: "64 - ({0}).bit_length()",
}


def _wrapped(expression: str) -> str:
    return f"({expression} + {2**63} & {2**64 - 1}) - {2**63}"


_ON_ANY_INTEGERS = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "minimum": _ON_INDICES[arith.MinSIOp],
    "maximum": _ON_INDICES[arith.MaxSIOp],
}
_ON_INT64 = {
    "add": _wrapped("{0} + {1}"),
    "subtract": _wrapped("{0} - {1}"),
    "multiply": _wrapped("{0} * {1}"),
    "negative": _wrapped("-{0}"),
    "floor_divide": _wrapped("{0} // {1}") + " if {1} else 0",
    "remainder": "{0} % {1} if {1} else 0",
}
_UNLIKE_A_UFUNC: dict[str, Callable[..., Any]] = {
    # A check reports a negative integer exponent; the op itself must not raise.
    "power": lambda a, b: np.power(a, np.maximum(b, 0) if b.dtype.kind == "i" else b),
    "byteswap": lambda x: x.byteswap(),
    "frexp_mantissa": lambda x: np.frexp(x)[0],
    "frexp_exponent": lambda x: np.frexp(x)[1],
    "erf": math.erf,
    "erfc": math.erfc,
    "expit": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "logit": lambda x: 2 * np.arctanh(2 * x - 1) if 0.25 < x < 0.75 else np.log(x / (1 - x)),
}


def is_index_arithmetic(op: Operation) -> bool:
    if isinstance(op, arith.CmpiOp):
        return True
    is_listed = type(op) in _ON_INDICES or isinstance(op, arith.ConstantOp)
    return is_listed and op.results[0].type == INDEX


def scalar_dtype(type: Attribute) -> np.dtype:
    return INT64 if type == INDEX else dtype_of(type)


def is_word(type: Attribute) -> bool:
    """Whether a value is the very int that a kernel takes as its parameter."""
    dtype = scalar_dtype(type)
    return dtype == INT64 or dtype.kind == "b"


def on_host(number: Any) -> Any:
    return number if kind_of(number.dtype) == "f" else number.item()


def from_word(dtype_name: str) -> Callable[[int], Any]:
    dtype = dtype_named(dtype_name)
    return lambda word: on_host(np.array([word], np.int64).view(dtype)[0])


def to_word(dtype_name: str) -> Callable[[Any], int]:
    scalar = dtype_named(dtype_name).type
    return lambda value: int.from_bytes(scalar(value).tobytes(), "little", signed=True)


def _float(dtype_name: str, bits: bytes) -> Any:
    return np.frombuffer(bits, dtype_named(dtype_name))[0]


def _operator(name: str) -> Any:
    return getattr(operator, name)


def literal_of(op: ConstantOp | arith.ConstantOp, name: Name) -> str:
    if op.result.type == INDEX:
        return f"({known_index(op.result)})"
    number = on_host(attribute_number(op.value))
    return (
        f"({number})"
        if isinstance(number, int)
        else name(_float, number.dtype.name, number.tobytes())
    )


def expression_of(op: Operation, operands: Sequence[str], name: Name) -> str:
    if isinstance(op, arith.CmpiOp):
        return f"{name(_operator, comparison_of(op).__name__)}({', '.join(operands)})"
    if is_index_arithmetic(op):
        return _ON_INDICES[type(op)].format(*operands)
    if isinstance(op, SizeOp):
        names = dict(zip(op.operands, operands, strict=True))
        terms = ([*map(names.__getitem__, p), *[str(f)] * (f != 1 or not p)] for p, f in op.terms)
        return _wrapped(" + ".join(map(" * ".join, terms)) or "0")
    if isinstance(op, ClampOp):
        extent = op.extent if isinstance(op.extent, int) else operands[1]
        return f"{operands[0]} if 0 <= {operands[0]} < {extent} else {extent} - 1"
    if (template := _template_of(op)) is not None:
        return template.format(*operands)
    return f"{_through_numpy(op, name)}({', '.join(operands)})"


def _template_of(op: Operation) -> str | None:
    if (primitive := primitive_of(op)) is None:
        return None
    if primitive.name == "select":
        return _ON_INDICES[arith.SelectOp]
    dtype = dtype_of(op.operands[0].type)
    if dtype.kind == "b" and primitive.name == "invert":
        return "not {0}"
    if dtype == INT64 and primitive.name in _ON_INT64:
        return _ON_INT64[primitive.name]
    return None if kind_of(dtype) == "f" else _ON_ANY_INTEGERS.get(primitive.name)


def _function_named(name: str) -> Callable[..., Any]:
    if name in _UNLIKE_A_UFUNC:
        return _UNLIKE_A_UFUNC[name]
    return getattr(importlib.import_module("scipy.special") if name in SCIPY_UFUNCS else np, name)


def _through_numpy(op: Operation, name: Name) -> str:
    primitive = primitive_of(op)
    if primitive is None and not isinstance(op, ConvertOp | BitcastOp | arith.IndexCastOp):
        raise TenfoldError(f"the host cannot compute {op.name} for a GPU")
    dtypes = [scalar_dtype(type).name for type in (op.results[0].type, *op.operand_types)]
    if isinstance(op, BitcastOp):
        return name(_bitcast, *dtypes)
    return name(_numpy_function, "asarray" if primitive is None else primitive.name, *dtypes)


def _bitcast(*dtype_names: str) -> Callable[[Any], Any]:
    target, source = map(dtype_named, dtype_names)
    return lambda value: on_host(np.array(value, source).view(target)[()])


def _numpy_function(name: str, *dtype_names: str) -> Callable[..., Any]:
    target, *sources = map(dtype_named, dtype_names)
    function = _function_named(name)
    # As in a kernel, 16-bit floats are widened, and the result is rounded back.
    types = [np.float32 if kind_of(d) == "f" and d.itemsize == 2 else d.type for d in sources]

    @np.errstate(all="ignore")
    def compute(*values: Any) -> Any:
        result = function(*(type(value) for type, value in zip(types, values, strict=True)))
        return on_host(np.asarray(result).astype(target)[()])

    return compute


MAKERS: tuple[Callable[..., Any], ...] = (
    from_word,
    to_word,
    _float,
    _operator,
    _bitcast,
    _numpy_function,
)
