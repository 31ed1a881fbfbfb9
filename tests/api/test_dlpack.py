"""Sharing memory with other libraries, by DLPack and the CUDA array interface."""

import contextlib
import gc
import importlib.util
import subprocess
import sys
import types
import weakref

import numpy as np
import pytest
from comparing import BFLOAT16, REALS, refusal, sample
from tensor_helpers import assert_tensor, unreachable

import tenfold
from tenfold import from_dlpack, tensor
from tenfold.runtime.arrays import dlpack
from tenfold.runtime.arrays.tensor_data import wrap
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.devices import ordinal_of


class Producer:
    """Another library's array: it offers DLPack, and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("producer", [Producer, LegacyProducer, lambda x: x.__dlpack__()])
@pytest.mark.parametrize("dtype", [*REALS, np.complex64], ids=str)
def test_round_trip(device, producer, dtype):
    values = sample((4, 6), dtype)
    original = tensor(values, device=device)
    shared = from_dlpack(producer(original[::-1, 1::2]))
    shared[0, 0] = values[-1, 1] = 1
    assert_tensor(shared, values[::-1, 1::2], device)
    assert_tensor(original, values, device)


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
def test_gpu_memory_in_a_compiled_function(gpu, producer):
    values = sample((4, 6), BFLOAT16)
    x = tensor(values, device=gpu)
    tenfold.compile(lambda x: np.negative(x, out=x))(producer(x[::-1, 1::2]))
    values[:, 1::2] *= -1
    assert_tensor(x, values, gpu)
    assert_tensor(from_dlpack(x.__dlpack__(dl_device=(1, 0))), values, "cpu")


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_empty_and_0_d(device, shape):
    for producer in (Producer, LegacyProducer):
        shared = from_dlpack(producer(tensor(np.ones(shape), device=device)))
        assert_tensor(shared, np.ones(shape), device)


def test_only_an_empty_array_has_a_null_pointer(device):
    capsule = tensor(np.ones((2, 0)), device=device).__dlpack__()
    assert dlpack._open(capsule)[0].data is None
    capsule = tensor(np.ones(2), device=device).__dlpack__()
    dlpack._open(capsule)[0].data = None
    with pytest.raises(BufferError, match="no memory"):
        from_dlpack(capsule)


def test_an_offset_and_missing_strides():
    """DLPack allows both, though the usual producers use neither."""

    values = np.arange(8.0)
    capsule = values[:6].reshape(2, 3).__dlpack__(max_version=(1, 0))
    fields = dlpack._open(capsule)[0]
    fields.strides, fields.byte_offset = 0, 16
    assert_tensor(from_dlpack(capsule), values[2:].reshape(2, 3), "cpu")


def test_read_only_memory_stays_so(device):
    repeated = np.broadcast_to(tensor([1.0, 2.0], device=device), (3, 2))
    shared = from_dlpack(Producer(repeated))
    assert shared.strides == (0, 8)
    with pytest.raises(ValueError, match="read-only"):
        shared[0, 0] = 5
    with pytest.raises(BufferError):  # a legacy capsule could not say so
        repeated.__dlpack__()


def test_an_ndarray_is_shared_whatever_its_layout():
    array = np.zeros(4, "u1, >f4")["f1"]
    from_dlpack(array)[1:] += 2
    assert array.tolist() == [0, 2, 2, 2]


def test_producers_are_operands_and_arguments(device):
    a = sample(8, np.float32)
    x, out = tensor(a, device=device), tensor(np.zeros(8, np.float32), device=device)
    assert_tensor(x * Producer(x), a * a, device)
    tenfold.mul(Producer(x), Producer(x), out=LegacyProducer(out))
    assert_tensor(out, a * a, device)
    f = tenfold.compile(lambda x: (x * x, x))
    for _ in range(2):
        square, same = f(Producer(x))
        assert_tensor(square, a * a, device)
        assert np.shares_memory(same, x)
    assert f.cache_info().traces == 1


def test_options_of_an_export(device):
    x = tensor([1.0, 2.0], device=device)
    assert x.__dlpack_device__() == (1 if device == "cpu" else 2, ordinal_of(device))
    assert '"dltensor"' in repr(x.__dlpack__(max_version=(0, 8), stream=-1))
    for copy in (None, False, True):
        capsule = x.__dlpack__(max_version=(1, 2), dl_device=x.__dlpack_device__(), copy=copy)
        assert bool(dlpack._open(capsule)[1].flags & dlpack.IS_COPIED) == bool(copy)
        assert np.shares_memory(from_dlpack(capsule), x) != bool(copy)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    elsewhere = (2, 0) if device == "cpu" else (1, 0)
    for options in ({"dl_device": (4, 0)}, {"dl_device": elsewhere, "copy": False}):
        with pytest.raises(BufferError):
            x.__dlpack__(**options)
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=0)


def test_only_another_stream_waits(monkeypatch):
    waits = []
    device = types.SimpleNamespace(synchronize=lambda: waits.append(stream))
    monkeypatch.setattr(dlpack, "gpu", lambda ordinal: contextlib.nullcontext(device))
    for stream in (None, -1, 1, 2, 0x7000):
        assert from_dlpack(unreachable(ordinal=2).__dlpack__(stream=stream)).device == "cuda:2"
    assert waits == [2, 0x7000]


def test_bad_imports():
    capsule = np.ones(2).__dlpack__()
    from_dlpack(capsule)
    with pytest.raises(ValueError, match="consumed"):
        from_dlpack(capsule)
    with pytest.raises(TypeError, match=r"tenfold\.tensor"):
        from_dlpack([1, 2])
    capsule = np.ones(2).__dlpack__(max_version=(1, 0))
    fields, header = dlpack._open(capsule)
    fields.device_type = 10
    with pytest.raises(tenfold.DeviceError, match="type 10"):
        from_dlpack(capsule)
    header.major = 2
    with pytest.raises(BufferError, match=r"DLPack 2\."):
        from_dlpack(capsule)


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_owner_lives_as_long_as_any_consumer(producer, on_gpu):
    owner = np.arange(4.0)
    gone = weakref.ref(owner)
    source = wrap(DeviceArray(0, 1 << 40, (4,), (8,), owner.dtype, owner) if on_gpu else owner)
    unused = source.__dlpack__()
    view = from_dlpack(producer(source[1:]))[::2]
    del owner, source, unused
    gc.collect()
    assert gone() is not None and view.shape == (2,)
    del view
    assert gone() is None


def test_shared_memory_may_outlive_the_interpreter(device):
    device = "cuda" if device == "cuda" else "cpu"  # a new process has no simulator
    script = (
        "import sys, tenfold;"
        f"x = tenfold.tensor([1.0], device={device!r});"
        "sys.kept = [x.__dlpack__(), tenfold.from_dlpack(x.__dlpack__())]; sys.kept += [sys.kept]"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["bool", "int64", "float16", "bfloat16", "float32", "complex64"])
def test_pytorch(torch, name):
    source = torch.arange(12).reshape(3, 4).to(getattr(torch, name)).T[1:]
    shared = from_dlpack(source)
    want = np.arange(12).reshape(3, 4).astype(BFLOAT16 if name == "bfloat16" else name).T[1:]
    assert_tensor(shared, want, "cpu")
    back = torch.from_dlpack(shared)
    assert (back.dtype, back.stride()) == (source.dtype, source.stride())
    assert back.data_ptr() == source.data_ptr()


def test_pytorch_tensors_as_operands(torch, monkeypatch):
    x = torch.arange(5, dtype=torch.bfloat16)
    tenfold.add(x, x, out=x)
    want = np.arange(0, 10, 2).astype(BFLOAT16)
    assert_tensor(x - tensor(want), want - want, "cpu")
    assert_tensor(tensor(x).to(torch.device("cpu")), want, "cpu")
    f = tenfold.compile(lambda x: x.astype(np.float32))
    for size in (5, 4, 5, 4):
        assert_tensor(f(x[:size]), want[:size].astype(np.float32), "cpu")
    assert f.cache_info().traces == 2
    monkeypatch.setenv("TENFOLD_DISABLE", "1")
    assert_tensor(f(x[:3]), want[:3].astype(np.float32), "cpu")


def test_what_pytorch_cannot_share(torch):
    assert "detach" in refusal(lambda x: x + 1, torch.ones(2, requires_grad=True))
    for source in (torch.ones(2).to(torch.float8_e5m2), torch.tensor([1j]).conj().imag):
        with pytest.raises(BufferError):
            from_dlpack(source)


def test_empty_arrays_pass_to_pytorch_and_back(torch):
    back = torch.from_dlpack(from_dlpack(torch.ones(2, 0, dtype=torch.float64)))
    assert_tensor(from_dlpack(back), np.ones((2, 0)), "cpu")


WITH_JAX = """
import jax, jax.numpy as jnp, numpy as np, pytest, tenfold

