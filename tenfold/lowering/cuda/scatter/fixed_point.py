"""`np.add.at` on floats, with the same bits on every run.

Atomic adds of floats round in whatever order the threads arrive, but those of integers do not
round at all. So each target finds its largest term, and its terms are added in fixed point at
that scale. A number has one or more *digits*, each in an i64 with room for all the carries.
"""

import math

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.types import INT64, dtype_of
from tenfold.lowering.cuda.scatter.steps import ElementRef, Scatter, Step

_FLOAT64 = np.dtype(np.float64)


def add_in_fixed_point(scatter: Scatter) -> None:
    dtype, carry_bits = scatter.dtype, scatter.most_trips.bit_length()
    digit_bits = 63 - carry_bits
    # All the terms together lose less than half of the largest one's last place.
    count = math.ceil((np.finfo(dtype).nmant + 1 + carry_bits) / digit_bits)
    keys = scatter.slots(np.dtype(f"u{dtype.itemsize}"), scatter.indices, "largest")
    digits = [scatter.slots(INT64, scatter.indices, "digit") for _ in range(count)]

    step = scatter.each_target()
    for slots in (keys, *digits):
        step.clear(slots)
    step = scatter.each_update()
    step.atomic("maximum", _key(step, step.copy(scatter.term)), keys)
    _add_terms(scatter.each_update(), keys, digits, digit_bits)
    _add_totals(scatter.each_target(), keys, digits, digit_bits)


def _add_terms(step: Step, keys: ElementRef, digits: list[ElementRef], digit_bits: int) -> None:
    term, largest = step.copy(step.scatter.term), _from_key(step, step.load(keys))
    scaled = step.compute("ldexp", term, _shift(step, largest, digit_bits))
    # With no scale, the digits instead count the terms that make the sum NaN, as -inf does to inf.
    pair = step.compute("add", term, largest)
    spoils = step.convert(step.compute("not_equal", pair, pair), step.scatter.dtype)
    rest = step.compute("select", _gives_scale(step, largest), scaled, spoils)
    for slots in digits:
        digit = step.compute("rint", rest)
        step.atomic("add", step.convert(digit, INT64), slots)
        if slots is not digits[-1]:
            rest = step.compute("multiply", step.compute("subtract", rest, digit), 2.0**digit_bits)


def _add_totals(step: Step, keys: ElementRef, digits: list[ElementRef], digit_bits: int) -> None:
    largest, target = _from_key(step, step.load(keys)), step.scatter.target
    *higher, scaled = (step.convert(step.load(slots), _FLOAT64) for slots in digits)
    for digit in reversed(higher):
        scaled = step.compute("add", digit, step.compute("multiply", scaled, 2.0**-digit_bits))
    shift = step.compute("negative", _shift(step, largest, digit_bits))
    is_unspoilt = step.compute("equal", scaled, 0)
    total = step.compute(
        "select",
        _gives_scale(step, largest),
        step.compute("ldexp", scaled, shift),
        step.compute("select", is_unspoilt, step.convert(largest, _FLOAT64), np.nan),
    )
    total = step.compute("add", step.convert(step.load(target), _FLOAT64), total)
    step.store(step.convert(total, step.scatter.dtype), target)


def _gives_scale(step: Step, largest: SSAValue) -> SSAValue:
    """Whether the largest term gives a scale. Zero, infinity and NaN do not."""
    is_finite = step.compute("less", step.compute("absolute", largest), np.inf)
    return step.compute("bitwise_and", is_finite, step.compute("not_equal", largest, 0))


def _shift(step: Step, largest: SSAValue, digit_bits: int) -> SSAValue:
    """The power of two that makes the largest term fill the first digit."""
    exponent = step.convert(step.compute("frexp_exponent", largest), INT64)
    return step.compute("subtract", digit_bits, exponent)


def _key(step: Step, term: SSAValue) -> SSAValue:
    """An integer that sorts by magnitude, and then by sign. 0 is -0.0, which changes no sum."""
    return _rotated_left(step, step.bitcast(step.compute("negative", term), "u"), 1)


def _from_key(step: Step, key: SSAValue) -> SSAValue:
    return step.compute("negative", step.bitcast(_rotated_left(step, key, -1), "f"))


def _rotated_left(step: Step, bits: SSAValue, count: int) -> SSAValue:
    width = 8 * dtype_of(bits.type).itemsize
    high = step.compute("left_shift", bits, count % width)
    return step.compute("bitwise_or", high, step.compute("right_shift", bits, -count % width))
