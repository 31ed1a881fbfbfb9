"""How our work is ordered with that of PyTorch and CuPy, on a driver that only takes notes."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tenfold
from tenfold.runtime.cuda import device as device_module
from tenfold.runtime.cuda import streams
from tenfold.runtime.cuda.arrays import DeviceArray

ORDINAL, OURS, SIDE, FOR_CAPTURE = 7, 0, 500, 900


class Driver:
    """Both pycuda's module and the driver's own library."""

    Error = MemoryError = type("Error", (Exception,), {})
    device_attribute = SimpleNamespace(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=0)

    def __init__(self):
        self.notes, self.capturing, self.current, self.current_context = [], set(), OURS, 0
        self.Context = SimpleNamespace(
            handle=1,
            push=lambda: None,
            pop=lambda: None,
            synchronize=lambda: self.notes.append("wait for all"),
        )
        self.Device = lambda ordinal: SimpleNamespace(
            name=lambda: "notes",
            compute_capability=lambda: (9, 0),
            get_attribute=lambda _: 0,
            total_memory=lambda: 2**30,
            retain_primary_context=lambda: self.Context,
        )
        self.Device.count = lambda: ORDINAL + 1
        self.Stream = lambda flags: SimpleNamespace(handle=FOR_CAPTURE)
        self.mem_alloc = lambda size: 1 << 40

    def memcpy_dtod_async(self, target, source, size, stream):
        self.notes.append(f"copy on {stream.handle if stream else OURS}")

    def call(self, name, *arguments):
        if name == "cuEventRecord":
            self._recorded = arguments[1].value or 0
        elif name == "cuStreamWaitEvent":
            self.notes.append(f"{arguments[0].value or 0} waits for {self._recorded}")
        elif name == "cuStreamIsCapturing":
            arguments[1]._obj.value = arguments[0].value in self.capturing
        elif name == "cuCtxGetCurrent":
            arguments[0]._obj.value = self.current_context
        elif name == "cuCtxGetDevice":
            arguments[0]._obj.value = ORDINAL

    @contextlib.contextmanager
    def on(self, stream, *, capturing=False):
        self.current, self.capturing = stream, {stream} if capturing else set()
        yield
        self.current, self.capturing = OURS, set()


@pytest.fixture(params=["torch", "cupy"])
def driver(request, monkeypatch):
    driver = Driver()
    torch = SimpleNamespace(_C=SimpleNamespace(_cuda_getCurrentRawStream=lambda _: driver.current))
    modules = {
        "torch": SimpleNamespace(_initialized=True, torch=torch),
        "cupy": SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=driver.current)),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, f"{name}.cuda", module if name == request.param else None)
    monkeypatch.setattr(streams, "_call", driver.call)
    driver.library, driver.gpu = request.param, device_module.Gpu(driver, ORDINAL)
    monkeypatch.setitem(device_module._GPUS, ORDINAL, driver.gpu)
    return driver


def new_tensor(driver):
    buffer = driver.gpu.allocate(16)
    array = DeviceArray(ORDINAL, buffer.address, (4,), (4,), np.dtype("f4"), buffer)
    return tenfold.runtime.arrays.tensor_data.wrap(array)


def test_only_a_side_stream_is_waited_for_and_waits(driver):
    driver.gpu.copy(0, 0, 0)
    with driver.on(SIDE):
        driver.gpu.copy(0, 0, 0)
    assert driver.notes == ["copy on 0", "0 waits for 500", "copy on 0", "500 waits for 0"]


def test_a_capture_gets_our_work_on_a_stream_that_can_join_it(driver):
    with driver.on(SIDE, capturing=True):
        driver.gpu.copy(0, 0, 0)
    assert driver.notes == ["900 waits for 500", "copy on 900", "500 waits for 900"]


@pytest.mark.parametrize("action", ["download", "upload", "synchronize"])
def test_a_capture_refuses_what_waits(driver, action):
    data = np.zeros(4, np.uint8)
    arguments = {"download": (data, 0), "upload": (0, data), "synchronize": ()}[action]
    with driver.on(SIDE, capturing=True), pytest.raises(tenfold.DeviceError, match="capture"):
        getattr(driver.gpu, action)(*arguments)
    assert driver.notes == ["900 waits for 500", "500 waits for 900"]


def test_a_graph_never_gets_memory_of_our_pool(driver, monkeypatch):
    monkeypatch.setattr(device_module.streams, "torch_bytes", lambda size, ordinal: "torch's")
    driver.gpu.allocate(16)
    with driver.on(SIDE, capturing=True), driver.gpu:
        if driver.library == "torch":
            assert driver.gpu.allocate(16) == "torch's"
        else:
            with pytest.raises(tenfold.DeviceError, match="allocates"):
                driver.gpu.allocate(16)


def test_a_temporary_of_theirs_lives_until_their_stream_waits_for_ours(driver):
    class Temporary:
        def __del__(self):
            driver.notes.append("freed")

    with driver.on(SIDE), driver.gpu:
        driver.gpu.hold(Temporary())
    with driver.gpu:
        driver.gpu.hold(Temporary())
        driver.gpu.copy(0, 0, 0)
    assert driver.notes == ["0 waits for 500", "500 waits for 0", "freed", "freed", "copy on 0"]


def test_lent_memory_is_reused_after_the_borrower_s_work(driver):
    with driver.on(SIDE):
        capsule = new_tensor(driver).__dlpack__(stream=SIDE)
    assert driver.notes[-1] == "500 waits for 0" and not driver.gpu.pool.idle_bytes
    driver.notes.clear()
    del capsule
    assert "0 waits for 500" in driver.notes and "wait for all" not in driver.notes
    assert driver.gpu.pool.idle_bytes


def test_memory_lent_by_the_array_interface_outlasts_a_capture(driver):
    tensor = new_tensor(driver)
    assert tensor.__cuda_array_interface__
    with driver.on(SIDE, capturing=True):
        del tensor
    assert "wait for all" not in driver.notes and not driver.gpu.pool.idle_bytes
    driver.gpu.copy(0, 0, 0)
    assert driver.notes[-2:] == ["wait for all", "copy on 0"] and driver.gpu.pool.idle_bytes


def test_borrowed_memory_goes_back_after_our_work(driver):
    """The array is on a GPU that is not current, from which these libraries export nothing."""
    ours, entered = new_tensor(driver), []

    @contextlib.contextmanager
    def its_gpu(ordinal=ORDINAL):
        entered.append(ordinal)
        yield
        entered.pop()

    def export(self, stream, max_version):
        assert (entered, stream) == ([ORDINAL], -1)
        return ours.__dlpack__(max_version=max_version)

    members = {"__dlpack__": export, "is_cuda": True, "get_device": lambda _: ORDINAL}
    members |= {"device": property(lambda _: its_gpu()), "__module__": driver.library}
    with pytest.MonkeyPatch.context() as patch, driver.on(SIDE):
        patch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(device=its_gpu)))
        borrowed = tenfold.from_dlpack(type("Array", (), members)())
    assert borrowed.device == f"cuda:{ORDINAL}" and "0 waits for 500" in driver.notes
    driver.notes.clear()
    del borrowed
    assert "500 waits for 0" in driver.notes


def test_another_context_of_the_gpu_waits_and_is_waited_for(driver):
    tensor, driver.current_context = new_tensor(driver), 2
    assert tensor.__cuda_array_interface__
    driver.gpu.copy(0, 0, 0)
    assert driver.notes == ["wait for all", "copy on 0", "wait for all"]
