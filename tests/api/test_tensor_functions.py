"""The eager functions, and NumPy's own on Tensors."""

import operator

import numpy as np
import pytest
from comparing import FLOATS, assert_same, normal, sample
from tensor_helpers import assert_tensor, compiler_calls, unreachable

import tenfold
from tenfold import tensor

BINARY = {
    tenfold.add: operator.add,
    tenfold.sub: operator.sub,
    tenfold.mul: operator.mul,
    tenfold.div: operator.truediv,
    tenfold.pow: operator.pow,
}


def positive(shape, dtype=np.float32, seed=0):
    return (abs(normal(shape, seed=seed)) + 0.5).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("function", BINARY, ids=lambda function: function.__name__)
def test_arithmetic_broadcasts(device, function, dtype):
    a, b = positive((5, 7), dtype), positive(7, dtype, seed=1)
    want, ulps = BINARY[function](a, b), 2 * (function is tenfold.pow)
    x, y = tensor(a, device=device), tensor(b, device=device)
    for got in (function(x, y), BINARY[function](x, y), BINARY[function](a, y)):
        assert_tensor(got, want, device, ulps=ulps)


@pytest.mark.parametrize("function", [tenfold.sub, tenfold.div, tenfold.pow])
def test_scalars_on_either_side(device, function):
    a, ulps = positive(9), 2 * (function is tenfold.pow)
    x = tensor(a, device=device)
    for scalar in (3, 1.7, np.float32(2.5)):
        assert_tensor(function(x, scalar), BINARY[function](a, scalar), device, ulps=ulps)
        assert_tensor(function(scalar, x), BINARY[function](scalar, a), device, ulps=ulps)


def test_scalars_are_weak_and_exact(device):
    small, large = tensor([100, -3], np.int8, device), tensor([2**62, 1], device=device)
    assert_tensor(small + 100, np.int8([100, -3]) + 100, device)
    assert_tensor(large - (2**53 + 1), np.array([2**62, 1]) - (2**53 + 1), device)
    assert_tensor(small < 1000, [True, True], device)
    with pytest.raises(OverflowError):
        small + 1000
    with pytest.raises(ValueError, match="negative"):
        small**-1


def test_squares_and_roots_are_numpy_s(device):
    a = np.float16([-0.0, -np.inf, 3.3, 7])
    with np.errstate(invalid="ignore"):
        assert_tensor(tensor(a, device=device) ** 0.5, a**0.5, device)
    assert_tensor(tenfold.pow(tensor(a, device=device), 2), a**2, device)


