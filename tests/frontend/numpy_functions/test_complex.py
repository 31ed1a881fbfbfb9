"""Complex numbers: their memory, their scalars and their functions."""

import mpmath
import numpy as np
import pytest
from comparing import (
    assert_values,
    check,
    check_copies,
    check_with,
    compile_for_device,
    refusal,
    sample,
)
from op_table import OPS

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module

COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]


def joined(real, imag, dtype=complex):
    z = np.empty(np.broadcast(real, imag).shape, dtype)
    z.real, z.imag = real, imag
    return z


def whole(shape, dtype=complex, seed=0):
    return joined(sample(shape, seed=seed), sample(shape, seed=seed + 100), dtype)


def packed(z):
    """With strides that are not even a multiple of a part's size."""
    records = np.zeros(z.shape, [("pad", "u2"), ("z", z.dtype)])
    records["z"] = z
    return records["z"]


LAYOUTS = {
    "dense": lambda z: z,
    "reversed": lambda z: z.astype(np.complex64).T[::-1, ::2],
    "swapped": lambda z: z.astype(">c16"),
    "packed": packed,
    "packed and swapped": lambda z: packed(z.astype(">c8")),
    "empty": lambda z: z[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_reads_writes_and_views(layout):
    def function(z):
        product = z * z[::-1]
        z *= 1 - 2j
        z.imag[:, 0] += z.real[:, 1]
        return product, z, z.T, z.imag, z.strides, z.imag.strides, z.flags.c_contiguous

    check_with(function, lambda: [layout(whole((5, 7)))])


def test_parts_are_views():
    def function(z):
        made, ones = z + 1, np.ones(5, complex)
        made.real[::2] = 7
        ones.imag[1] = 3
        ones.real[...] += z.imag
        z[...] = z.real
        return made, made.imag, ones, np.real(z[1]), made[2].imag, np.iscomplex(made), np.isreal(z)

    check_copies(function, whole(5))
    z = whole(5)
    assert np.shares_memory(compile_for_device(lambda z: z.imag)(z), z)


def test_imaginary_part_of_a_real_array_is_read_only():
    check(lambda x: (x.imag, x.real, x[0].imag, np.iscomplex(x), np.isreal(x)), sample(5))
    check_copies(lambda x: x.imag.fill(1), sample(5))


def test_constants():
    def function(z):
        table = np.array([1j, 2, 3 - 1j], np.complex64)
        table[::-1][0] = 5j
        filled = np.full((2, 3), 1 - 2j)
        filled[0] = z
        return z * table, table, filled, np.zeros_like(z), z + np.full(3, 2j), np.array([z[0], 1])

    check(function, whole(3))


def test_conversions():
    def function(z, n):
        to_complex = [n.astype(dtype) for dtype in COMPLEX]
        return to_complex, [z.astype(t) for t in (bool, "i2", "f2", "f8", "c8")], np.complex64(n[0])

    check(function, np.append(whole(20), [0, 1j]), sample(9, np.int8))


def test_scalars_are_run_time_values():
    def function(x, weak, strong, rate):
        return x * weak, x * strong, x * (2j * rate - weak.conjugate()), x * weak.imag, strong + 1

    x = sample(9, np.float32)
    compiled = check(function, x, 1 + 2j, np.complex128(3j), 0.5)
    assert_values(compiled(x, 1 + 2j, np.complex128(1), 4.0)[2], x * (10j - 1))
    assert compiled.cache_info().traces == 1
    assert_values(compiled(x, 2.0, np.complex128(1), 4.0)[0], x * 2)


def test_python_scalars_keep_python_s_errors():
    compiled = check(lambda a, b: (a / b, abs(a), -a, a.real, a == b), 3 + 4j, 2j)
    with pytest.raises(ZeroDivisionError):
        compiled(1j, 0j)
    check_copies(lambda a: a // 2, 1j)
    check_copies(lambda x, a: x.fill(a), sample(3), 1j)
    check_copies(lambda x, z: np.add(x, z, out=x), sample(3), whole(3))


def test_saved_ir_takes_complex_arrays():
    z = whole((2, 3), np.complex64)
    module = parse_module(tenfold.compile(lambda z: z * z).lower(z).ir("tensor"))
    (result,) = run_module(module, [("z.npy", z)])
    assert_values(result, z * z)


def test_read_only_flag():
    def function(x):
        y = x + 1
        y.setflags(write=False)
        return y

    assert not check(function, sample(3))(sample(3)).flags.writeable
    check_copies(lambda x: function(x).fill(0), sample(3))
    assert "lives outside" in refusal(lambda x: x.setflags(write=False), sample(3))


def hard_values(dtype, count=40):
    """Every mix of ordinary, tiny, huge and near-one parts."""
    limits, rng = np.finfo(dtype), np.random.default_rng(0)

    def parts():
        sizes = [
            2.0 ** rng.uniform(limits.minexp - limits.nmant, limits.maxexp, count),
            2.0 ** rng.uniform(-60, 2, count),
            rng.uniform(0, 4, count),
            1 + rng.normal(size=count) * 2.0 ** rng.uniform(-54, 0, count),
            np.log(limits.max) * rng.uniform(0.99, 1.01, count),
            limits.max * rng.uniform(0.1, 1, count),
            limits.tiny * 2.0 ** rng.uniform(-20, 4, count),
        ]
        return np.array(sizes) * rng.choice([-1, 1], (len(sizes), count))

    return joined(parts()[:, None], parts(), dtype).ravel()


def special_grid(dtype, count):
    sizes = np.array([0, 0.5, 1, 2, np.inf] if count == 1 else [0, 1, 2, np.inf])
    parts = np.array([*sizes, *-sizes, np.nan])
    z = joined(parts[:, None], parts, dtype).ravel()
    return [grid.ravel() for grid in np.meshgrid(*[z] * count)]


def exact_log1p(z):
    x, y = z.real, z.imag
    near = joined(np.log1p(2 * x + x * x + y * y) / 2, np.arctan2(y, 1 + x), z.dtype)
    return np.where(abs(z) < 0.5, near, np.log1p(z))


COMPLEX_OPS = [op for op in OPS if any(types.startswith("F") for types in op.ufunc.types)]
# With an infinite or NaN operand, NumPy's answer for these follows no standard.
UNSPECIFIED_AT_INFINITY = ("expm1", "power")


@pytest.mark.parametrize("op", COMPLEX_OPS, ids=lambda op: op.name)
def test_ufunc(op):
    """Special values against NumPy, and hard ones against NumPy in extended precision."""
    cases = []
    for dtype in COMPLEX:
        hard = hard_values(dtype)
        hard = hard[abs(hard.imag) < 100] if op.name == "exp2" else hard
        others = [np.random.default_rng(1).permutation(hard)] * (op.ufunc.nin - 1)
        both = zip(special_grid(dtype, op.ufunc.nin), [hard, *others], strict=True)
        cases.append([np.concatenate(parts) for parts in both])
    results = compile_for_device(lambda cases: [op.ufunc(*z) for z in cases])(cases)
    for operands, got in zip(cases, results, strict=True):
        count = len(special_grid(complex, op.ufunc.nin)[0])
        with np.errstate(all="ignore"):
            want = op.ufunc(*operands)
            if want.dtype == bool:
                assert_values(got, want)
                continue
            assert got.dtype == want.dtype
            is_finite = np.isfinite(operands).all(axis=0)[:count]
            chosen = np.flatnonzero(is_finite | (op.name not in UNSPECIFIED_AT_INFINITY))
            assert_special_values(op.name, got[chosen], want[chosen], is_finite[chosen])
            if op.name != "power" and np.finfo(np.longdouble).nmant > 60:
                wide = [z[count:].astype(np.clongdouble) for z in operands]
                exact = (exact_log1p if op.name == "log1p" else op.ufunc)(*wide)
                assert_within_four_ulp(got[count:], exact)


def assert_special_values(name, got, want, is_finite):
    for mine, theirs in ((got.real, want.real), (got.imag, want.imag)):
        if name in ("sin", "sinh"):  # C leaves the sign of an infinity beside a NaN open
            mine, theirs = (np.where(np.isnan(want), abs(part), part) for part in (mine, theirs))
        slack = 1e-3 if name == "power" else 1e-5  # NumPy's own error
        np.testing.assert_allclose(mine, theirs, rtol=1e-5, atol=slack)
        zeros = is_finite & (mine == 0) & (theirs == 0)
        np.testing.assert_array_equal(np.signbit(mine[zeros]), np.signbit(theirs[zeros]))


def assert_within_four_ulp(got, exact):
    limits = np.finfo(got.dtype)
    in_range = abs(exact) < limits.max
    errors = abs(got - exact) / np.spacing(abs(exact).astype(limits.dtype))
    assert errors[in_range].max() < 4


def test_power_with_a_large_logarithm():
    rng = np.random.default_rng(0)
    z, w = joined(*rng.normal(size=(2, 2, 200)))
    z[:100] *= 10 ** rng.uniform(-100, 100, 100)
    w[100:] *= 30
    with mpmath.workprec(200):
        for base, exponent, got in zip(z, w, compile_for_device(np.power)(z, w), strict=True):
            exact = mpmath.mpc(base) ** mpmath.mpc(exponent)
            assert abs(exact - mpmath.mpc(got)) < 4 * np.spacing(float(abs(exact)))


def test_constant_exponents():
    z = np.append(whole(30), 0)
    check(lambda z: (z**0, z**1, z**2, z**3, z**7, z**5.0), z)
    check(lambda z: (z**-1, z**-3, z**0.5), z, ulps=4)


def test_combining():
    def function(z):
        sums = z.sum(), z.cumsum(axis=1), z @ z.T
        return sums, z.prod(axis=1), z[0].cumprod(), z.max(axis=0), z.min(), z[:0].prod(axis=0)

    check(function, whole((4, 5)))


@pytest.mark.parametrize("name", ["dense", "swapped"])
def test_index_arrays(name):
    def function(z, rows):
        taken = z[rows]
        z[rows[:2]] = 1j
        np.add.at(z, rows, taken)
        return -taken

    check_with(function, lambda: [LAYOUTS[name](whole(6)), np.array([4, -1, 4, 0])])
    check_copies(lambda z: np.multiply.at(z, [0, 0], 2j), whole(3))
