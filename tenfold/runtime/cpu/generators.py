"""The state of NumPy's and Python's random generators, as generated code sees it.

Each class wraps the address of one kind of generator object, in the function that is being emitted.
Its `offsets` finds the fields in a sample object, and gives None for a layout that is not known.
"""

from __future__ import annotations

import ctypes
import math
import random
import struct
import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tenfold.llvm.builder import Function, LValue, Value
from tenfold.llvm.operations import advance, item, select, sqrt, table
from tenfold.llvm.types import BOOL, F64, I32, I64, POINTER, U32, U64, Type
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.python_api import Object
from tenfold.runtime.cpu.twister import WORDS, Twister

FOREIGN = "c."
"""Marks a function of NumPy's or of libm's. LLVM would rewrite those whose names it knows."""
GAUSS_NEXT, TWISTER_STEP = "gauss_next", "twister_step"

# NumPy's `bitgen_t` is a state and four functions of it. Distributions use these three.
_BITGEN_BYTES, _STEPS = 40, (U64, U32, F64)


def _offset_in(owner: Any, content: bytes) -> int | None:
    offset = ctypes.string_at(id(owner), type(owner).__basicsize__).find(content)
    return None if offset < 0 else offset


@cache
def addresses() -> dict[str, int]:
    """The symbols that streams import: a name, and the function by which an MT19937 is known."""
    sample = np.random.MT19937(0)
    state, interface = sample.state["state"], sample.ctypes
    content = state["key"].tobytes() + struct.pack("i", state["pos"])
    is_known = ctypes.string_at(interface.state, len(content)) == content
    step = ctypes.cast(interface.next_uint32, ctypes.c_void_p).value or 0
    return {GAUSS_NEXT: id(sys.intern(GAUSS_NEXT)), TWISTER_STEP: step if is_known else 1}


def _leading_zeros(x: Value) -> Value:
    return x.function.call("llvm.ctlz.i64", x.type, x, x.function.constant(BOOL, 1))


def _next(bitgen: Value, type: Type) -> Value:
    """A bit generator's next uint64, uint32 or float."""
    state, step = (item(bitgen, n, POINTER).get() for n in (0, 1 + _STEPS.index(type)))
    return bitgen.function.call(step, type, state)


class Ziggurat(NamedTuple):
    """Where one of NumPy's ziggurats finds its layer, and its point in that, in a random word."""

    method: str
    layer_shift: int
    point_shift: int
    point_bits: int
    sign_bit: int | None = None


NORMAL = Ziggurat("standard_normal", 0, 9, 52, sign_bit=8)
EXPONENTIAL = Ziggurat("standard_exponential", 3, 11, 53)
_LAYERS = 256


@cache
def _tables(ziggurat: Ziggurat) -> tuple[list[float], list[float]]:
    """Each layer's step, and a point below which NumPy takes just one word.

    NumPy does not export them. They are measured with an SFC64, whose state sets its next word.
    """
    bits = np.random.SFC64(0)
    draw, state = getattr(np.random.Generator(bits), ziggurat.method), bits.state

    def probe(layer: int, point: int) -> tuple[float, bool]:
        word = layer << ziggurat.layer_shift | point << ziggurat.point_shift
        state["state"]["state"][:] = word, 0, 0, 0
        bits.state = state
        return draw(), bool(bits.state["state"]["state"][3] == 1)

    steps = [probe(layer, 1)[0] for layer in range(_LAYERS)]
    limits: list[float] = []
    for layer, step in enumerate(steps):  # its core is as wide as the layer before it
        limit = int(min(steps[layer - 1] / step, 1) * (1 - 1e-9) * 2**ziggurat.point_bits)
        limits.append(limit if probe(layer, limit) == (limit * step, True) else 0)
    return steps, limits


def _replaying(bitgen: Value, word: Value) -> Value:
    """A `bitgen_t` that gives a word again, and then goes on with the one that it came from."""
    function, module = bitgen.function, bitgen.function.module
    replay = function.stack_array(I64, 8)
    fields = [replay]
    for type in _STEPS:
        step = module.define(f"replay_{type.kind}{type.bits}", type, [POINTER])
        real, saved, is_pending = (item(step.parameters[0], n, U64) for n in (5, 6, 7))
        if type == U64:
            with step.when(is_pending.get() != 0):
                is_pending.set(0)
                step.ret(saved.get())
        step.ret(_next(real.get().to(POINTER), type))
        fields.append(function.symbol(step.name))
    for position, field in enumerate([*fields, replay.like(0), bitgen, word, word.like(1)]):
        item(replay, position, field.type).set(field)
    return replay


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

    @classmethod
    def offsets(cls) -> tuple[int | None, ...]:
        sample = cls.CLASS(bits := np.random.PCG64(0))
        bitgen = ctypes.string_at(bits.ctypes.bit_generator, _BITGEN_BYTES)
        has_lock = _offset_in(sample, struct.pack("P", id(bits.lock))) is not None
        return (_offset_in(sample, bitgen) if has_lock else None,)

    def uniform(self) -> Value:
        return _next(self._fields[0], F64)

    def normal(self) -> Value:
        return self._from_ziggurat(NORMAL)

    def exponential(self) -> Value:
        return self._from_ziggurat(EXPONENTIAL)

    def _from_ziggurat(self, ziggurat: Ziggurat) -> Value:
        """The usual case, with no branch on the sign, as NumPy's has. NumPy does the rest."""
        function, word, name = self.function, _next(self._fields[0], U64), ziggurat.method
        layer = (word >> ziggurat.layer_shift & _LAYERS - 1).to(I64)
        point = (word >> ziggurat.point_shift & 2**ziggurat.point_bits - 1).to(I64)
        step, limit = (
            item(table(function, f"{name}_{type.kind}", type, numbers), layer, type).get()
            for type, numbers in zip((F64, I64), _tables(ziggurat), strict=True)
        )
        value = point.to(F64) * step
        if ziggurat.sign_bit is not None:
            value = (value.as_uint() | word >> ziggurat.sign_bit << 63).as_float()
        result = function.variable(value)
        with function.when(point >= limit, rarely=True):
            bitgen = _replaying(self._fields[0], word)
            result.set(function.call(f"{FOREIGN}random_{name}", F64, bitgen))
        return result.get()

    def exported(self, name: str, result: Type, *parameters: Value | int) -> Value:
        """A distribution from NumPy's C interface, which is in numpy/random/distributions.h."""
        return self.function.call(f"{FOREIGN}random_{name}", result, self._fields[0], *parameters)

    def between(self, low: Value, high: Value) -> Value:
        """An int64 from `low` to `high`, which is included, by Lemire's method."""
        out = self.function.stack_slot(I64)
        masks = self.function.constant(U32, 0)
        parameters = self._fields[0], low, high - low, 1, masks, out.address
        self.function.call_void(f"{FOREIGN}random_bounded_uint64_fill", *parameters)
        return out.get()


