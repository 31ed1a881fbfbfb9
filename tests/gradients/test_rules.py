"""Every rule against central differences, to the second order, and at its awkward points."""

import numpy as np
import pytest
import scipy.special
from comparing import FLOATS, assert_values, normal
from differences import check_gradients, on_device, weighted
from mpmath import mp
from numpy.lib.stride_tricks import sliding_window_view
from op_table import OPS, Op

import tenfold
from tenfold.dialect.primitives import PRIMITIVES, SCIPY_UFUNCS

SPECIAL = [Op(getattr(scipy.special, name)) for name in SCIPY_UFUNCS]
DIFFERENTIABLE = [op for op in OPS + SPECIAL if op.is_differentiable]


def test_every_primitive_that_gives_floats_has_a_rule_and_is_checked():
    floats = [p for p in PRIMITIVES.values() if "f" in p.kinds and p.signature.endswith("T")]
    assert [p.name for p in floats if p.rule is None] == []
    unchecked = {p.name for p in floats} - {op.name for op in DIFFERENTIABLE}
    assert unchecked == {"select", "frexp_mantissa", "digamma"}  # np.where, np.frexp and psi


@pytest.mark.parametrize("op", DIFFERENTIABLE, ids=lambda op: op.name)
def test_ufunc(op):
    check_gradients(op.ufunc, *op.smooth_operands())


def in_place(x, y):
    z = x * y
    z[1:] += z[:-1] ** 2
    z[0, ::2] = y[:2]
    z.T[1] *= z[:, 2]
    np.sin(z, out=z)
    return z


def writes_its_arguments(x, y):
    x[0] = y * x[1]
    y *= y
    return x * y


def fills_rows(x):
    out = np.empty_like(x)
    out[0] = x[0]
    for row in range(1, len(x)):
        out[row] = np.tanh(out[row - 1]) * x[row]
    return out


def masked(x):
    y = np.log(x)
    y[x < 0] = 0
    return y, np.sqrt(x[x > 0]).sum(), np.where(x > 0, x * np.log(x), x)


def assigns(x, values):
    y = x * x
    y[ROWS] = values**2
    return y


def combines_at(ufunc):
    def function(x, values):
        y = x * 2
        ufunc.at(y, ROWS, values * values)
        return y * y

    return function


X, ROW, COLUMN, CUBE = normal((3, 4)), normal(4, seed=1), normal((3, 1), seed=2), normal((2, 3, 4))
ROWS, FIVE_ROWS = np.array([2, 0, 2, -1, 0]), normal((5, 4), seed=3)
WITH_ZEROS = np.array([[2.0, 0.0, 3.0], [0.0, 5.0, 0.0], [0.5, -1.5, 4.0]])

