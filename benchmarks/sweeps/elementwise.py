"""Elementwise work at every size, in every layout and on every kind of number."""

from collections.abc import Callable, Iterator

import numpy as np

Case = tuple[str, Callable, tuple]

MILLION = 1_000_000


def _array(*shape: int, dtype: str = "f4", low: float = 1, high: float = 100) -> np.ndarray:
    """A short run of random numbers, repeated: drawing 10**8 would take longer than the sweep."""
    numbers = np.random.default_rng(len(shape)).uniform(low, high, 100_003)
    if np.dtype(dtype).kind == "c":
        numbers = numbers + 1j * numbers[::-1]
    return np.resize(numbers.astype(dtype), shape)


def _pair(*shape: int, dtype: str = "f4") -> tuple[np.ndarray, np.ndarray]:
    return _array(*shape, dtype=dtype), _array(*shape, dtype=dtype, low=2, high=50)


def _add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a + b


def _add_in_place(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a += b
    return a


def _fill_every_other(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a[::2] = b
    return a


def _applying(function: Callable) -> Callable:
    return lambda *arrays: function(*arrays)


def _permuting(*axes: int) -> Callable:
    return lambda a: a.transpose(axes).copy()


def _converting(dtype: str) -> Callable:
    return lambda a: a.astype(dtype)


def _sizes() -> Iterator[Case]:
    for size in (1, 100, 1000, 10_001, 30_000, 100_003, 300_000, 10**6, 10**7, 10**8):
        yield f"add {size}", _add, _pair(size)
    for size in (10, 10_000, MILLION):
        yield f"add in place {size}", _add_in_place, _pair(size, dtype="f8")
    for size in (10, 100_000, 10 * MILLION):
        yield f"copy {size}", lambda a: a.copy(), (_array(size),)
    yield "add int8 100000", _add, _pair(100_000, dtype="i1")
    yield "scale 10", lambda a, factor: a * factor, (_array(10), 2.5)
    yield "negate 10", lambda a: -a, (_array(10),)


def _layouts() -> Iterator[Case]:
    for side in (30, 300, 1024, 2001):
        a, b = _pair(side, side)
        yield f"add C and Fortran {side}x{side}", _add, (a, b.T)
    yield "add Fortran 2001x2001", _add, (a.T, b.T)
    yield "add in place transposed 2001x2001", _add_in_place, (a, b.T)
    yield "add windows 1999x1999", _add, (a[1:-1, 1:-1], b[2:, 2:])
    a, b = _pair(MILLION)
    for step in (2, 7, -1, -3):
        yield f"add step {step}", _add, (a[::step], b[::step])
    yield "store step 2", _fill_every_other, (a, b[: MILLION // 2])
    a = _array(1000, 1001)
    yield "add row", _add, (a, _array(1001))
    yield "add column", _add, (a, _array(1000, 1))
    yield "add outer", _add, (_array(1000, 1), _array(1001))
    for width in (2, 3, 5, 7, 9, 17):
        a = _array(100_000, width)
        yield f"add row of {width}", _add, (a, _array(width))
    for width in (3, 6):
        yield f"add column to {width}", _add, (_array(100_000, width), _array(100_000, 1))
    yield "add row of 5 uint8", _add, (_array(100_000, 5, dtype="u1"), _array(5, dtype="u1"))
    yield "copy 6 of 8 columns int16", lambda a: a[:, :6].copy(), (_array(100_000, 8, dtype="i2"),)


def _transposes() -> Iterator[Case]:
    for dtype in ("u1", "i2", "f4", "f8"):
        yield f"transpose {dtype} 1500x1100", _permuting(1, 0), (_array(1500, 1100, dtype=dtype),)
    for shape in ((64, 64), (1024, 1024), (200_000, 3), (3, 200_000), (100_000, 6), (6, 100_000)):
        yield f"transpose f4 {shape[0]}x{shape[1]}", _permuting(1, 0), (_array(*shape),)
    for axes in ((0, 2, 1), (1, 0, 2), (2, 1, 0), (2, 0, 1)):
        yield f"permute {axes}", _permuting(*axes), (_array(100, 110, 120),)
    yield "image to planes", _permuting(2, 0, 1), (_array(720, 1280, 3, dtype="u1"),)
    yield "planes to image", _permuting(1, 2, 0), (_array(3, 720, 1280, dtype="u1"),)
    yield "transpose batch of 8x8", _permuting(0, 2, 1), (_array(10_000, 8, 8),)


def _selections() -> Iterator[Case]:
    a, b = _pair(MILLION)
    yield "concatenate", lambda a, b: np.concatenate([a, b]), (a, b)
    yield "concatenate columns", lambda a, b: np.concatenate([a, b], axis=1), _pair(100_000, 5)
    yield "stack last", lambda a, b: np.stack([a, b], axis=-1), (a, b)
    yield "where", lambda mask, a, b: np.where(mask, a, b), (a > 50, a, b)
    yield "clip", lambda a: np.clip(a, 20, 70), (a,)
    yield "compare", lambda a, b: a < b, (a, b)
    yield "roll", lambda a: np.roll(a, 12345), (a,)
    indices = _array(100_000, dtype="i8", low=0, high=10_000)
    yield "take", lambda a, indices: np.take(a, indices), (a, indices)
    yield "take rows", lambda a, indices: a[indices], (_array(10_000, 32), indices)
    yield "take columns", lambda a, indices: a[:, indices], (_array(10, 10_000), indices)


def _types() -> Iterator[Case]:
    size = 100_000
    for source, target in (("f4", "f8"), ("f8", "i8"), ("i8", "f8"), ("u1", "f4"), ("f8", "f2")):
        yield f"astype {source} to {target}", _converting(target), (_array(size, dtype=source),)
    for dtype in ("i2", "i4", "i8"):
        yield f"floor_divide {dtype}", lambda a, b: a // b, _pair(size, dtype=dtype)
    for dtype in ("i4", "i8"):
        yield f"floor_divide {dtype} by 7", lambda a: a // 7, (_array(size, dtype=dtype),)
    yield "floor_divide by argument", lambda a, b: a // b, (_array(size, dtype="i4"), np.int32(7))
    yield "logical_and", lambda a, b: a & b, tuple(part > 25 for part in _pair(size))
    for function in (np.add, np.multiply, np.divide):
        yield f"{function.__name__} c8", _applying(function), _pair(size, dtype="c8")
    yield "multiply c16", _applying(np.multiply), _pair(size, dtype="c16")
    yield "absolute c8", _applying(np.absolute), (_array(size, dtype="c8"),)


def _functions() -> Iterator[Case]:
    for dtype in ("f4", "f8"):
        a, b = (_array(10_000, dtype=dtype, low=low, high=5) for low in (0.1, 0.5))
        for function in (np.sqrt, np.exp, np.log, np.sin, np.tanh, np.power):
            yield f"{function.__name__} {dtype}", _applying(function), (a, b)[: function.nin]


def cases() -> Iterator[Case]:
    for group in (_sizes, _layouts, _transposes, _selections, _types, _functions):
        yield from group()
