"""NumPy's functions on arrays whose extents are run-time values.

Each case is compiled once, and compared with NumPy at several extents, 0 and 1 among them.
"""
# ruff: noqa: E501

import re
import types
import warnings

import numpy as np
import pytest
from comparing import assert_same, assert_values, check, compile_for_device, kernel_count, sample
from numpy.lib.stride_tricks import sliding_window_view

import tenfold
from tenfold.frontend.numpy.registry import IMPLEMENTATIONS
from tenfold.frontend.tracer.values import Method, Property

# `n` and `m` come from an array. The other extents and the data follow from them.
COUNTS = [(3, 3), (0, 0), (1, 1), (6, 6), (4, 2), (1, 5), (0, 3), (2, 0), (5, 1)]
NAMES = {
    "x": "v[:n]",
    "y": "w[:m]",
    "a": "p[:n]",
    "b": "q[:n, :m]",
    "c": "q[:m, 1 : 1 + n]",
    "z": "(v + 1j * w)[:n]",
    "i": "picks[:m]",
}


def function_of(case):
    """Statements, of which the last gives the result."""
    *steps, result = case.split("; ")
    used = compile(case, "case", "exec").co_names
    lines = [f"{name} = {value}" for name, value in NAMES.items() if name in used]
    body = "\n    ".join(["n, m = k[0], k[1]", *lines, *steps, f"return {result}"])
    scope = {"np": np, "sliding_window_view": sliding_window_view}
    exec(f"def case(k, v, w, p, q, picks):\n    {body}", scope)
    return scope["case"]


def arguments_for(seed, counts):
    shapes = (6, 6, (6, 4), (7, 7))
    arrays = [sample(shape, seed=10 * seed + number) for number, shape in enumerate(shapes)]
    return [np.array(counts), *arrays, np.array([0, -1, 2, 0, 1, 5])]


def check_case(case):
    function = function_of(case)
    compiled, successes = compile_for_device(function), 0
    for seed, counts in enumerate(COUNTS):
        given, expected = arguments_for(seed, counts), arguments_for(seed, counts)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                want = function(*expected)
            except Exception as error:
                with pytest.raises(
                    next(t for t in type(error).__mro__ if t.__module__ == "builtins")
                ):
                    compiled(*given)
            else:
                assert_same(compiled(*given), want, ulps=64, zero_signs=False)
                successes += 1
        for got, wanted in zip(given, expected, strict=True):
            assert_values(got, wanted, zero_signs=False)
    assert successes and compiled.cache_info().traces == 1