PROGRAMS = {
    "broadcasts": (lambda x, r, c, s: np.sin(x * r + c) * s, X, ROW, COLUMN, 0.7),
    "numpy scalars": (lambda a, b: np.exp(a * b), np.float64(0.3), np.array(1.2)),
    "python floats": (lambda a, b: a**b + a / b - a**0.5 * abs(b) ** 2, 1.7, 2.0),
    "powers": (lambda x, p, s: (x**p, s**x, x**s, x**3, x**0.5, 2**x), abs(X) + 0.5, ROW, 2.0),
    "views": (lambda x: (x.T[::-1] ** 2, x[1:, ::2] * x[:-1, 1::2], np.diagonal(x) ** 3), X),
    "reshapes": (lambda x: (np.sin(x.T).reshape(2, 6), np.cos(x).reshape(6, 2).T ** 2), X),
    "fortran": (lambda x: np.sin(x.ravel()) * x.ravel("F"), np.asfortranarray(X)),
    "repeats": (lambda r: (np.broadcast_to(r, (3, 4)) ** 2, np.tile(r, 2) ** 2, r.repeat(2)), ROW),
    "joins": (lambda x, r: (np.vstack([x, r]) ** 2, np.stack(np.split(x, 2, 1)) ** 3), X, ROW),
    "pads": (lambda x: (np.pad(x, 1, "reflect") ** 2, np.roll(x, 1, 1) * np.triu(x)), X),
    "windows": (lambda x, k: sliding_window_view(x, (2, 2)) ** 2 * k, X, normal((2, 2))),
    "long window": (lambda x: (sliding_window_view(x, 66) ** 2).sum(0), normal(132)),
    "convolve": (np.convolve, normal(7), ROW),
    "sums": (lambda x: (x.sum((0, 2)) ** 2, x.mean(1) * x.var(1), x.std()), CUBE),
    "extremes": (lambda x: (x.max(1) ** 2, x.min((0, 2)) * x.max(), np.ptp(x, 0)), CUBE),
    "products": (
        lambda x: (x.prod(1), x.prod(), x.prod(0, where=~np.eye(3, dtype=bool))),
        WITH_ZEROS,
    ),
    "scans": (lambda x: (x.cumsum(1) ** 2, np.maximum.accumulate(x, 0) ** 2), X),
    "running products": (lambda x: (x.cumprod(0), x.cumprod()), WITH_ZEROS),
    "softmax": (lambda x: (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1)[:, None], X),
    "norms": (lambda x: (np.linalg.norm(x, axis=0), np.linalg.norm(x[0], 3)), X),
    "matmul": (lambda a, b, v: (np.sin(a @ b.T), a @ v, v @ b.T, v @ v), X, FIVE_ROWS, ROW),
    "batches": (lambda c, m, x: (np.sin(c @ m.T), x.T @ c, c @ c.mT), CUBE, FIVE_ROWS, X),
    "einsum": (lambda c, x: (np.einsum("bij,ij->b", c, x), np.outer(x[0], x[1])), CUBE, X),
    "gathers": (lambda x: (x[ROWS] ** 2, x[ROWS, ROWS + 1] ** 3, x[x[:, 0].argmax()]), X),
    "gather from a broadcast": (lambda r: np.broadcast_to(r, (3, 4))[ROWS, ROWS] ** 2, ROW),
    "assigns": (assigns, X, FIVE_ROWS),
    **{
        f"{ufunc.__name__}.at": (combines_at(ufunc), X, FIVE_ROWS)
        for ufunc in (np.add, np.multiply, np.maximum, np.minimum)
    },
    "in place": (in_place, X, ROW),
    "writes its arguments": (writes_its_arguments, X, ROW),
    "fills rows": (fills_rows, X),
    "masks": (masked, X),
    "clip": (lambda x, low: np.clip(x, low, 0.5) ** 2, X, -abs(ROW)),
    "interp": (lambda at, y: np.interp(at, np.arange(4.0), y) ** 2, abs(X) * 2, ROW),
    "complex": (lambda z, w: (z * w, abs(z), z.conj() @ z), ROW + 1j * X[0], 0.5 - 1j),
    "empty": (lambda x, e: (x[:0].sum() * x, np.concatenate([x, e]) ** 2), X, np.zeros((0, 4))),
    "unused": (lambda x, y: np.floor(x), X, ROW),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_program(program):
    check_gradients(*program)


ANALYTIC = (
    "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh arcsin arccos arctan"
)
COMPLEX = [getattr(np, name) for name in (*ANALYTIC.split(), "arcsinh", "arctanh")]
COMPLEX += [lambda z: np.arccosh(z + 1.5), lambda z: z ** (z + 1), lambda z: z / (z + 2)]


@pytest.mark.parametrize("ufunc", COMPLEX)
def test_complex_functions_have_slopes_on_the_real_axis_too(ufunc):
    check_gradients(ufunc, np.array([0.4, 0.3 + 0.6j, -0.2 - 1.5j]), second_order=False)


def gradients(function, *arguments):
    argnums = tuple(range(len(arguments)))
    return on_device(tenfold.grad(lambda *a: np.sum(function(*a)), argnums))(*arguments)


def derivatives(function, x, count):
    def all_orders(x):
        results, derivative = [], function
        for _ in range(count):
            derivative = tenfold.grad(lambda x, f=derivative: np.sum(f(x)))
            results.append(derivative(x))
        return results

    return on_device(all_orders)(np.array(x))


@pytest.mark.parametrize(
    ("function", "exact", "x"),
    [
        (scipy.special.gammaln, mp.psi, [1e-9, 0.3, 1, 7.9, 40, 1e9, -0.4, -3.001, -77.7]),
        (
            np.i0,
            lambda n, x: mp.diff(mp.j0, 1j * x, n + 1) * 1j ** (n + 1),
            [0, 1e-9, -0.99, 1, -9, 99],
        ),
        (
            lambda x: scipy.special.betaln(x, 2.5),
            lambda n, x: mp.psi(n, x) - mp.psi(n, x + 2.5),
            [0.1, 4, 16.5, 1e4, 1e15],
        ),
    ],
    ids=["gammaln", "i0", "betaln"],
)
def test_special_functions_to_the_third_order(function, exact, x):
    for n, got in enumerate(derivatives(function, x, 3)):
        with mp.workprec(150):
            want = [float(mp.chop(exact(n, mp.mpf(point)), 1e-50).real) for point in x]
        np.testing.assert_allclose(got, want, rtol=1e-13)


def test_a_zero_times_a_logarithm_has_no_slope_at_its_pole():
    x, y = np.array([0.0, 0.0, 3.0]), np.array([0.0, 2.0, 2.0])
    for of_x, of_y in (
        gradients(scipy.special.xlogy, x, y),
        gradients(scipy.special.xlog1py, x, y - 1),
    ):
        assert_values(of_x, np.array([-np.inf, np.log(2), np.log(2)]), ulps=2)
        assert of_y.tolist() == [0, 0, 1.5]


def test_powers_of_zero():
    exponents = np.array([0.0, 0.5, 1.0, 2.0, 3.5])
    of_base, of_exponent = gradients(np.power, np.zeros(5), exponents)
    np.testing.assert_array_equal(of_base, [0, np.inf, 1, 0, 0])
    np.testing.assert_array_equal(of_exponent, 0)
    for exponent, want in zip(exponents.tolist(), of_base, strict=True):
        assert np.concatenate(gradients(np.power, np.zeros(1), exponent), None).tolist() == [
            want,
            0,
        ]
        assert gradients(lambda x: x**exponent, np.zeros(1))[0] == want  # noqa: B023
        assert gradients(lambda x, p: x**p, 0.0, exponent) == (want, 0)
    of_base, of_exponent = gradients(np.power, 0.0, exponents[[0, 2, 3]])
    assert (of_base, of_exponent.tolist()) == (1, [0, 0, 0])


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (np.abs, [-2, 0, 3], [-1, 0, 1]),
        (np.sign, [-2, 0, 3], [0, 0, 0]),
        (lambda x: np.maximum(x, 0), [-2, 0, 3], [0, 0.5, 1]),
        (lambda x: np.minimum(x, x[::-1]), [1, 2, 1], [1, 1, 1]),
        (np.max, [3, 1, 3, 3, 3], [0.25, 0, 0.25, 0.25, 0.25]),
        (np.min, [1, np.nan, 0], [0, 1, 0]),
        (np.maximum.accumulate, [1, 1, 0], [1, 2, 0]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: x.clip(min=0) + 2 * np.clip(x, None, 1), [-1, 0, 1, 2], [2, 3, 3, 1]),
        (lambda x: x ** np.zeros(2), [1e-310, 0], [0, 0]),
        (lambda x: x.cumprod()[0], [1e-300, 1e200, 1e200, 1e-200], [1, 0, 0, 0]),
        (lambda x: np.where(x.any(), x / np.sqrt(x @ x), 0), [0, 0], [0, 0]),
        (lambda x: np.hypot(x, 0), [0, 2], [0, 1]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (np.std, [2, 2], [0, 0]),
        (lambda x: np.interp(x, [0, 1, 2], [0, 3, 6]), [1], [3]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [0, -1, 4], [0, 0, 0.25]),
        (lambda x: np.nansum(x * x), [np.nan, 3], [0, 6]),
    ],
)
def test_kinks_and_ties(function, x, want):
    np.testing.assert_array_equal(gradients(function, np.array(x, float))[0], want)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_narrow_floats_keep_their_dtype_and_sum_in_float32(dtype):
    x, bias = np.ones((5000, 2), dtype), np.full(2, 0.5, dtype)
    of_x, of_bias = gradients(lambda x, b: (x * b).astype(np.float64), x, bias)
    assert_values(of_x, np.full(x.shape, 0.5, dtype))
    assert_values(of_bias, np.full(2, 5000, dtype))
    (of_signal,) = gradients(lambda s: sliding_window_view(s, 2100), np.ones(4200, dtype))
    assert_values(of_signal[2100], dtype.type(2100))
    (of_table,) = gradients(lambda b: b[np.zeros(5000, int)].astype(np.float64), bias)
    assert_values(of_table, np.array([5000, 0], dtype))


@pytest.mark.parametrize(
    "x",
    [X[::-1, ::2], np.broadcast_to(ROW, (3, 4)), X.astype(">f8")],
    ids=["strided", "broadcast", "byte-swapped"],
)
def test_each_element_of_any_layout_has_a_gradient_of_its_own(x):
    gradient = on_device(tenfold.grad(weighted(lambda x: x[::-1] ** 2)))
    assert_values(gradient(x), gradient(np.array(x, float)), ulps=2)
