"""NumPy's dtypes as xDSL types. Constructors are cached, since xDSL verifies each new type."""

from functools import lru_cache

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    Signedness,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.sizes import Dim, is_static, static_shape
from tenfold.runtime.dtypes import dtype_named, is_bfloat16

# The shape of a type has `DYNAMIC_INDEX` for each run-time extent, and that of a value a `Size`.
StaticShape = tuple[int, ...]
Shape = tuple[Dim, ...]
Shaped = TensorType | VectorType | MemRefType

INDEX = IndexType()
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)

# Signed integers are spelled signless (i32), so that upstream ops accept them.
_ELEMENT_TYPES: dict[np.dtype, Attribute] = {
    BOOL: builtin.i1,
    **{np.dtype(f"i{size}"): IntegerType(8 * size) for size in (1, 2, 4, 8)},
    **{np.dtype(f"u{size}"): IntegerType(8 * size, Signedness.UNSIGNED) for size in (1, 2, 4, 8)},
    np.dtype(np.float16): builtin.f16,
    np.dtype(np.float32): builtin.f32,
    np.dtype(np.float64): builtin.f64,
}
_DTYPES = {type: dtype for dtype, type in _ELEMENT_TYPES.items()}
_DTYPES_BY_IDENTITY = {id(type): dtype for type, dtype in _DTYPES.items()}


def is_supported(dtype: np.dtype) -> bool:
    """Whether the IR can hold a dtype. A complex one counts: it becomes a pair of floats."""
    return part_dtype(dtype) in _ELEMENT_TYPES or (is_bfloat16(dtype) and dtype.isnative)


def part_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of `array.real`."""
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def element_type(dtype: np.dtype) -> Attribute:
    return builtin.bf16 if is_bfloat16(dtype) else _ELEMENT_TYPES[dtype]


def element_of(type: Attribute) -> Attribute:
    return type.element_type if isinstance(type, Shaped) else type


def dtype_of(type: Attribute) -> np.dtype:
    """The dtype of a scalar type, or of a shaped type's elements."""
    element = element_of(type)
    if (dtype := _DTYPES_BY_IDENTITY.get(id(element))) is not None:  # hashing a type is slow
        return dtype
    if element == builtin.bf16:
        return dtype_named("bfloat16")
    if element not in _DTYPES:
        raise VerifyException(f"{element} is not an element type of the tenfold dialect")
    return _DTYPES[element]


def shape_of(type: Attribute) -> StaticShape:
    return type.get_shape() if isinstance(type, Shaped) else ()


def extents_of(value: SSAValue) -> Shape:
    """The shape of a scalar or a tensor, with a `Size` for each `?` of its type.

    An op that changes shapes has a `shape`, or a `model_of` that names a value of the same shape.
    Any other op's result is like its first operand.
    """
    shape = shape_of(value.type)
    while DYNAMIC_INDEX in shape:
        if not hasattr(op := value.owner, "operands"):
            raise VerifyException(f"{value.type} must come from an op that gives its extents")
        if (own := getattr(op, "shape", None)) is not None:  # asked once, since it may recurse
            return own
        value = op.model_of(value) if hasattr(op, "model_of") else op.operands[0]
    return shape


def tensor_type(dtype: np.dtype, shape: Shape) -> TensorType:
    return _tensor_type(dtype, shape if is_static(shape) else static_shape(shape))


@lru_cache(maxsize=1024)
def _tensor_type(dtype: np.dtype, shape: StaticShape) -> TensorType:
    return TensorType(element_type(dtype), shape)


@lru_cache(maxsize=1024)
def vector_type(dtype: np.dtype, shape: StaticShape) -> VectorType:
    return VectorType(element_type(dtype), shape)


def with_dtype(type: Attribute, dtype: np.dtype) -> Attribute:
    """The scalar, tensor or vector type that is like `type` but holds `dtype`."""
    if isinstance(type, TensorType):
        return tensor_type(dtype, type.get_shape())
    if isinstance(type, VectorType):
        return vector_type(dtype, type.get_shape())
    return element_type(dtype)


def number_attribute(number: np.generic) -> Attribute:
    type = element_type(number.dtype)
    if isinstance(type, IntegerType):
        return IntegerAttr(int(number.item()), type, truncate_bits=True)
    assert isinstance(type, builtin.AnyFloat)
    return FloatAttr(float(number.item()), type)


def attribute_number(attribute: Attribute) -> np.generic:
    if not isinstance(attribute, IntegerAttr | FloatAttr):
        raise VerifyException(f"{attribute} is not a number")
    return np.array([attribute.value.data]).astype(dtype_of(attribute.type)).flat[0]