def test_new_scalars_and_sizes_run_no_llvm(device, monkeypatch):
    x = tensor(np.arange(100), device=device)
    x // 3, x * 0.1
    with compiler_calls(monkeypatch) as calls:
        for n in (1, 2, -1, 7, 2**40):
            assert_tensor(x // n, np.arange(100) // n, device)
            assert_tensor(x * float(n), np.arange(100) * float(n), device)
        assert calls["traces"] == 0
        assert_tensor(x[:77] // 5, np.arange(77) // 5, device)
    assert calls["compiles"] == 0


def test_a_scalar_is_never_expanded():
    text = tenfold.compile(tenfold.mul).lower(tensor(normal(100)), 2.5).ir("loops")
    assert text.count("memref.alloc") + text.count("tenfold.alloc") == 1


def test_zero_and_negative_strides(device):
    a, b = sample((6, 10), np.float32), sample((6, 1), np.float32, seed=1)

    def operands(a, b):
        return a[::-1, ::-2], np.broadcast_to(b, (6, 5))

    got = tenfold.mul(*operands(tensor(a, device=device), tensor(b, device=device)))
    assert_tensor(got, np.multiply(*operands(a, b)), device)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_empty_and_0_d(device, shape):
    a = np.full(shape, 1.5)
    assert_tensor(tenfold.add(tensor(a, device=device), a), a + a, device)


def test_out(device):
    want = sample(20, np.float32)
    got = tensor(want, device=device)
    for add, x in ((tenfold.add, got), (np.add, want)):
        assert add(x, x, out=x) is x
        add(x[:-1], x[1:], out=x[1:])
        add(x[::-1], 1, out=x)
        before = x
        x -= 2
        assert x is before
    assert_tensor(got, want, device)


def test_out_may_be_an_ndarray(device):
    total = before = np.ones(8, np.float32)
    total += tensor(np.arange(8), np.float32, device)
    assert total is before and total.tolist() == list(range(1, 9))


def test_errors_are_numpy_s(device):
    x = tensor([1, 2, 3], device=device)
    with pytest.raises(ValueError, match="broadcast"):
        tenfold.add(x, x[:2])
    with pytest.raises(ValueError, match="broadcast"):
        tenfold.add(x, x, out=x[:1])
    with pytest.raises(TypeError):
        tenfold.div(x, 2, out=x)
    with pytest.raises(TypeError):
        tenfold.add(x, x, out=[0, 0, 0])
    for other in ("a", None, object()):
        with pytest.raises(TypeError):
            x + other
        with pytest.raises(TypeError):
            tenfold.add(x, other)
    assert x.tolist() == [1, 2, 3] and (x == None) is False  # noqa: E711


def test_mixed_devices_are_named():
    here, there = tensor(np.zeros(4, np.float32)), unreachable()
    for mix in (operator.add, tenfold.matmul, lambda *both: tenfold.concat(both), np.maximum):
        with pytest.raises(tenfold.DeviceError, match=r"'cuda'.*'cpu'"):
            mix(here, there)
    with pytest.raises(tenfold.DeviceError, match=r"'cuda:1'.*'cuda'"):
        there * unreachable(ordinal=1)
    for key in (0, slice(1)):
        with pytest.raises(tenfold.DeviceError, match=r"'cuda'.*'cpu'"):
            here[key] = there[0, ...]


def test_without_tensors_the_results_are_numpy_s():
    a = sample((4, 4))
    assert_same(tenfold.mul(a, 3), a * 3)
    assert_same(tenfold.sub(1, 2.5), np.float64(-1.5))
    assert_same(tenfold.concat([a, a], 1), np.hstack([a, a]))
    assert_same(tenfold.split(a, 3), (a[:3], a[3:]))
    assert np.shares_memory(tenfold.view(a, 16), a)


@pytest.mark.parametrize(("left", "right"), [(False, False), (True, False), (True, True)])
def test_matmul(device, left, right):
    a, b = sample((2, 5, 6), np.float32), sample((6, 7), np.float32, seed=1)
    x, y = tensor(a.mT if left else a, device=device), tensor(b.T if right else b, device=device)
    assert_tensor(tenfold.matmul(x, y, left, right), a @ b, device, zero_signs=False)
    with pytest.raises(ValueError):
        tenfold.matmul(x, y, left, not right)


@pytest.mark.parametrize(
    ("shape", "sizes", "dim"),
    [((7, 2), 3, 0), ((2, 6), 2, -1), ((3,), 5, 0), ((2, 5), [1, 0, 4], 1), ((0, 2), 2, 0)],
)
def test_split_is_pytorch_s(device, shape, sizes, dim):
    torch = pytest.importorskip("torch")
    values = sample(shape)
    whole = tensor(values, device=device)
    pieces = tenfold.split(whole, sizes, dim)
    for got, want in zip(pieces, torch.split(torch.tensor(values), sizes, dim), strict=True):
        assert_tensor(got, want.numpy(), device)
        assert np.shares_memory(got, whole) == bool(got.size)


@pytest.mark.parametrize("arguments", [(0,), (-1,), ([2, 2],), ([6, -1],), (2, 1)], ids=str)
def test_bad_splits(arguments):
    with pytest.raises(ValueError):
        tenfold.split(tensor(np.arange(5)), *arguments)


def test_concat(device):
    a, b = sample((5, 6), np.float32), sample((5, 7), np.float64)
    x = tensor(a, device=device)
    assert_tensor(tenfold.concat((x, b, x[:, :0]), dim=-1), np.hstack([a, b]), device)
    for bad in ([x, b], []):
        with pytest.raises(ValueError):
            tenfold.concat(bad)


NUMPY_CALLS = {
    "ufunc": lambda x: np.floor(x),
    "two results": lambda x: np.modf(x)[1],
    "ufunc method": lambda x: np.maximum.reduce(x, axis=1),
    "function": lambda x: np.where(np.arange(6) % 2 == 0, x, 0.5),
    "method": lambda x: x.sum(axis=0, keepdims=True),
    "full reduction": lambda x: x.max(),
    "unary operator": lambda x: -x,
    "like": lambda x: np.arange(3, like=x),
}


@pytest.mark.parametrize("function", NUMPY_CALLS.values(), ids=NUMPY_CALLS)
def test_numpy_s_functions(device, function):
    a = sample((5, 6), np.float32)
    assert_tensor(function(tensor(a, device=device)), function(a), device)


def test_comparing_tensors(device):
    a = sample(10)
    x = tensor(a, device=device)
    assert np.array_equal(x, a) is True and np.allclose(x, a + 1) is False
    np.testing.assert_array_equal(x, a)
    np.testing.assert_allclose(a, x)
    with pytest.raises(AssertionError):
        np.testing.assert_array_equal(x, a + 1)


def test_numpy_runs_what_the_compiler_lacks_on_the_cpu():
    a = normal((4, 4))
    x = tensor(a)
    assert_tensor(np.median(x), np.median(a), "cpu")
    assert_tensor(np.linalg.qr(x).R, np.linalg.qr(a).R, "cpu")
    assert_tensor(np.pad(x, 1, "mean"), np.pad(a, 1, "mean"), "cpu")
    out = tensor(np.zeros(4))
    assert np.median(x, axis=0, out=out) is out
    x.sort()
    assert_tensor(x, np.sort(a), "cpu")


def test_what_the_compiler_lacks_is_an_error_on_a_gpu():
    with pytest.raises(tenfold.DeviceError, match=r"numpy\.unwrap.*'cuda'.*\.cpu\(\)"):
        np.unwrap(unreachable())
