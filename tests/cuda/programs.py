"""A small program for each way in which the CUDA passes lay work over threads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from comparing import BFLOAT16, normal, sample

import tenfold


@dataclass(frozen=True)
class Program:
    function: Callable
    arguments: tuple
    sign: str
    """A pattern in its target stage, which shows that it gets the mapping that it is here for."""
    ulps: int = 0

    def lower(self, arch=None):
        return tenfold.compile(self.function).lower(*self.arguments, target="cuda", arch=arch)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def folds(x, axis):
    return x.sum(axis), x.max(axis), x.argmin(axis), (x > 8).any(axis)


def through_scalars(x, y, scale):
    spread = (x.max() - x.min()) * scale
    return y * spread + x[0], y[x.argmax()], y[: x.argmin()].sum(), spread


def add_at(counts, places, weights):
    np.add.at(counts, places, weights)


def put(x, places, values):
    x[places] = values


def _elementwise(dtype, vector):
    arguments = sample(1027, dtype), sample(1027, dtype, seed=1)
    return Program(lambda a, b: a * b + a, arguments, rf"transfer_write .*vector<{vector}>")


def _transpose(dtype, rows, columns):
    arguments = sample((rows, columns), dtype), sample((columns, rows), dtype, seed=1)
    return Program(lambda a, b: a + b.T, arguments, "%staged.* = tenfold.gpu.shared")


PLACES = np.abs(sample(300, np.int32)) - 4
EXCHANGE = "tenfold.gpu.(exchange|all_reduce)"
PARTIAL = "%partial = memref.alloc"

PROGRAMS = {
    "bools": _elementwise(bool, r"\d+xi1"),
    "bytes": _elementwise(np.int8, "16xi8"),
    "float16": _elementwise(np.float16, "8xf16"),
    "bfloat16": _elementwise(BFLOAT16, "8xbf16"),
    "float32": _elementwise(np.float32, "4xf32"),
    "float64": _elementwise(np.float64, "2xf64"),
    "mixed widths": Program(
        lambda a, b: (a * b, a > 3), (sample(515, np.uint8), sample(515)), "vector<2xui8>"
    ),
    "broadcasts": Program(
        lambda a, b, c: a * b + c,
        (sample((5, 1, 37)), sample((7, 1)), sample((5, 7, 37))),
        "arith.divui",
    ),
    "pixels": Program(
        lambda image, mean: image / np.float32(255) - mean,
        (sample((13, 23, 3), np.uint8), normal(3, np.float32)),
        r"vector<\d+x3xf32>",
    ),
    "small matrices": Program(
        lambda a, b: a @ b, (sample((70, 3, 3)), sample((70, 3, 3), seed=1)), "arith.mulf"
    ),
    "transposed bytes": _transpose(np.int8, 67, 131),
    "transposed float32": _transpose(np.float32, 33, 95),
    "transposed float64": _transpose(np.float64, 65, 31),
    "batch of transposes": Program(
        lambda a, b, c: a + b.mT * c.mT,
        (sample((3, 35, 37)), sample((3, 37, 35), np.float32), sample((3, 37, 35), np.int16)),
        "%staged_1 = tenfold.gpu.shared",
    ),
    "row folds": Program(lambda x: folds(x, 1), (sample((37, 301), np.float32),), EXCHANGE),
    "column folds": Program(
        lambda x: folds(x, 0), (sample((301, 37), np.float32),), EXCHANGE + ".*vector"
    ),
    "narrow folds": Program(
        lambda x: (x.min(1), x.max(0), np.bitwise_xor.reduce(x, 1)),
        (sample((70, 1500), np.int8),),
        EXCHANGE + ".*i8",
    ),
    "fold over two axes": Program(
        lambda x: x[:, 1:, 2:].sum((1, 2)), (sample((9, 12, 45)),), EXCHANGE
    ),
    "split of everything": Program(lambda x: folds(x, None), (sample(20_011),), PARTIAL),
    "split rows": Program(lambda x: x.sum(1), (sample((3, 33_001), np.float32),), PARTIAL),
    "split columns": Program(lambda x: x.sum(0), (sample((1301, 21), np.float32),), PARTIAL),
    "split terms": Program(
        lambda x: x.max(1).sum(), (sample((301, 70)),), "%partial_1 = memref.alloc"
    ),
    "a row for each term": Program(
        lambda x: x.max(2).sum(1), (sample((260, 5, 129), np.float32),), PARTIAL
    ),
    "unmerged rows": Program(softmax, (normal((2, 33_001), np.float32),), PARTIAL, ulps=8),
    "row buffers": Program(softmax, (normal((19, 301), np.float32),), "%row = .*shared", ulps=8),
    "row scans": Program(
        lambda x: (x.cumsum(1), np.maximum.accumulate(x, 1)), (sample((9, 777)),), EXCHANGE
    ),
    "column scans": Program(lambda x: x.cumsum(0), (sample((130, 37), np.int32),), EXCHANGE),
    "scan in order": Program(lambda x: x.cumprod(1), (normal((300, 41)),), "scf.for %turn"),
    "gathered elements": Program(lambda x, i: x[i] * 2, (sample(9), PLACES), "tenfold.gather"),
    "gathered rows": Program(lambda x, i: x[i], (sample((9, 37)), PLACES), "tenfold.clamp"),
    "scatter": Program(put, (sample(9), PLACES, sample(300, seed=1)), "tenfold.clamp"),
    "scattered sums": Program(add_at, (sample(9), PLACES, sample(300, seed=1)), "tenfold.clamp"),
    "scalars": Program(through_scalars, (sample(70), sample(90), 0.5), "tenfold.gpu.scalar"),
}
