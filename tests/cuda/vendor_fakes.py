"""Small stand-ins for cuBLASLt and CuPy, which compute with NumPy on copies of a device's memory.

They have the habits of the real ones that tenfold must correct for.
"""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import scipy.fft
import scipy.linalg
from comparing import BFLOAT16

from tenfold.runtime.addresses import address_of
from tenfold.runtime.cuda.arrays import DeviceArray


def mirror(device, address, shape, dtype, strides):
    """A copy on the host with the same layout, and a function that writes it back."""
    span = DeviceArray(device.ordinal, address, shape, strides, dtype, None).span
    data = np.empty(len(span), np.uint8)
    device.download(data, span.start)
    array = np.ndarray(shape, dtype, data, address - span.start, strides)
    return array, lambda: device.upload(span.start, data)


class CublasLt:
    """Takes the arguments that ctypes would be given."""

    DTYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 2: np.dtype("f2"), 14: BFLOAT16}  # noqa: RUF012
    INVALID_VALUE, NOT_SUPPORTED = 7, 15

    def __init__(self, device):
        self.device, self.descriptors, self.made = device, {}, 0
        self.has_epilogues = self.relu_keeps_nan = True
        self.cublasLtMatmul = lambda *arguments: self._matmul(*arguments)  # this takes `argtypes`

    def __getattr__(self, name):
        return getattr(
            self, next(f"_{e}" for e in ("Create", "Destroy", "SetAttribute") if e in name)
        )

    def cublasLtGetVersion(self):
        return 130102

    def _Create(self, made, *arguments):
        made.contents.value = self.made = self.made + 1
        self.descriptors[self.made] = {"of": [getattr(a, "value", a) for a in arguments]}

    def _Destroy(self, made):
        del self.descriptors[made.value]

    def _SetAttribute(self, made, key, value, size):
        self.descriptors[made.value][key] = value.contents.value

    def cublasLtMatmulAlgoGetHeuristic(self, handle, description, *arguments):
        *layouts, preference, _, choice, found = arguments
        for layout in layouts:
            _, rows, columns, step = self.descriptors[layout.value]["of"]
            if not (0 < rows <= step and columns > 0):
                return self.INVALID_VALUE
        if self.descriptors[description.value][7] != 1 and not self.has_epilogues:
            return self.NOT_SUPPORTED
        choice.contents.algorithm[:3] = [self.descriptors[preference.value][k] for k in (5, 6, 7)]
        choice.contents.workspace, found.contents.value = 100, 1
        return 0

    def _columns(self, address, layout, alignment):
        """Column-major matrices, as an array of (batch, row, column)."""
        attributes = self.descriptors[layout.value]
        kind, rows, columns, step = attributes["of"]
        dtype, shape = self.DTYPES[kind], (attributes[5], rows, columns)
        strides = [dtype.itemsize * n for n in (attributes[6], 1, step)]
        assert address % alignment == strides[0] % alignment == 0
        return mirror(self.device, address, shape, dtype, strides)

    def _matmul(self, handle, description, alpha, a, of_a, b, of_b, beta, c, of_c, *rest):
        _, _, choice, workspace, size, _ = rest
        options, alignments = self.descriptors[description.value], choice.contents.algorithm
        compute, scale = options["of"][0], self.DTYPES[options["of"][1]]
        (a, _), (b, _), (out, write_back) = map(
            self._columns, (a, b, c), (of_a, of_b, of_c), alignments
        )
        assert compute == {2: 68, 4: 69, 8: 70}[a.itemsize], "float32 could become TF32"
        assert workspace and size == 100 and not any(ctypes.string_at(beta, scale.itemsize))
        a, b = (
            x.astype(scale).swapaxes(1, 2) if options[k] else x.astype(scale)
            for x, k in ((a, 3), (b, 4))
        )
        with np.errstate(all="ignore"):
            total = np.frombuffer(ctypes.string_at(alpha, scale.itemsize), scale) * (a @ b)
            if options[7] & 4:
                assert options[8] % alignments[2] == 0
                shape, strides = (out.shape[1], 1), (out.itemsize, 0)
                total += mirror(self.device, options[8], shape, out.dtype, strides)[0].astype(scale)
            if options[7] & 2:
                total = (np.maximum if self.relu_keeps_nan else np.fmax)(total, 0)
            out[...] = total
        write_back()
        return 0


class _Lifted:
    """A module of NumPy's, whose functions give the stand-in's arrays."""

    def __init__(self, module, lift, **own):
        vars(self).update(own, _module=module, _lift=lift)

    def __getattr__(self, name):
        return self._lift(getattr(self._module, name))


