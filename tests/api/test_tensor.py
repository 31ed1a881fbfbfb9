"""Making Tensors, moving them, viewing them, and reaching their elements."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from comparing import BFLOAT16, REALS, assert_values, normal, sample
from tensor_helpers import assert_tensor, compiler_calls, unreachable

import tenfold
from tenfold import Tensor, scalar_tensor, tensor


def test_importing_and_viewing_load_no_compiler():
    script = (
        "import sys, tenfold; tenfold.tensor([[1.0, 2.0]]).T[1:].view(-1)[0].item();"
        "print([*{'xdsl', 'llvmlite', 'ml_dtypes', 'torch', 'pycuda'} & set(sys.modules)])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("dtype", [*REALS, np.complex64, np.complex128], ids=str)
def test_tensor_copies(device, dtype):
    source = sample((3, 4), dtype)[::-1].T
    made, want = tensor(source, device=device), source.copy()
    source[...] = 0
    assert_tensor(made, want, device)
    assert made.is_contiguous() and isinstance(made.dtype, np.dtype)
    assert (made.ndim, made.size, made.nbytes, len(made)) == (2, 12, want.nbytes, 4)


@pytest.mark.parametrize("data", [1.5, 3, True, [], [[1, 2], [3, 4]], [[], []], range(3)], ids=repr)
def test_tensor_takes_what_numpy_does(device, data):
    assert_tensor(tensor(data, device=device), np.array(data), device)
    assert_tensor(tensor(data, "bfloat16", device), np.array(data, BFLOAT16), device)


def test_tensor_of_a_tensor_is_a_copy_on_its_device(device):
    original = tensor([1.0, 2.0], device=device)
    made = tensor(original)
    original[0] = 9
    assert_tensor(made, [1.0, 2.0], device)
    assert_tensor(tensor(original, np.float32, "cpu"), np.float32([9, 2]), "cpu")
    assert_tensor(tensor(np.arange(3, dtype=">i4"), device=device), np.int32([0, 1, 2]), device)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: tensor(["a"]), TypeError),
        (lambda: tensor(None), TypeError),
        (lambda: tensor([1], np.longdouble), TypeError),
        (lambda: tensor([[1], [2, 3]]), ValueError),
        (lambda: tensor(np.ma.masked_array([1], [True])), TypeError),
        (lambda: tensor([1], device="tpu"), tenfold.DeviceError),
        (lambda: tensor([1]).to("tpu"), tenfold.DeviceError),
        (lambda: tensor([1]).to(np.int8, np.int16), TypeError),
        (lambda: tensor([1]).to(object), TypeError),
        (lambda: scalar_tensor([1]), ValueError),
        (lambda: scalar_tensor(300, np.uint8), OverflowError),
        (lambda: hash(tensor(1)), TypeError),
    ],
)
def test_bad_arguments(make, error):
    with pytest.raises(error):
        make()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**53 + 1, np.int64), (2**64 - 1, np.uint64), (0.1, np.float64), (1 / 3 + 0.1j, complex)],
)
def test_single_elements_keep_their_precision(device, monkeypatch, value, dtype):
    with compiler_calls(monkeypatch) as calls:
        lone = scalar_tensor(value, dtype, device)
        grid = tensor(np.zeros((2, 3)), dtype, device)
        grid[1, -1] = value
        grid.T[0, 0] = lone
        assert lone.shape == () and lone.item() == type(value)(grid[1, 2]) == value
        assert grid.tolist() == [[value, 0, 0], [0, 0, value]]
    assert calls["traces"] == 0


def test_an_element_is_a_copy(device):
    pair = tensor([1, 2], device=device)
    pair[0], pair[1] = pair[1], pair[0]
    assert [int(element) for element in pair] == [2, 1]
    pair[0, ...][()] = 5
    assert_tensor(pair[0], np.int64(5), device)


def test_conversions_to_python(device):
    half, three = scalar_tensor(0.5, BFLOAT16, device), scalar_tensor(3, device=device)
    assert (float(half), f"{half:.2f}", f"{three}", round(half)) == (0.5, "0.50", "3", 0)
    assert bool(half) and "abcd"[three] == "d" and complex(three) == 3
    many = tensor([1, 2], device=device)
    for convert, error in ((bool, ValueError), (float, TypeError), (Tensor.item, ValueError)):
        with pytest.raises(error):
            convert(many)
    for convert in (len, iter):
        with pytest.raises(TypeError):
            convert(three)
    assert many.item(1) == 2


def test_repr(device):
    assert repr(tensor([[1, 2], [3, 4]], np.float32, device)) == (
        f"Tensor([[1., 2.],\n        [3., 4.]], dtype=float32, device='{device}')"
    )
    assert "shape=(0, 3)" in repr(tensor(np.empty((0, 3)), device=device))
    assert "shape=(2000,)" in repr(tensor(np.arange(2000), device=device))
    for values in (normal((40, 7, 50)), normal(3), np.array(0.1)):
        assert str(tensor(values, device=device)) == str(values)


def test_numpy_shares_only_on_the_cpu(device):
    made = tensor([1.0, 2.0], device=device)
    made.numpy()[0] = 7
    np.asarray(made)[1] = 8
    np.array(made)[1] = 9
    assert made.tolist() == ([7, 8] if device == "cpu" else [1, 2])
    assert np.asarray(made, np.int8).dtype == np.int8
    with pytest.raises(ValueError, match="copy"):
        np.asarray(made, np.int8, copy=False)


def test_to(device):
    values = normal((3, 5))
    made = tensor(values).T.to(device)
    assert made.to(device) is made.to(np.float64) is made.to(device, "f8") is made
    assert_tensor(made.cpu(), values.T, "cpu")
    assert_tensor(made.to("bfloat16"), values.T.astype(BFLOAT16), device)
    assert_tensor(made.to(dtype=np.float32, device="cpu"), values.T.astype(np.float32), "cpu")


def test_a_trip_to_a_gpu_and_back(gpu):
    want = sample((4, 6), np.float32)
    got = tensor(want).to(gpu)
    for x in (got, want):
        x[1, 2] = 0.1
        x[::-1, 0] = x[:, 2] * 3 + np.float32([1, 2, 3, 4])
    assert got.cuda() is got and got[1, 2].item() == want[1, 2]
    assert_tensor(pickle.loads(pickle.dumps(got.T[::2])), want.T[::2], gpu)
    assert_tensor(got.cpu(), want, "cpu")
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(got, copy=False)


def test_contiguous(device):
    values = sample((6, 7))
    made = tensor(values, device=device)
    assert made.contiguous() is made and not made.T.is_contiguous()
    dense = made.T.contiguous()
    assert dense.is_contiguous() and not np.shares_memory(dense, made)
    assert_tensor(dense, values.T, device)
    assert_tensor(made.T.reshape(-1), values.T.reshape(-1), device)


VIEWS = {
    "slices": lambda x: x[1:, ::-2, None],
    "row": lambda x: x[np.int32(-1)],
    "empty": lambda x: x[:, 3:3],
    "0-d": lambda x: x[1, 2, 3, ...],
    "T": lambda x: x.T,
    "mT": lambda x: x.mT,
    "transpose": lambda x: x.transpose(1, 0, 2),
    "reshape": lambda x: x[:, :, ::2].reshape(6, -1),
    "ravel": lambda x: x.ravel(),
    "flip": lambda x: np.flip(x, 1),
    "moveaxis": lambda x: np.moveaxis(x, 0, -1),
    "diagonal": lambda x: x.diagonal(0, 1, 2),
    "broadcast_to": lambda x: np.broadcast_to(x[:, :1], (5, 2, 7, 4)),
    "np.split": lambda x: np.split(x, 2, axis=2)[1],
    "unstack": lambda x: np.unstack(x, axis=1)[2],
    "as bits": lambda x: x.view(np.int32),
    "imag": lambda x: x.view(np.complex64).imag,
    "real": lambda x: x.view(np.complex64).real,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_share_memory_and_compile_nothing(device, monkeypatch, view):
    values = sample((2, 3, 4), np.float32)
    whole, want = tensor(values, device=device), view(values)
    with compiler_calls(monkeypatch) as calls:
        got = view(whole)
        assert_tensor(got, want, device)
        assert np.shares_memory(got, whole) == bool(want.size)
    assert calls["traces"] == 0 and (got.strides == want.strides or not want.size)


def test_view_needs_strides_that_allow_it(device):
    grid = tensor(sample((4, 6)), device=device)
    for flat in (grid.view(24), grid.view((2, 12)), grid.view(2, -1, 3), tenfold.view(grid, [-1])):
        flat[(0,) * flat.ndim] = flat.ndim
        assert grid[0, 0].item() == flat.ndim
    with pytest.raises(ValueError, match=r"strides \(8, 48\).*reshape"):
        grid.T.view(24)
    with pytest.raises(ValueError, match="size 24"):
        grid.view(5, 5)
    with pytest.raises(ValueError, match="size 24"):
        grid.reshape(5, 5)


def test_views_of_gpu_memory_never_read_it():
    grid = unreachable((4, 6), ordinal=3)
    assert (grid.T[1:, ::2].shape, grid.T.device) == ((5, 2), "cuda:3")
    assert (np.shape(grid), np.ndim(grid), np.result_type(grid, 1)) == ((4, 6), 2, np.float32)
    assert [part.shape for part in np.split(grid, tensor([1, 3]))] == [(1, 6), (2, 6), (1, 6)]
    with pytest.raises(IndexError) as caught:
        grid[4]
    assert all(not isinstance(v, np.ndarray) for e in caught.traceback for v in e.locals.values())


def test_assignment(device):
    want = sample((5, 6), np.float32)
    got = tensor(want, device=device)
    for x in (got, want):
        x[1] = 7
        x[2] = [0, 1, 2, 3, 4, 5]
        x[3] = np.float32([5, 4, 3, 2, 1, 0])
        x[0, 1:] = x[0, :-1]
        x[4] += 1
        x[4, 0] *= 2
    assert_tensor(got, want, device)


def test_index_arrays_and_masks(device):
    want = sample(12, np.float32)
    got = tensor(want, device=device)
    rows = np.array([7, -1, 0, 7, 2])
    for key in (rows, list(rows), tensor(rows, device=device)):
        assert_tensor(got[key], want[rows], device)
    assert_tensor(got[got > 0], want[want > 0], device)
    assert got[scalar_tensor(False, device=device)].shape == (0, 12)
    for x in (got, want):
        x[x > 5] = 0.5
        x[x > 0] *= 3
    assert_tensor(got, want, device)
    for key in (np.array([1, 2, 3, 4, 12]), np.ones(5, bool)):
        with pytest.raises(IndexError):
            got[key]


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        (3, 0, IndexError),
        ((0, 0), 0, IndexError),
        (1.0, 0, IndexError),
        (0, 300, OverflowError),
        (0, float("nan"), ValueError),
        (0, [1, 2], (TypeError, ValueError)),
        (slice(None), 300, OverflowError),
        (slice(None), [1, 2], ValueError),
    ],
)
def test_bad_assignments(device, key, value, error):
    want = np.int8([1, 2, 3])
    got = tensor(want, device=device)
    for x in (want, got):
        with pytest.raises(error):
            x[key] = value
    assert_tensor(got, want, device)


def test_read_only_views_stay_so(device):
    repeated = np.broadcast_to(tensor([1.0], device=device), (3,))
    for write in (lambda: repeated.fill(0), lambda: tenfold.add(repeated, 1.0, out=repeated[::-1])):
        with pytest.raises(ValueError, match="read-only"):
            write()


def test_pickles_and_copies(device):
    values = sample((3, 4), BFLOAT16)
    original = tensor(values, device=device)
    copies = [pickle.loads(pickle.dumps(original)), copy.copy(original), copy.deepcopy(original)]
    original[0, 0] = 50
    for made in copies:
        assert_tensor(made, values, device)


def test_a_view_outlives_its_tensor(device):
    values = sample(1000)
    whole = tensor(values, device=device)
    tail, gone = whole[900:], weakref.ref(whole)
    del whole
    gc.collect()
    others = [tensor(np.zeros(1000), device=device) for _ in range(4)]
    assert gone() is None and not any(np.shares_memory(tail, other) for other in others)
    assert_values(tail.numpy(), values[900:])


def running_totals(x, start):
    total, seen = start, [start]
    for number in range(2):
        total += x[number]
        seen.append(total)
    return seen


@pytest.mark.parametrize("function", [running_totals, tenfold.compile(running_totals)])
def test_what_numpy_gives_as_a_scalar_is_not_updated_in_place(function, device):
    x = tenfold.tensor([1.0, 2.0], device=device)
    for start in (x.sum(), x[0] + 2, (x + 2)[0]):
        assert [float(total) for total in function(x, start)] == [3, 4, 6]
    assert [float(t) for t in function(x, tenfold.scalar_tensor(3.0, device=device))] == [6, 6, 6]


def test_habits_from_pytorch(device):
    x = tenfold.tensor([1.0, 2.0], device=device)
    assert tenfold.tensor([x, x]).device == device
    with pytest.raises(TypeError, match="axis="):
        x.sum(dim=0)
    with pytest.raises(TypeError, match=r"\.device and \.dtype"):
        x.to(x)
    torch = pytest.importorskip("torch")
    assert x.to(torch.float16).dtype == x.astype(torch.float16).dtype == np.float16
    with pytest.raises(BufferError, match="contiguous"):
        torch.from_dlpack(x.cpu()[::-1])
