"""Random arguments: descriptions of arrays in every layout, and the arrays that they describe."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from fuzz.guard_pages import guarded_pages
from op_table import values as awkward_values

DTYPES = (
    *("float64", "float32", "int64", "int32") * 3,
    *("bool", "int8", "uint8", "int16", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "complex64", "complex128"),
)
MAX_ELEMENTS = 300_000

# Around the widths of vectors and tiles, and beyond the sizes at which threads start.
_SMALL = (3, 5, 2, 4, 1, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 33, 40)
_LARGE = (64, 65, 100, 127, 130, 257, 300, 515, 1030, 4099, 9001, 70_001, 140_003)


def dtype_named(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


@dataclass(frozen=True)
class Array:
    shape: tuple
    dtype: str
    seed: int = 0
    contents: str = "small"
    order: tuple = ()
    """The axes, from the outermost in memory. Empty for C order."""
    steps: tuple = ()
    """For each axis, in units of what a dense array would have. With 0 it is broadcast."""
    gap: int = 0
    """Elements between one innermost run and the next."""
    quirk: str = ""
    at_start: bool = False
    """Which of its two ends touches a guard page."""

    def build(self):
        """The array, and all the memory around it."""
        dtype, rank = dtype_named(self.dtype), len(self.shape)
        steps, strides, stride = self.steps or (1,) * rank, [0] * rank, dtype.itemsize
        for position, axis in enumerate(reversed(self.order or range(rank))):
            strides[axis] = stride * steps[axis]
            stride *= max(self.shape[axis] * abs(steps[axis]), 1) + (0 if position else self.gap)
        reaches = [max(n - 1, 0) * s for n, s in zip(self.shape, strides, strict=True)]
        below, span = -sum(min(r, 0) for r in reaches), sum(map(abs, reaches)) + dtype.itemsize
        shift = int(self.quirk == "unaligned")
        memory = guarded_pages(span + shift)
        start = shift if self.at_start else memory.size - span - shift
        stored = dtype.newbyteorder() if self.quirk == "swapped" and dtype.kind != "V" else dtype
        array = np.ndarray(self.shape, stored, memory, start + below, strides)
        array[...] = self._values(dtype)
        array.flags.writeable = 0 not in steps and self.quirk != "read-only"
        return array, memory

    def _values(self, dtype):
        random = np.random.default_rng(self.seed)
        if dtype.kind == "c":
            values = np.empty(self.shape, dtype)
            values.real = self._values(values.real.dtype)
            values.imag = replace(self, seed=self.seed + 1)._values(values.real.dtype)
            return values
        if dtype.kind == "b":
            return random.random(self.shape) < 0.5
        if self.contents == "small":
            return random.integers(0 if dtype.kind == "u" else -9, 10, self.shape).astype(dtype)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            values = random.integers(limits.min, limits.max, self.shape, dtype, endpoint=True)
        else:
            values = np.asarray(random.normal(0, 3, self.shape)).astype(dtype)
        if self.contents == "awkward":
            awkward = random.choice(awkward_values(dtype), self.shape)
            return np.where(random.random(self.shape) < 0.3, awkward, values)
        return values


def _extents(choices):
    extents = [choices.pick(_SMALL) for _ in range(3)]
    for _ in range(choices.pick([0, 0, 0, 0, 1, 1, 2])):
        extents[choices.pick(range(3))] = choices.pick(_LARGE)
    if choices.chance(3):
        extents[choices.pick(range(3))] = 0
    return extents


def _array(choices, extents, usual_dtype):
    shape = [
        1 if choices.chance(6) else extents[axis]
        for axis in choices.pick([(0, 1), (1,), (0, 1), (1, 0), (1, 2), (0,), (0, 0), (2, 0, 1)])
    ]
    if choices.chance(8):
        shape = choices.pick([[], [2, *shape], [shape[0], 3, *shape[1:], 2]])
    while np.prod(np.maximum(shape, 1)) > MAX_ELEMENTS:
        shape.pop(0)
    array = Array(
        tuple(shape),
        choices.pick(DTYPES) if choices.chance(35) else usual_dtype,
        choices.pick(range(100)),
        choices.pick(["small", "small", "any", "awkward"]),
        at_start=choices.chance(30),
    )
    if choices.chance(25):
        array = replace(array, order=choices.permutation(len(shape)))
    if choices.chance(25):
        steps = tuple(choices.pick([1, 1, -1, 2, 1, 3, -2, 5, 0]) for _ in shape)
        array = replace(array, steps=steps, gap=choices.pick([0, 1, 3]))
    if choices.chance(8):
        array = replace(array, quirk=choices.pick(["unaligned", "swapped", "read-only"]))
    return array


def draw_arguments(choices):
    """By name: an `Array`, or an expression, which may be a view of an earlier argument."""
    extents, dtype = _extents(choices), choices.pick(DTYPES)
    arguments = {name: _array(choices, extents, dtype) for name in "abc"[: choices.pick([2, 1, 3])]}
    if arguments["a"].shape and choices.chance(15):
        arguments["d"] = choices.pick(["a", "a[::-1]", "a.T", "a[1:]", "a[..., ::2]", "a[:1]"])
    arguments["p"] = choices.pick(["1", "2", "3", "0", "5"])
    arguments["q"] = choices.pick(["1.5", "-0.25", "3.0", "0.0", "0.1"])
    return arguments


def resized(arguments, growth):
    """With other contents and other sizes, mostly such that the same machine code serves."""

    def resize(array):
        shape = tuple(n + growth if n > 4 else n for n in array.shape)
        return replace(array, shape=shape, seed=array.seed + 100, at_start=not array.at_start)

    return {name: resize(a) if isinstance(a, Array) else a for name, a in arguments.items()}


def build(arguments):
    """The values by name, and the memory that the arrays lie in."""
    values, memories = {}, []
    for name, argument in arguments.items():
        if isinstance(argument, Array):
            values[name], memory = argument.build()
            memories.append(memory)
        else:
            values[name] = eval(argument, dict(values))
    return values, memories
