"""The state of NumPy's and Python's random generators, as generated code sees it.

Each class wraps the address of one kind of generator object, in the function that is being emitted.
Its `offsets` finds the fields in a sample object, and gives None for a layout that is not known.
"""

from __future__ import annotations

import ctypes
import math
import random
import struct
from typing import Any

import numpy as np

from tenfold.llvm.builder import Function, LValue, Value
from tenfold.llvm.operations import advance, item, select, sqrt
from tenfold.llvm.types import BOOL, F64, I32, I64, POINTER, U32, U64, Type
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.python_api import Object

FOREIGN = "c."
"""Marks a function of NumPy's or of libm's. LLVM would rewrite those whose names it knows."""
GAUSS_NEXT = "gauss_next"

# NumPy's `bitgen_t` is a state and four functions of it.
_BITGEN_BYTES, _NEXT_DOUBLE = 40, 3
# The Mersenne Twister: the words in its state, the distance to the one it mixes in, and its matrix.
_WORDS, _LAG, _MATRIX = 624, 397, 0x9908B0DF


def _offset_in(owner: Any, content: bytes) -> int | None:
    offset = ctypes.string_at(id(owner), type(owner).__basicsize__).find(content)
    return None if offset < 0 else offset


class Stream:
    """A generator in generated code."""

    CLASS: type

    def __init__(self, generator: Value, *offsets: int) -> None:
        self.function: Function = generator.function
        self.generator = generator
        self._fields = [advance(generator, offset) for offset in offsets]

    @classmethod
    def offsets(cls) -> tuple[int | None, ...]:
        raise NotImplementedError

    def uniform(self) -> Value:
        """The next float in [0, 1)."""
        raise NotImplementedError

    def require(self, condition: Value) -> None:
        """Leave the draw to Python unless this holds. Nothing may have been drawn yet."""
        with self.function.when(~condition, rarely=True):
            self.function.ret(0)

    def math(self, name: str, *operands: Value) -> Value:
        """A function of libm's, whose last bits may differ from those of tenfold's own."""
        return self.function.call(FOREIGN + name, F64, *operands)

    def exponential(self) -> Value:
        """A standard exponential, by inversion."""
        return -self.math("log", 1.0 - self.uniform())


class NumpyStream(Stream):
    """A `np.random.Generator`, which holds a copy of its bit generator's `bitgen_t`."""

    CLASS: type = np.random.Generator
    MASKS_INTEGERS = False
    """Whether bounded integers come from masked rejection, and not from Lemire's method."""

    @classmethod
    def offsets(cls) -> tuple[int | None, ...]:
        sample = cls.CLASS(bits := np.random.PCG64(0))
        bitgen = ctypes.string_at(bits.ctypes.bit_generator, _BITGEN_BYTES)
        has_lock = _offset_in(sample, struct.pack("P", id(bits.lock))) is not None
        return (_offset_in(sample, bitgen) if has_lock else None,)

    def uniform(self) -> Value:
        state, step = (item(self._fields[0], n, POINTER).get() for n in (0, _NEXT_DOUBLE))
        return self.function.call(step, F64, state)

    def exported(self, name: str, result: Type, *parameters: Value | int) -> Value:
        """A distribution from NumPy's C interface, which is in numpy/random/distributions.h."""
        return self.function.call(f"{FOREIGN}random_{name}", result, self._fields[0], *parameters)

    def between(self, low: Value, high: Value) -> Value:
        """An int64 from `low` to `high`, which is included."""
        out = self.function.stack_slot(I64)
        masks = self.function.constant(U32, self.MASKS_INTEGERS)
        parameters = self._fields[0], low, high - low, 1, masks, out.address
        self.function.call_void(f"{FOREIGN}random_bounded_uint64_fill", *parameters)
        return out.get()


class LegacyStream(NumpyStream):
    """A `np.random.RandomState`. NumPy has frozen its algorithms, and exports few of them."""

    CLASS = np.random.RandomState
    MASKS_INTEGERS = True

    @classmethod
    def offsets(cls) -> tuple[int | None, ...]:
        sample = np.random.RandomState(np.random.PCG64(0))
        sample.standard_normal()
        spare = sample.get_state(legacy=False)["gauss"]
        return *super().offsets(), _offset_in(sample, struct.pack("id", 1, spare))

    def normal(self) -> Value:
        """Marsaglia's polar method. It gives two, of which the generator keeps one."""
        function = self.function
        has_spare, spare = LValue(self._fields[1], I32), item(self._fields[1], 1, F64)
        result = function.variable(spare.get())
        spare.set(0.0)
        has_spare.set((needs_pair := has_spare.get() == 0).to(I32))
        with function.when(needs_pair):
            with function.loop() as exit_if:
                x, y = (2.0 * self.uniform() - 1.0 for _ in range(2))
                square = x * x + y * y
                exit_if((square < 1.0) & (square != 0.0))
            stretch = sqrt(-2.0 * self.math("log", square) / square)
            spare.set(stretch * x)
            result.set(stretch * y)
        return result.get()

    def gamma(self, shape: Value) -> Value:
        """A standard gamma variate, for a positive shape."""
        function, result = self.function, self.function.variable(shape)
        with function.when(shape == 1.0):
            result.set(self.exponential())
        with function.when(shape < 1.0), function.loop() as exit_if:
            u, e = self.uniform(), self.exponential()
            base, limit = function.variable(u), function.variable(e)
            with function.when(u > 1.0 - shape):
                tail = -self.math("log", (1.0 - u) / shape)
                base.set(1.0 - shape + shape * tail)
                limit.set(e + tail)
            result.set(self.math("pow", base.get(), 1.0 / shape))
            exit_if(result.get() <= limit.get())
        with function.when(shape > 1.0):  # Marsaglia and Tsang
            d = shape - 1 / 3
            c = 1.0 / sqrt(9.0 * d)
            with function.loop() as exit_if:
                with function.loop() as keep_if:
                    root = 1.0 + c * (z := self.normal())
                    keep_if(root > 0.0)
                cube, u = root * root * root, self.uniform()
                result.set(d * cube)
                exit_if(u < 1.0 - 0.0331 * (z * z) * (z * z))
                bound = 0.5 * z * z + d * (1.0 - cube + self.math("log", cube))
                exit_if(self.math("log", u) < bound)
        return result.get()

    def binomial(self, trials: Value, chance: Value) -> Value:
        """By inversion, which NumPy uses up to a mean of 30."""
        function, n = self.function, trials.to(F64)
        p = select(chance <= 0.5, chance, 1.0 - chance)
        q, mean = 1.0 - p, n * p
        self.require((mean <= 30.0) & (trials < 2**53))
        first = self.math("exp", n * self.math("log", q))
        far = mean + 10.0 * sqrt(mean * q + 1.0)
        most = select(n < far, n, far).to(I64)
        with function.loop() as exit_if:
            count, left, mass = map(function.variable, (trials.like(0), self.uniform(), first))
            with function.loop() as stop_if:
                stop_if(~(left.get() > mass.get()))
                count.set(k := count.get() + 1)
                stop_if(k > most)
                left.set(left.get() - mass.get())
                mass.set((trials - k + 1).to(F64) * p * mass.get() / (k.to(F64) * q))
            exit_if(count.get() <= most)
        return select(chance <= 0.5, count.get(), trials - count.get())