class LegacyStream(NumpyStream):
    """A `np.random.RandomState`. NumPy has frozen its algorithms, and exports few of them."""

    CLASS = np.random.RandomState

    @classmethod
    def offsets(cls) -> tuple[int | None, ...]:
        sample = np.random.RandomState(np.random.PCG64(0))
        sample.standard_normal()
        spare = sample.get_state(legacy=False)["gauss"]
        return *super().offsets(), _offset_in(sample, struct.pack("id", 1, spare))

    exponential = Stream.exponential

    def between(self, low: Value, high: Value) -> Value:
        """By masked rejection, from words of 32 bits where those are enough."""
        function, width = self.function, (high - low).to(U64)
        offset = function.variable(width)

        def reject(type: Type) -> None:
            with function.loop() as exit_if:
                offset.set(_next(self._fields[0], type).to(U64) & mask)
                exit_if(offset.get() <= width)

        def from_twister() -> None:
            twister = Twister(words, advance(words, WORDS, U32))
            offset.set(twister.first_up_to(width.to(U32), lambda w: w & mask.to(U32)).to(U64))

        def narrow() -> None:
            is_twister = step == function.symbol(TWISTER_STEP)
            function.branch(is_twister, from_twister, lambda: reject(U32))

        with function.when(width != 0):
            mask = width.like(-1) >> _leading_zeros(width)
            words, step = (item(self._fields[0], n, POINTER).get() for n in (0, 2))
            function.branch(width < 2**32, narrow, lambda: reject(U64))
        return low + offset.get().to(I64)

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
        return (_offset_in(sample, struct.pack(f"i{WORDS}I", position, *words)),)

    @property
    def _twister(self) -> Twister:
        return Twister(advance(self._fields[0], 1, I32), self._fields[0])

    def _word(self) -> Value:
        return self._twister.word().to(U64)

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
        count, result = 64 - _leading_zeros(limit), self.function.variable(limit)

        def narrow() -> None:
            most, shift = (limit - 1).to(U32), (32 - count).to(U32)
            result.set(self._twister.first_up_to(most, lambda word: word >> shift).to(I64))

        def wide() -> None:
            with self.function.loop() as exit_if:
                result.set(self.bits(count))
                exit_if(result.get() < limit)

        self.function.branch(count <= 32, narrow, wide)
        return result.get()

    def normal(self) -> Value:
        """`gauss`: the method of Box and Muller. It gives two, and keeps one as an attribute."""
        function, members = self.function, Object(self.generator).members()
        name, none = Object(function.symbol(GAUSS_NEXT)), python_api.singleton(function, None)
        spare, result = members.dict_item(name), function.stack_slot(F64)
        self.require(spare.pointer != 0)

        def make_pair() -> None:
            angle = self.uniform() * math.tau
            radius = sqrt(-2.0 * self.math("log", 1.0 - self.uniform()))
            sine, cosine = function.stack_slot(F64), function.stack_slot(F64)
            function.call_void(f"{FOREIGN}sincos", angle, sine.address, cosine.address)
            result.set(cosine.get() * radius)
            members.set_dict_item(name, y := python_api.new_float(sine.get() * radius))
            y.drop()

        def take_spare() -> None:
            self.require(spare.type == python_api.singleton(function, float).pointer.to(I64))
            result.set(LValue(spare.payload, F64).get())
            members.set_dict_item(name, none)

        function.branch(spare.pointer == none.pointer, make_pair, take_spare, likely=False)
        return result.get()

    def normal_by_ratio(self) -> Value:
        """`normalvariate`: the ratio of uniforms, of Kinderman and Monahan."""
        with self.function.loop() as exit_if:
            u, v = self.uniform(), 1.0 - self.uniform()
            z = random.NV_MAGICCONST * (u - 0.5) / v  # type: ignore[attr-defined]
            exit_if(z * z / 4.0 <= -self.math("log", v))
        return z