source = jnp.arange(64, dtype=jnp.bfloat16, device=jax.devices("cpu")[0])
shared = tenfold.from_dlpack(source)
assert shared.numpy().ctypes.data == source.unsafe_buffer_pointer()
with pytest.raises(ValueError, match="read-only"):
    shared[0] = 1
doubled = jnp.from_dlpack(tenfold.add(source, source))
assert doubled.dtype == jnp.bfloat16 and doubled.tolist() == list(range(0, 128, 2))
"""


def test_jax():
    """In a process of its own, since JAX's threads make it unsafe for later tests to fork."""
    if importlib.util.find_spec("jax") is None:
        pytest.skip("could not import 'jax'")
    subprocess.run([sys.executable, "-c", WITH_JAX], check=True)


def test_the_cuda_array_interface_describes_gpu_memory():
    assert not hasattr(tensor([1]), "__cuda_array_interface__")
    grid = unreachable((4, 6))
    assert grid.__cuda_array_interface__ == {
        **{"version": 3, "shape": (4, 6), "strides": None, "typestr": "<f4"},
        **{"data": (1 << 40, False), "stream": 1},
    }
    column = np.broadcast_to(grid[:, 1], 4).__cuda_array_interface__
    assert (column["strides"], column["data"]) == ((24,), ((1 << 40) + 4, True))
    assert grid[:0].__cuda_array_interface__["data"] == (0, False)


