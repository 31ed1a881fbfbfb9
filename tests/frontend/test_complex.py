"""Complex numbers: their memory, their scalars and their functions."""

import numpy as np
import pytest
from comparing import assert_values, check, check_copies, check_with, refusal, sample

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.program import parse_module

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
    assert np.shares_memory(tenfold.compile(lambda z: z.imag)(z), z)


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
    assert_values(joined(result[..., 0], result[..., 1], z.dtype), z * z)


def test_read_only_flag():
    def function(x):
        y = x + 1
        y.flags.writeable = False
        return y

    assert not check(function, sample(3))(sample(3)).flags.writeable
    check_copies(lambda x: function(x).fill(0), sample(3))
    assert "lives outside" in refusal(lambda x: x.setflags(write=False), sample(3))
