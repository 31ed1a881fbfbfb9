"""`datetime64` and `timedelta64`: NumPy's units, and its rules for NaT."""

import numpy as np
import pytest
from comparing import compile_for_device
from exactly import assert_identical, check_exactly

import tenfold

COUNTS = np.array([7200, -61, np.iinfo(np.int64).min, 0, 59, -7200, 86401])
DATES, SPANS = COUNTS.view("M8[s]"), np.roll(COUNTS, 2).view("m8[s]")
MINUTES = np.array([2, -1, 5, "NaT", 0, 7, -3], "m8[m]")
HOUR = np.timedelta64(1, "h")


def test_arithmetic():
    def function(t, d, m):
        t, d = t[:, None], d[:, None]
        sums = t + m, m + t, t - m, t - t.T, d - m, t + 1, -d, abs(d), HOUR + t
        orders = d < m, d <= m, d == m, d != m, t > t.T, t >= np.datetime64("1970-01")
        return sums, orders, d / m, d // m, d % m, np.maximum(d, m), np.minimum(d, m), np.isnat(t)

    check_exactly(function, DATES, SPANS, MINUTES)


@pytest.mark.parametrize("numbers", [[3, -7, 0], [2.5, -0.3, 0, np.nan, np.inf]])
def test_scaling(numbers):
    def function(d, k):
        return d * k, k * d, d / k, d // k, k * HOUR, d * 2, d / 1.5

    check_exactly(function, SPANS[:, None], np.array(numbers))


def test_conversions():
    def function(t, d, x):
        units = [t.astype(f"M8[{unit}]") for unit in ("D", "W", "ms", "7m")]
        numbers = d.astype(float), t.astype(np.int64), d.view("i8"), d.astype(bool)
        made = x.astype("m8[h]"), x.astype(int).astype("M8[D]"), np.timedelta64(int(x[0]), "D")
        return units, numbers, made, t.astype("M8"), t[0].astype("M8[h]")

    check_exactly(function, DATES, SPANS, np.array([1.5, -2.7]))


def test_reductions_and_moves():
    def function(t, m):
        good, grid = t[~np.isnat(t)], np.stack([t, t + m]).T
        extremes = [(a.min(), a.max(), a.argmin(), np.argmax(a)) for a in (t, good)]
        picked = np.where(m > 0, t, np.datetime64("2020-01-01")), t[[1, 0]], t[::-2], t[-1]
        joined = np.concatenate([m, np.diff(good)]), np.array([t[0], t[1]])
        return extremes, picked, joined, grid.max(1), np.diff(grid, 2, 0), m.sum(), m[:3].sum()

    check_exactly(function, DATES, MINUTES)


def test_assignment():
    def function(t, d, m):
        made = np.full(len(t), t[0])
        made[1:] = t[:-1]
        t += m
        t[0], d[1], d[2] = "NaT", HOUR, 5
        d[d < 0] *= -2
        m[np.isnat(m)] = np.timedelta64(90, "s")
        return made, t, np.zeros_like(m)

    check_exactly(function, DATES, SPANS, MINUTES)


def sessions(t, gap):
    ids, last, idle = np.zeros(len(t), int), t[0], np.timedelta64(0)
    starts = np.full_like(t, np.datetime64("NaT"))
    for i in range(1, len(t)):
        ids[i] = ids[i - 1]
        if t[i] - t[i - 1] > gap:
            ids[i] += 1
            idle += t[i] - t[i - 1]
            last = t[i]
        starts[i] = last
    while last < t[-1] + gap:
        last += gap
    return ids, starts, last, idle


def test_loops_and_branches_carry_times():
    t = np.cumsum(np.arange(300) ** 2 % 97).astype("M8[s]")
    compiled = check_exactly(sessions, t, np.timedelta64(1, "m"))
    for gap in np.arange(2, 5).astype("m8[m]"):
        assert_identical(compiled(t, gap), sessions(t, gap))
    assert compiled.cache_info().traces == 1
    assert_identical(compiled(t, np.timedelta64(9, "s")), sessions(t, np.timedelta64(9, "s")))


def test_the_rest_is_left_to_numpy():
    def function(t, day):
        months = t.astype("M8[M]")
        t.sort()
        days = np.arange(day, day + 3)
        return months + 1, (t - months) / HOUR, str(day), t[0].item(), days - t[0], t == 1.5

    check_exactly(function, DATES, np.datetime64("2024-02-28"), is_native=False)
    with pytest.raises(TypeError):
        tenfold.compile(lambda t: t + t)(DATES)


def test_on_a_gpu(gpu):
    def function(b, start):
        return (b["seen"] - start) / HOUR * b["mass"], b["seen"].max()

    b = np.ones(len(DATES), [("mass", "f4"), ("seen", "M8[s]")])
    b["seen"] = DATES
    start = np.datetime64("1970-01-02")
    assert_identical(compile_for_device(function)(b, start), function(b, start))


def test_pythons_own_functions():
    def function(t, d):
        longest = np.timedelta64(0, "s")
        for span in d:
            if span:
                longest = max(longest, span)
        return longest, max(t), min(t), max(t[2:]), sum(d), t[1] in t, t[1] + 1 in t

    check_exactly(function, np.tile(DATES, 3), np.tile(SPANS, 3), is_native=False)


def test_an_error_shows_a_time():
    def function(t):
        for i in range(1, len(t)):
            if t[i] < t[i - 1]:
                raise ValueError(f"back to {t[i]}")

    with pytest.raises(ValueError, match="back to 1969-12-31T23:58:59"):
        tenfold.compile(function)(DATES)