def cupy_on(device, monkeypatch):
    class UnownedMemory(SimpleNamespace):
        def __init__(self, ptr, size, owner, device_id):
            super().__init__(ptr=ptr, size=size)

    class ndarray(np.ndarray):
        pointer = write_back = None

        def __new__(cls, shape, dtype, pointer, strides):
            array, write_back = mirror(device, pointer.ptr, shape, dtype, strides)
            array = array.view(cls)
            array.pointer, array.write_back = pointer, write_back
            return array

        def __array_finalize__(self, source):
            if isinstance(source, ndarray) and np.may_share_memory(self, source):
                self.write_back = source.write_back

        def __array_wrap__(self, array, context=None, return_scalar=False):
            return array.view(ndarray)

        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            if self.write_back is not None:
                self.write_back()

        @property
        def data(self):
            """A result goes to the device when its address is asked for."""
            if self.pointer is None:
                layout = self.shape, self.strides, self.dtype
                span = DeviceArray(0, 0, *layout, None).span
                buffer = device.allocate(len(span) + 256)
                start = buffer.address + -buffer.address % 256
                device.upload(start, ctypes.string_at(address_of(self) + span.start, len(span)))
                memory = SimpleNamespace(size=len(span), buffer=buffer)
                self.pointer = SimpleNamespace(ptr=start - span.start, mem=memory)
            return self.pointer

        def get(self):
            return np.array(self)

        def _by_bits(self):
            if self.dtype.kind != "f":
                return self.get()
            return np.where(np.isnan(self) & np.signbit(self), -np.inf, self)

        def argsort(self, axis=-1, **options):
            return np.argsort(self._by_bits(), axis, stable=True).view(ndarray)

        def sort(self, axis=-1, **options):
            self[...] = np.take_along_axis(self, self.argsort(axis), axis)

    def lifted(value):
        if isinstance(value, tuple):
            return tuple(map(lifted, value))
        is_plain = isinstance(value, np.ndarray | np.generic) and not isinstance(value, ndarray)
        return np.asarray(value).view(ndarray) if is_plain else value

    def lift(function):
        def call(*arguments, **options):
            with np.errstate(all="ignore"):
                return lifted(function(*arguments, **options))

        return call

    raising = []

    @contextlib.contextmanager
    def errstate(linalg):
        raising.append(linalg)
        try:
            yield
        finally:
            raising.pop()

    def lift_quietly(function):
        def call(*arguments, **options):
            try:
                return lift(function)(*arguments, **options)
            except np.linalg.LinAlgError:
                if raising == ["raise"]:
                    raise
                return lifted(np.full_like(arguments[-1], np.nan))

        return call

    def maximum(a, b, out):
        out[...] = np.where(np.isnan(a) | np.isnan(b), np.nan, np.maximum(a, b))
        return out

    def irfft(a, n, axis, norm):
        assert not a.imag[..., 0].any() and (n % 2 or not a.imag[..., n // 2 :].any())
        return lifted(np.fft.irfft(a, n, axis, norm))

    class Plan1d:
        def __init__(self, length, dtype, batch):
            self.form = length, dtype, batch * length

        def fft(self, a, out, direction):
            assert (a.shape[-1], a.dtype, a.size) == self.form and a.flags.c_contiguous
            out[...] = np.fft.fft(a) if direction < 0 else np.fft.ifft(a, norm="forward")

    cuda = SimpleNamespace(
        UnownedMemory=UnownedMemory,
        MemoryPointer=lambda memory, offset: SimpleNamespace(ptr=memory.ptr + offset, mem=memory),
        Stream=SimpleNamespace(null=contextlib.nullcontext()),
        Device=lambda: SimpleNamespace(id=device.ordinal),
    )
    cupy = _Lifted(
        *(np, lift),
        __version__="14.0",
        ndarray=ndarray,
        asarray=lift(np.asanyarray),
        maximum=maximum,
        multiply=lambda a, b, out: out.__setitem__(..., a * b),
        cuda=cuda,
        fft=_Lifted(np.fft, lift, irfft=irfft),
        linalg=_Lifted(np.linalg, lift_quietly),
    )
    modules = {
        "cupy.cuda.cufft": SimpleNamespace(Plan1d=Plan1d, CUFFT_C2C="c8", CUFFT_Z2Z="c16"),
        "cupyx": SimpleNamespace(errstate=errstate),
        "cupyx.scipy": SimpleNamespace(
            fft=_Lifted(scipy.fft, lift), linalg=_Lifted(scipy.linalg, lift)
        ),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return cupy
