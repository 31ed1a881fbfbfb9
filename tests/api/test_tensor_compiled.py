"""Tensors in and out of compiled functions."""

import functools
import gc
import types
import weakref

import numpy as np
import pytest
from comparing import assert_same, refusal, sample
from tensor_helpers import assert_tensor, unreachable

import tenfold
from tenfold import Tensor, tensor


def test_results_are_tensors_if_an_argument_is(device):
    @tenfold.compile
    def f(x, rest):
        total = (x * rest["scale"]).sum()
        return {"total": total, "float": float(total), "zeros": np.zeros(2), "one": np.int8(1)}

    a = sample(10)
    for _ in range(2):
        got = f(a, {"scale": tensor(a, device=device)})
        assert_tensor(got["total"], a @ a, device)
        assert_tensor(got["zeros"], np.zeros(2), device)
        assert_tensor(got["one"], np.int8(1), device)
        assert_same(got["float"], float(a @ a))
    assert f.cache_info().traces == 1


def test_one_function_follows_its_arguments(device):
    f, a = tenfold.compile(lambda x: x + 1), sample(9)
    for _ in range(2):
        assert_tensor(f(tensor(a, device=device)), a + 1, device)
        assert_tensor(f(tensor(a)), a + 1, "cpu")
        assert type(f(a)) is np.ndarray


def test_writes_and_returned_views_share_memory(device):
    @tenfold.compile
    def f(x, y):
        x += y
        return x, x[1:], np.broadcast_to(x, (2, 6))

    want = sample(7)
    got = tensor(want, device=device)
    same, tail, repeated = f(x := got[1:], got[:-1])
    want[1:] += want[:-1]
    tail[0] = want[2] = 50
    assert same is x
    assert_tensor(got, want, device)
    with pytest.raises(ValueError, match="read-only"):
        repeated[0, 0] = 0
    with pytest.raises(ValueError, match="read-only"):
        f(np.broadcast_to(x, 6), got[:-1])


def test_outside_tensors_are_read_on_each_call(device):
    state = types.SimpleNamespace(w=tensor(np.ones(6), device=device))
    f, a = tenfold.compile(lambda x: (x * state.w, state.w[1:])), sample(6)
    for scale in (2.0, 3.0):
        state.w = tensor(np.full(6, scale), device=device)
        product, view = f(a)
        assert_same(product, a * scale)  # no argument is a Tensor
        assert view.device == device and np.shares_memory(view, state.w)
    assert f.cache_info().traces == 1


def model(x, w):
    left, right = tenfold.split(x.T.contiguous().view(6, 10), 5, dim=1)
    gated = tenfold.mul(left, tenfold.sub(1, right)).to(np.float64)
    tenfold.div(gated, tenfold.scalar_tensor(2, device=x.device), out=gated)
    joined = tenfold.concat([gated, tenfold.pow(tenfold.view(w, (2, 5)), 2)])
    return tenfold.add(tenfold.matmul(joined, joined, transpose_a=True), tenfold.add(1, 2))


def model_in_numpy(x, w):
    left, right = np.hsplit(x.T.reshape(6, 10), 2)
    joined = np.vstack([left * (1 - right) / 2, w.reshape(2, 5) ** 2])
    return joined.T @ joined + 3


def test_the_functions_and_members_are_traced(device):
    a, w = sample((5, 12), np.float32), sample(10)
    got = tenfold.compile(model)(tensor(a, device=device), w)
    assert_tensor(got, model_in_numpy(a, w), device)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_same_code_runs_as_plain_python(monkeypatch, compiled):
    monkeypatch.setenv("TENFOLD_DISABLE", "1")
    a, w = sample((5, 12), np.float32), sample(10)
    function = tenfold.compile(model) if compiled else model
    assert_tensor(function(tensor(a), w), model_in_numpy(a, w), "cpu")
    assert not compiled or function.cache_info().traces == 0


def test_only_tensors_have_a_tensor_s_members():
    @tenfold.compile
    def kinds(x, y):
        return [(isinstance(a, Tensor), hasattr(a, "contiguous")) for a in (x, x + y, y[:1])]

    a = sample(3)
    assert kinds(tensor(a), a) == [(True, True), (True, True), (False, False)]
    assert kinds(a, a) == [(False, False)] * 3


def test_identity_of_tensors():
    same, x = tenfold.compile(lambda a, b: a is b), tensor([1.0])
    assert [same(x, x), same(x, tenfold.from_dlpack(x)), same(x, x)] == [True, False, True]


def test_errors_while_tracing():
    x = tensor(sample((3, 4)))
    assert "before or after the call" in refusal(lambda x: x.cuda(), x)
    assert "`x`" in refusal(lambda x: {x.T[0, 0]}, x)
    with pytest.raises(ValueError, match="reshape"):
        tenfold.compile(lambda x: (x + 1).T.view(12))(x)


def test_devices_must_agree():
    weights, here = unreachable(), tensor(np.zeros(4))

    @tenfold.compile
    def careless(x):
        try:
            return x * weights
        except Exception:
            return x

    with pytest.raises(tenfold.DeviceError, match="`weights` is on 'cuda', but `x` is on 'cpu'"):
        careless(here)
    with pytest.raises(tenfold.DeviceError, match=r"`x` is on 'cuda'.*device='cpu'"):
        tenfold.compile(lambda x: x + 1, device="cpu")(weights)
    with pytest.raises(tenfold.DeviceError, match=r"`x` is on 'cpu'.*device='cuda'"):
        tenfold.compile(lambda x: x + 1, device="cuda")(here)


def test_lower_follows_its_tensors():
    f = tenfold.compile(lambda x: x + 1)
    assert ".entry" in f.lower(unreachable()).ir("ptx")
    assert ".entry" in f.lower(tensor([1.0]), target="cuda").ir("ptx")
    assert ".entry" not in f.lower(unreachable(), target="cpu").ir("asm")


def test_a_memoised_function_may_compute_with_tensors():
    @functools.cache
    def table(n):
        return np.cbrt(tensor(np.arange(n) ** 3))

    got = tenfold.compile(lambda x: x + table(5))(tensor(np.ones(5)))
    assert_tensor(got, np.arange(1.0, 6), "cpu", ulps=2)


def test_a_call_keeps_no_argument_alive():
    f, array = tenfold.compile(lambda x: x + 1), sample(5)
    gone = weakref.ref(array)
    gc.disable()
    try:
        f(tenfold.from_dlpack(array))
        del array
        assert gone() is None
    finally:
        gc.enable()