@pytest.mark.parametrize(
    "change", [{"mask": 1}, {"strides": (4, 4)}, {"data": (0, False)}, {"shape": (-1,)}], ids=str
)
def test_bad_cuda_array_interfaces(change):
    interface = unreachable().__cuda_array_interface__ | change
    with pytest.raises(ValueError):
        from_dlpack(types.SimpleNamespace(__cuda_array_interface__=interface))


def test_an_object_with_only_the_cuda_array_interface(device):
    if device != "cuda":
        pytest.skip("the interface implies the first GPU: run with --device cuda")
    a = sample(8, BFLOAT16)
    x = tensor(a, device=device)
    source = types.SimpleNamespace(
        __cuda_array_interface__=x.__cuda_array_interface__ | {"stream": 2}, owner=x
    )
    assert np.shares_memory(from_dlpack(source), x)
    assert_tensor(tenfold.add(source, source), a + a, device)


def test_a_legacy_capsule_is_read_only_unless_its_producer_allows_writes(torch):
    bump = tenfold.compile(lambda x: np.add(x, 1, out=x))
    unknown, known = np.zeros(4), torch.zeros(4)
    for shared in (LegacyProducer(unknown), from_dlpack(unknown.__dlpack__())):
        with pytest.raises(ValueError, match="read-only"):
            bump(shared)
    bump(from_dlpack(torch.utils.dlpack.to_dlpack(known)))
    assert unknown.tolist() == [0] * 4 and known.tolist() == [1] * 4
