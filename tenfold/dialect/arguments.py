"""What a function's attributes say of its arguments and results, beyond their types.

    func.func @f(%z: memref<8x2xf32> {tenfold.dtype = "<c8", tenfold.written}, %x: memref<8xf32>)
        -> (memref<8x2xf32> {tenfold.dtype = "<c8"})
        attributes {tenfold.may_overlap = [[0 : i64, 1 : i64]]}

All of them are optional. With the types, they give a program's whole calling convention.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.types import dtype_of, is_supported, shape_of
from tenfold.runtime.dtypes import dtype_named, name_of

_DTYPE, _MAY_OVERLAP = "tenfold.dtype", "tenfold.may_overlap"

Dictionaries = ArrayAttr[DictionaryAttr] | None


class Flag(Enum):
    """A unit attribute of an argument."""

    WRITTEN = "tenfold.written"
    """The program writes to it."""
    UNALIGNED = "tenfold.unaligned"
    """On a GPU, its buffer may not start at a multiple of 16 bytes, as the others' do."""
    ALIGNED = "tenfold.aligned"
    """The code relies on such a start, so each call checks it."""

    def set(self, function: FuncOp, numbers: Iterable[int]) -> None:
        entries = dict.fromkeys(numbers, UnitAttr())
        function.arg_attrs = _updated(function.arg_attrs, len(function.args), self.value, entries)

    def of(self, function: FuncOp) -> frozenset[int]:
        """The numbers of the arguments that have the flag."""
        entries = enumerate(function.arg_attrs or ())
        return frozenset(number for number, entry in entries if self.value in entry.data)


def _updated(
    old: Dictionaries, count: int, key: str, entries: Mapping[int, Attribute]
) -> Dictionaries:
    if not entries:
        return old
    dictionaries = list(old or [DictionaryAttr({})] * count)
    for number, value in entries.items():
        dictionaries[number] = DictionaryAttr({**dictionaries[number].data, key: value})
    return ArrayAttr(dictionaries)


def set_dtypes(function: FuncOp, inputs: Sequence[np.dtype], outputs: Sequence[np.dtype]) -> None:
    """Record the dtypes that element types do not give: complex, byte-swapped or viewed ones."""
    type = function.function_type
    function.arg_attrs = _described(function.arg_attrs, type.inputs.data, inputs)
    function.res_attrs = _described(function.res_attrs, type.outputs.data, outputs)


def _described(
    old: Dictionaries, types: Sequence[Attribute], dtypes: Sequence[np.dtype]
) -> Dictionaries:
    pairs = enumerate(zip(types, dtypes, strict=False))
    entries = {n: StringAttr(name_of(dtype)) for n, (t, dtype) in pairs if dtype != dtype_of(t)}
    return _updated(old, len(types), _DTYPE, entries)


def argument_dtypes(function: FuncOp) -> list[np.dtype]:
    """Each argument's dtype. One that is wider than its element type takes up the last axis."""
    return _dtypes(function.arg_attrs, function.function_type.inputs.data)


def result_dtypes(function: FuncOp) -> list[np.dtype]:
    return _dtypes(function.res_attrs, function.function_type.outputs.data)


def _dtypes(dictionaries: Dictionaries, types: Sequence[Attribute]) -> list[np.dtype]:
    dtypes = list(map(dtype_of, types))
    for number, (entry, type) in enumerate(zip(dictionaries or (), types, strict=False)):
        if _DTYPE in entry.data:
            dtypes[number] = _checked(entry.data[_DTYPE], type)
    return dtypes


def _checked(name: Attribute, type: Attribute) -> np.dtype:
    with suppress(TypeError, ValueError, SyntaxError):
        if isinstance(name, StringAttr):
            dtype, unit = dtype_named(name.data), dtype_of(type).itemsize
            pieces, rest = divmod(dtype.itemsize, unit)
            is_whole = pieces == 1 and dtype.kind != "c"
            fits = not rest and (is_whole or (pieces > 1 and shape_of(type)[-1:] == (pieces,)))
            if fits and is_supported(dtype.newbyteorder("=")):
                return dtype
    raise VerifyException(f"{_DTYPE} = {name} is not a dtype that {type} can hold")


def set_overlaps(function: FuncOp, pairs: Iterable[tuple[int, int]]) -> None:
    """Record the pairs of arguments that may share memory. Any other pair does not."""
    if listed := [ArrayAttr(IntegerAttr(number, i64) for number in pair) for pair in pairs]:
        function.attributes[_MAY_OVERLAP] = ArrayAttr(listed)


def overlaps_of(function: FuncOp) -> dict[SSAValue, list[SSAValue]]:
    """The other arguments that may share memory with each argument."""
    arguments = dict(enumerate(function.args))
    others: dict[SSAValue, list[SSAValue]] = {}
    pairs = function.attributes.get(_MAY_OVERLAP, ArrayAttr([]))
    for pair in pairs if isinstance(pairs, ArrayAttr) else [pairs]:
        numbers = pair if isinstance(pair, ArrayAttr) else []
        found = [arguments.get(n.value.data) for n in numbers if isinstance(n, IntegerAttr)]
        if len(found) != 2 or found[0] is None or found[1] is None:
            raise VerifyException(f"{_MAY_OVERLAP} must list pairs of argument numbers: {pairs}")
        others.setdefault(found[0], []).append(found[1])
        others.setdefault(found[1], []).append(found[0])
    return others
