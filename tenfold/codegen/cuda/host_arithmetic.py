"""Scalar arithmetic for the host's side of a GPU program, as Python expressions.

An index, an integer or a bool is a Python int, and a float is a NumPy scalar. Indices, and the
common ops on i64, are written out. SciPy's ufuncs are compiled for the CPU. All others call the
ufunc of NumPy whose meaning they have.
"""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect
from xdsl.ir import Attribute, Operation

from tenfold.codegen import math
from tenfold.dialect.builder import comparison_of, known_index
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import ClampOp
from tenfold.dialect.primitives import SCIPY_UFUNCS, Primitive
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.tensor.values import BitcastOp, ConstantOp, ConvertOp
from tenfold.dialect.types import INDEX, INT64, attribute_number, dtype_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Module
from tenfold.llvm.types import F32, F64
from tenfold.runtime.cpu import scalar_math
from tenfold.runtime.cuda.scalars import on_host
from tenfold.runtime.dtypes import bits_of, kind_of

Hoist = Callable[[str], str]
"""Takes an expression to evaluate once, when the program is linked, and gives a name for it."""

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


def scalar_dtype(type: Attribute) -> np.dtype:
    return INT64 if type == INDEX else dtype_of(type)


def is_word(type: Attribute) -> bool:
    """Whether a value is the very int that a kernel takes as its parameter."""
    dtype = scalar_dtype(type)
    return dtype == INT64 or dtype.kind == "b"


def literal_of(op: ConstantOp | arith.ConstantOp, hoist: Hoist) -> str:
    if op.result.type == INDEX:
        return f"({known_index(op.result)})"
    number = on_host(attribute_number(op.value))
    if isinstance(number, int):
        return f"({number})"
    return hoist(f"scalars.from_word({number.dtype.name!r})({bits_of(number)})")


def expression_of(op: Operation, operands: Sequence[str], hoist: Hoist) -> str:
    if isinstance(op, arith.CmpiOp):
        return hoist(f"operator.{comparison_of(op).__name__}") + f"({', '.join(operands)})"
    if type(op) in _ON_INDICES and op.results[0].type == INDEX:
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
    if (primitive := primitive_of(op)) is not None and primitive.name in SCIPY_UFUNCS:
        function = _compiled(primitive, dtype_of(op.results[0].type))
    else:
        function = _through_numpy(op)
    return f"{hoist(function)}({', '.join(operands)})"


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


def _compiled(primitive: Primitive, dtype: np.dtype) -> str:
    """As in a kernel, 16-bit floats are computed in float32."""
    module, arity = Module(), len(primitive.operand_codes)
    function = module.define(scalar_math.SYMBOL, F64, [F64] * arity, exported=True)
    operands = (x.to(F64 if dtype.itemsize == 8 else F32) for x in function.parameters)
    function.ret(math.FUNCTIONS[primitive.name](*operands).to(F64))
    return f"scalar_math.linked({str(module)!r}, {dtype.name!r}, {arity})"


def _through_numpy(op: Operation) -> str:
    primitive = primitive_of(op)
    if primitive is None and not isinstance(op, ConvertOp | BitcastOp | arith.IndexCastOp):
        raise TenfoldError(f"the host cannot compute {op.name} for a GPU")
    dtypes = [scalar_dtype(type).name for type in (op.results[0].type, *op.operand_types)]
    if isinstance(op, BitcastOp):
        return f"scalars.bitcast(*{dtypes})"
    return f"scalars.ufunc({'asarray' if primitive is None else primitive.name!r}, *{dtypes})"
