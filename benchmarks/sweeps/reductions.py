"""Reductions, scans, searches and matrix-vector products, over sizes, axes, layouts and dtypes."""

import math
from collections.abc import Callable, Iterator

import numpy as np

Case = tuple[str, Callable, tuple]

DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "u8": np.uint8, "bool": np.bool_}

FUNCTIONS = {
    "sum": np.sum,
    "mean": np.mean,
    "std": np.std,
    "max": np.max,
    "argmax": np.argmax,
    "argmin": np.argmin,
    "any": np.any,
    "all": np.all,
    "prod": np.prod,
    "cumsum": np.cumsum,
    "norm": np.linalg.norm,
    "count_nonzero": np.count_nonzero,
}

# The function, the dtype, the shape, the axis, and "F" for Fortran order.
REDUCTIONS = [
    *(("sum", "f32", (n,), None) for n in (1, 1000, 100_003, 10**8)),
    *(("sum", dtype, (4_000_037,), None) for dtype in ("f64", "i32", "u8", "bool")),
    *(("sum", "f32", (2001, 2003), axis) for axis in (0, 1)),
    *(("sum", "f32", (2001, 2003), axis, "F") for axis in (0, 1)),
    *(("sum", "f64", (3_000_000 // n, n), axis) for n in (3, 7, 50) for axis in (0, 1)),
    *(("sum", "f64", (n, 3_000_000 // n), axis) for n in (3, 7, 50) for axis in (0, 1)),
    *(("sum", "f32", (101, 203, 205), axis) for axis in (0, 1, 2, (0, 1), (0, 2), (1, 2))),
    ("sum", "f32", (101, 103), 0),
    ("sum", "u8", (1080, 1920, 3), (0, 1)),
    ("sum", "i32", (2001, 2003), 0),
    ("mean", "u8", (1080, 1920, 3), 2),
    ("mean", "f32", (50_000, 7, 11), 1),
    *(("std", "f64", (2001, 2003), axis) for axis in (None, 0, 1)),
    *(("max", dtype, (100_003,), None) for dtype in ("f32", "f64", "i32", "u8")),
    *(("max", "f32", (2001, 2003), axis) for axis in (0, 1)),
    *(("max", "u8", (100_003, 50), axis) for axis in (0, 1)),
    *(("argmax", "f32", (n,), None) for n in (100, 50_257, 30_000_000)),
    *(("argmin", dtype, (1_000_003,), None) for dtype in ("f64", "i32", "u8")),
    *(("argmax", "f32", (2001, 2003), axis) for axis in (None, 0, 1)),
    *(("argmin", "f64", (3_000_000 // n, n), 1) for n in (7, 50)),
    ("argmax", "f32", (100_001, 5), None),
    ("argmax", "bool", (4_000_037,), None),
    *((name, "bool", (4_000_037,), None) for name in ("any", "all")),
    *(("any", "bool", (2001, 2003), axis) for axis in (0, 1)),
    ("all", "f32", (500_000, 7), 1),
    ("prod", "f64", (1_000_003,), None),
    ("prod", "i32", (2001, 2003), 0),
    *(("cumsum", dtype, (1_000_003,), None) for dtype in ("f32", "i32")),
    *(("cumsum", "f64", (1001, 1003), axis) for axis in (0, 1)),
    *(("cumsum", "f32", (300_000, 7), axis) for axis in (0, 1)),
    *(("norm", "f64", (n,), None) for n in (10_007, 4_000_037)),
    ("norm", "f32", (1_000_000, 3), 1),
    *(("count_nonzero", dtype, (4_000_037,), None) for dtype in ("f32", "u8", "bool")),
    ("count_nonzero", "bool", (2001, 2003), 0),
]

MATRICES = [(100, 100), (768, 768), (3072, 768), (50_257, 768), (500_000, 7), (7, 500_000)]


def array(dtype: str, shape: tuple[int, ...], order: str = "C") -> np.ndarray:
    """Random numbers, which repeat after a million: that is quicker to make."""
    normal = np.random.default_rng(0).standard_normal(min(math.prod(shape), 1_000_003))
    values = {"bool": normal > 0, "i32": normal * 1000, "u8": np.abs(normal) * 40}.get(
        dtype, normal
    )
    return np.asarray(np.resize(values.astype(DTYPES[dtype]), shape), order=order)


def describe(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def reduction(
    name: str, dtype: str, shape: tuple[int, ...], axis: object, order: str = "C"
) -> Case:
    function, x = FUNCTIONS[name], array(dtype, shape, order)
    label = f"{name} {describe(dtype, shape)}{' F' if order == 'F' else ''}"
    return (
        f"{label}{'' if axis is None else f' axis={axis}'}",
        lambda x: function(x, axis=axis),
        (x,),
    )


def cases() -> Iterator[Case]:
    for case in REDUCTIONS:
        yield reduction(*case)
    unanimous = np.zeros(4_000_037, bool)  # so that no search can end early
    yield "any bool[4000037], all false", lambda x: x.any(), (unanimous,)
    for n in (1000, 100_003, 10_000_019):
        x, y = array("f32", (n,)), array("f32", (n,))
        yield f"dot f32[{n}]", lambda x, y: np.dot(x, y), (x, y)
    for rows, columns in MATRICES:
        a, label = array("f32", (rows, columns)), describe("f32", (rows, columns))
        yield f"A @ v {label}", lambda a, v: a @ v, (a, array("f32", (columns,)))
        yield f"v @ A {label}", lambda v, a: v @ a, (array("f32", (rows,)), a)
    x = array("f32", (1_000_003,))
    for label, mask in ("half", x > 0), ("sparse", x > 3):
        yield f"flatnonzero bool[1000003], {label}", lambda mask: np.flatnonzero(mask), (mask,)
    yield "flatnonzero(x > 0) f32[1000003]", lambda x: np.flatnonzero(x > 0), (x,)
    yield "x[x > 0] f32[1000003]", lambda x: x[x > 0], (x,)
    yield "x[x > 3] f32[1000003]", lambda x: x[x > 3], (x,)