VIEWS = """
b.T, np.moveaxis(b[None], 0, -1), np.expand_dims(a, 1), np.atleast_3d(x), b[None].swapaxes(1, 2)
np.flip(b), np.fliplr(a), np.rot90(b), np.flip(b + 1, 0), np.atleast_2d(x).mT
np.squeeze(b[None], 0), np.broadcast_to(x, (2, len(x))), np.broadcast_to(v, (n, 6))
np.squeeze(b, 1)
np.broadcast_arrays(x, y)[0] * 1, np.broadcast_to(y, (2, n)) + 0
np.split(a, 2, 1), np.array_split(x, 3), np.split(v, [n, m + 3]), np.hsplit(b, [1])
np.split(x, 2)
b.diagonal(), np.diagonal(b, 1), np.diagonal(q, n - m), np.trace(b), np.trace(q, m - 2)
sliding_window_view(x, 2).sum(1), sliding_window_view(v, m).sum(1)
a.reshape(-1), b.ravel(), b.flatten("F"), a.reshape(-1, 2), b.reshape(m, n), b.reshape(n, 1, m)
a.reshape(n, 2, -1), b.reshape(-1, order="F")
x.reshape(-1, 2)
v.reshape(n, -1)
a.reshape(-1)[::3] = 0; a.ravel()[1::4] += 1; b.reshape(*b.shape, 1)[...] = 7; b.T[::2] = 3; n
np.shape(b), np.size(b), np.size(b, 1), np.ndim(b), b.shape, len(x), b.size, np.result_type(x, 1)
"""
CREATION = """
np.zeros(n), np.ones((n, m), int), np.full((2, n), m), np.full((n, 2), [1, 2]), np.zeros((m, n), complex)
np.zeros(n - 2)
np.zeros_like(b), np.full_like(x, 3), np.ones_like(v, shape=(m, 2)), np.empty((n, 2)).shape
r = np.zeros((n, 6)); r[:, :m] = y; r[1:] += a[1:, :1]; r
np.arange(n), np.arange(m, n), np.arange(n, -1, -2), np.arange(n, dtype=np.float32), np.arange(0.1, n, 0.3)
np.arange(-3, 9, n - m)
np.eye(n), np.eye(n, m, 1), np.eye(4, k=m - 2), np.identity(m, int), np.tri(n, m, -1), np.indices((n, m))
np.triu_indices(n, 1), np.tril_indices(3, m - 2), np.diag_indices(n), np.r_[1:n, y]
np.linspace(0, 1, n), np.linspace(v[0], w[:2], m, False, True)[0], np.logspace(0, 1, m)
b.copy(), b.astype(int), np.array(b, order="F"), np.ascontiguousarray(b), np.float32(x), np.array([x, x])
np.array([x, y])
r = np.arange(6.0); s = r[:n]; s += 1; r, s * 2, np.arange(6)[m:].sum(), np.ones(6)[:m].cumsum()
"""
REDUCTIONS = """
b.sum(0), b.prod(1), b.mean(), b.var(0), b.std(1, ddof=1), b.any(0), b.all(), np.count_nonzero(b)
b.max(1), x.argmin(), b.argmax(), b.argmax(0, keepdims=True), np.ptp(x), np.nanargmax(x)
b.cumsum(1), b.cumsum(), x.cumprod(), np.maximum.accumulate(b), np.cumulative_sum(x, include_initial=True)
np.linalg.norm(b), np.linalg.norm(x, 1), np.linalg.norm(b, np.inf), np.nanmean(b, 0), b.max(initial=0)
b.sum(1, where=y > 0), np.where(b > 0, y, 1), np.clip(b, -1, x[:, None]), np.add.outer(x, y), x ** (x > 0)
np.sum(b, 0, out=v[:n])
np.cumsum(a, 1, out=q[:m, :4]), np.einsum("ij->i", a, out=y)
np.average(b, 1, abs(y) + 1), np.trapezoid(x), np.cov(a[:, :2].T)
np.array_equal(x, v[:m]) * 1.0 + v[0], np.allclose(x, x) + v[0], np.array_equiv(x, x[::-1]) + v[0], np.isclose(x, 2), np.round(b / 3, 1)
"""
PRODUCTS = """
b @ c, b @ y, x @ b, x @ x, a.T @ a, b @ b.T
x @ y
np.matvec(a[:, None], p[0], out=q[:m, :1]), np.vecdot(a, p[0], out=v[0, ...])
np.linalg.matmul(b, y), np.dot(b, c), np.vdot(b, c.T), np.outer(x, y), np.inner(b, b), np.kron(x, b), np.tensordot(b, c, 1)
np.einsum("ij,jk,k->i", b, c, x), np.einsum("ii", b @ c), np.linalg.multi_dot([b, c, x])
np.einsum("i,i->i", x, y)
b[:, None] @ c[None], np.linalg.matrix_power(q[:n, :n], 3), np.cross(a[:, :3], a[:, 1:])
z @ z, z * z.conj(), abs(z), z.real, z.sum(), np.outer(z, y), z[::-1], z.cumsum(), np.angle(z), z.mean()
"""
INDEXING = """
v[i], p[i], q[i, i], q[i[:, None], i], b[:, np.arange(m)], np.take(p, i, 0), x[np.arange(n)[::-1]]
x[i]
x[[0, -1]], a[np.argmax(v) * 0]
q[i, picks[:n]]
v[i] = y; np.add.at(w, i, 1); np.add.at(p, i, p[0] * 1); n
np.maximum.at(x, i, y); n
q[[n, m]] = q[[m, n]]; q[:, [0, n]] = q[:, [n, 0]]; n
np.concatenate([x, y, v]), np.append(x, 1.0), np.vstack([a, p[0]]), np.hstack([a, b]), np.stack([x, x], 1)
np.column_stack([x, y])
"""
MASKS = """
np.nonzero(v > 0), np.where(b > 0), np.flatnonzero(x), np.argwhere(p > 3), (p > 9).nonzero()
np.extract(b > 0, b), np.compress(x > 0, p, 0), v.compress(y < 0)
v[v > 0], p[v > 0], p[:, p[0] > 0], p[p > 0], b[b > 0] * 2, z[x > 0], p[v[0] > 0]
s = v[v > 0]; len(s), s.size, s.shape, np.size(s), s[::-1], s.cumsum(), s @ s, s[:2]
v[v > -5][0], v[v > -5][-1], v[v > -5].argmax()
v[v > 0] + w[w > 0]
x[x > 0] *= 2; b[b < 0] = 0; b[b > 0].sum(), a[x > 0].mean(0)
v[w[: m + 1] > 0]
v[y > 0], p[y > 0], x[y > 0].sum(), p[y > 0, 1], q[1:, 1:][y > 0, y > 0]
x[y > 0], q[1:, 1:][b > 0], q[:3, :3][b > 0] * 2
x[y > 0] = 1; a[y > 0] *= 2; np.add.at(x, y > 0, 1); x[y > 0] = y[y > 0]; n
q[q[0] > 0, 1], q[q[0] > 0, np.arange(1)], q[q[0] > 0, q[0] > 0], q[n, q[1] > 0]
s = p[v > 0]; t = s[:, 1]; t += 1; s[:1] = 7; t *= 2; s, t
s = (v + 1j)[v > 0]; t = s.imag; s[:1] = 0; t
v[v > 0] = w[: (v > 0).sum()]; s = w[w > 0]; s[:1] = 5; w[w > 0] = s; p[: len(s), 0] = w[w > 0]; n
v[v > 0] = y; n
v[v > 0] = w[w > 0]; n
s = v[v > 0]; v[n % 6] = -v[n % 6]; t = v[v > 0]; np.concatenate([s, t]), w[picks[picks > n - 2]]
"""
REARRANGING = """
np.roll(x, 1), np.roll(x, m - 3), np.roll(b, (n, -1), (0, 1)), np.roll(b, 2), np.roll(v, int(n)), np.roll(p, n, 0)
np.diff(x), np.diff(b, 2, 0), np.diff(x, prepend=0), x[1:] - x[:-1], x[2:-1], x[:0], x[1::2]
np.tril(b), np.triu(q, n - m), np.diag(x), np.diag(y, n - 2), np.diag(b), np.diagflat(b, 1)
np.fill_diagonal(b, y); np.fill_diagonal(a, 5, True); q[np.diag_indices_from(q[:m, :m])] += 1; np.triu_indices_from(b)
np.tile(x, 2), np.tile(a, (m, 1)), np.repeat(x, m), np.repeat(b, 2, 1), np.resize(x, (m, 2)), np.meshgrid(x, y)
np.repeat(v, abs(picks + n)), np.repeat(a, abs(picks[:n]), 0), np.repeat(x, k[1:])
np.repeat(x, picks[:m])
np.delete(x, 0), np.delete(p, m - 2, 0), np.delete(x, x > 0), np.delete(v, i), np.delete(v, slice(n, m))
np.delete(x, m)
np.insert(x, 0, 1), np.insert(v, n, y), np.insert(p, -m, 7, 0), np.insert(a, 1, x, 1), np.insert(v, i, y), np.insert(v, [1, 1], 0)
np.insert(x, m, 1)
np.pad(x, 2), np.pad(b, ((n, 0), (1, m)), constant_values=3), np.pad(v, k, "wrap"), np.pad(p, (n, 1), "reflect")
np.pad(x, m, "edge"), np.pad(x, (0, m), "symmetric"), np.pad(x, m, "reflect")
np.convolve(x, y), np.convolve(x, y, "same"), np.convolve(x, [1, 2, 3], "valid"), np.convolve(v, y, "same")
np.correlate(x, y), np.correlate(x, y, "same"), np.correlate(z, y, "full")
np.interp(y, np.arange(n), x), np.searchsorted(np.arange(n), y), np.interp(x, np.arange(6), w)
np.gradient(x), np.gradient(x, np.arange(n) ** 2), np.gradient(a, axis=0, edge_order=2)
np.take(x, i, mode="wrap"), np.take(x, i, mode="clip"), np.take_along_axis(a, a.argmax(1)[:, None], 1)
np.put(v, i, x); np.putmask(b, b > 0, y); a.flat[::2] = y; q[np.ix_(x > 0, i)], b.flat[1:]
np.place(x, x > 0, y); np.unravel_index(np.arange(m), (n, 2))
np.select([x > 0], [x], 1), np.choose(x > 0, [x, -x]), np.polyval([1, 2], x), np.nan_to_num(x), np.sinc(x * 0)
z.prod(), z.cumprod(), np.outer(z, y).prod(0), z.max(initial=0), np.round(z), z.view(), np.block([[b, a]])
"""
FUSED = """
e = np.exp(b - b.max(1, keepdims=True)); e / e.sum(1, keepdims=True)
e = np.exp(x / 9); x[1:] += x[:-1]; b *= 2; b += b.sum(1)[:, None]; b.T[::-1] -= 1; e + 1, e.sum(), a.T * 2
"""
OTHER_NAMES = """
np.transpose(b), np.rollaxis(b, 1), np.flipud(b), np.matrix_transpose(b), np.vsplit(b, [1]), np.dsplit(b[..., None], 1), np.unstack(a, axis=1), np.atleast_1d(x), np.dstack([x, x])
np.asarray(x, int), np.asanyarray(x), np.asfortranarray(b), np.empty_like(x).shape, np.ndarray((n, 2)).shape, np.tril_indices_from(b)
np.amax(x), np.amin(x), np.nanmax(x), np.nanmin(x), np.nanargmin(x), x.min(), x[:1].item(), np.fix(x), np.around(x)
np.nansum(b), np.nanprod(x), np.nancumsum(x), np.nancumprod(x), np.nanstd(x), np.nanvar(x), np.cumulative_prod(x), np.corrcoef(x, x)
np.linalg.matrix_norm(b), np.linalg.vector_norm(b), np.isposinf(x), np.isneginf(x), np.iscomplex(z), np.isreal(z), z.conjugate(), np.matvec(b, y), np.vecmat(x, b), np.vecdot(b, b)
np.copyto(x, 2, where=x > 0); y.fill(n); np.put_along_axis(a, a.argmin(1)[:, None], 0, 1); np.isscalar(x), np.iterable(x), np.iscomplexobj(z), np.isrealobj(x), np.can_cast(x.dtype, int)
"""
GROUPS = (FUSED, OTHER_NAMES, VIEWS, CREATION, REDUCTIONS, PRODUCTS, INDEXING, MASKS, REARRANGING)
OTHERS = ["np.i0(b)", "b.tolist()"]
NO_EXTENTS = {"bit_count", "is_integer", "device", "flags", "setflags", "common_type"}
IN_OTHER_FILES = {"bincount", "argsort", "argpartition", "as_strided"}