class PythonStream(Stream):
    """A `random.Random`, which is a Mersenne Twister. Its only lock is the GIL."""

    CLASS = random.Random

    @classmethod
    def offsets(cls) -> tuple[int | None, ...]:
        sample = random.Random(0)
        sample.getrandbits(32)
        *words, position = sample.getstate()[1]
        return (_offset_in(sample, struct.pack(f"i{_WORDS}I", position, *words)),)

    def _word(self) -> Value:
        position, words = LValue(self._fields[0], I32), advance(self._fields[0], 1, I32)
        with self.function.when(position.get() >= _WORDS, rarely=True):
            self.function.call_void(self._twist(), words)
            position.set(0)
        word = item(words, position.get(), U32).get()
        position.set(position.get() + 1)
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        return (word ^ (word >> 18)).to(U64)

    def _twist(self) -> str:
        """The function that makes the next words. Within each of its loops no index wraps."""
        function = self.function.module.define("twist", None, [POINTER], attributes="noinline")
        for start, stop in ((0, _WORDS - _LAG), (_WORDS - _LAG, _WORDS - 1), (_WORDS - 1, _WORDS)):
            with function.count(start, stop, may_transform=True) as i:
                own, after, far = (
                    item(function.parameters[0], i + ((start + step) % _WORDS - start), U32)
                    for step in (0, 1, _LAG)
                )
                joined = (own.get() & 0x80000000) | (after.get() & 0x7FFFFFFF)
                own.set(far.get() ^ (joined >> 1) ^ (-(joined & 1) & _MATRIX))
        return function.name

    def uniform(self) -> Value:
        high, low = self._word() >> 5, self._word() >> 6
        return (high << 26 | low).to(I64).to(F64) * 2.0**-53

    def bits(self, count: Value) -> Value:
        """`getrandbits`, for 1 to 63 of them."""
        count, bits = count.to(U64), self.function.variable(self._word())
        self.function.branch(
            count <= 32,
            lambda: bits.set(bits.get() >> (32 - count)),
            lambda: bits.set(bits.get() | self._word() >> (64 - count) << 32),
        )
        return bits.get().to(I64)

    def below(self, limit: Value) -> Value:
        """An int from 0 up to a limit, by rejection."""
        self.require(limit > 0)
        zeros = self.function.call("llvm.ctlz.i64", I64, limit, self.function.constant(BOOL, 1))
        with self.function.loop() as exit_if:
            exit_if((bits := self.bits(64 - zeros)) < limit)
        return bits

    def normal(self) -> Value:
        """`gauss`: the method of Box and Muller. It gives two, and keeps one as an attribute."""
        function, generator = self.function, Object(self.generator)
        name, none = Object(function.symbol(GAUSS_NEXT)), python_api.singleton(function, None)
        (spare := generator.attribute(name)).drop()  # the generator still holds it
        result = function.stack_slot(F64)

        def make_pair() -> None:
            angle = self.uniform() * math.tau
            radius = sqrt(-2.0 * self.math("log", 1.0 - self.uniform()))
            result.set(self.math("cos", angle) * radius)
            generator.set_attribute(name, y := python_api.new_float(self.math("sin", angle) * radius))
            y.drop()

        def take_spare() -> None:
            self.require(spare.type == python_api.singleton(function, float).pointer.to(I64))
            result.set(LValue(spare.payload, F64).get())
            generator.set_attribute(name, none)

        function.branch(spare.pointer == none.pointer, make_pair, take_spare, likely=False)
        return result.get()

    def normal_by_ratio(self) -> Value:
        """`normalvariate`: the ratio of uniforms, of Kinderman and Monahan."""
        with self.function.loop() as exit_if:
            u, v = self.uniform(), 1.0 - self.uniform()
            z = random.NV_MAGICCONST * (u - 0.5) / v  # type: ignore[attr-defined]
            exit_if(z * z / 4.0 <= -self.math("log", v))
        return z