@pytest.mark.parametrize("case", [case for group in GROUPS for case in group.strip().splitlines()])
def test_against_numpy(case):
    check_case(case)


def test_every_function_has_a_case():
    """A function that was written for static extents could go wrong silently with others."""
    names = set(re.findall(r"\w+", " ".join([*GROUPS, *OTHERS])))
    untested = {
        getattr(function, "name", None) or function.__name__
        for function, implementation in IMPLEMENTATIONS.items()
        if isinstance(function, Method | Property | type(np.sum) | types.FunctionType)
        and ".library" not in getattr(implementation, "func", implementation).__module__
    }
    assert untested - names <= NO_EXTENTS | IN_OTHER_FILES


def test_rows_of_a_run_time_length_are_merged():
    softmax, doubled = map(function_of, (FUSED.strip().splitlines()[0], "b * 2"))
    arguments = arguments_for(0, (3, 3))
    assert kernel_count(softmax, *arguments) == kernel_count(doubled, *arguments)


def test_run_time_axes_are_sorted_and_joined():
    text = tenfold.compile(function_of("a.T * 2")).lower(*arguments_for(0, (3, 3))).ir("fused")
    assert "tenfold.kernel (%i) in (%" in text


@pytest.mark.parametrize("case", OTHERS)
def test_special_functions_and_lists(case):
    check_case(case)


def test_a_rank_that_depends_on_the_data():
    check(function_of("np.squeeze(b)"), *arguments_for(0, (3, 3)))


@pytest.mark.parametrize("counts", [(2**50, 1), (2**40, 2**40)])
def test_extents_that_no_memory_holds(counts):
    compiled = tenfold.compile(function_of("np.ones((n, m))"))
    with pytest.raises(MemoryError):
        compiled(*arguments_for(0, counts))


def test_changing_ints_give_extents():
    def function(v, n):
        return np.zeros(n), np.arange(n), np.roll(v, n), np.pad(v, n), np.eye(n), np.tile(v, n)

    compiled, v = compile_for_device(function), sample(5)
    for n in (2, 3, 4, 0, 1, 9):
        assert_same(compiled(v, n), function(v, n))
    assert compiled.cache_info().traces == 3
