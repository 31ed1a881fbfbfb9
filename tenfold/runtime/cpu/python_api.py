"""All that tenfold knows about the C interfaces of CPython and NumPy.

Generated code reads a few object fields directly. `check_layouts` compares each with what
Python reports, before any such code runs.
"""

from __future__ import annotations

import contextvars
import ctypes
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import advance, item, smaller
from tenfold.llvm.types import F64, I32, I64, POINTER, Type
from tenfold.runtime.cpu.buffers import ALLOCATE, RELEASE_LENT, capacity_of
from tenfold.runtime.dtypes import NUMPY_DTYPES

WRITEABLE, _OWNS_DATA = 0x0400, 0x0004
_METH_FASTCALL = 0x0080
HAD_GIL, LACKED_GIL = 0, 1
"""What `ensure_gil` gives."""

# Byte offsets into PyObject, PyArrayObject and PyArray_Descr. The value of a Python float and of
# a NumPy scalar comes right after the object's head.
_TYPE, _PAYLOAD = 8, 16
_DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS, _MEMORY_HANDLER = 16, 24, 32, 40, 56, 64, 88
_BASE, _REFERENCES, _ITEMSIZE = 48, 0, 40
_TUPLE_ITEMS, _BYTES_CONTENT = tuple.__basicsize__, bytes.__basicsize__ - 1
_DTYPE_WORD = 24  # kind, type code, byte order and type number: enough to tell our dtypes apart

_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_SET_HANDLER = 304
_PYTHON_FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyTuple_New", "PyLong_FromLongLong", "PyObject_CallOneArg"),
    *("PyErr_CheckSignals", "PyEval_SaveThread", "PyEval_RestoreThread"),
    *("PyGILState_Ensure", "PyGILState_Release", "PyObject_Call", "PyErr_Occurred"),
    *("PyGILState_GetThisThreadState", "PyFloat_FromDouble", "PyFloat_AsDouble"),
    *("PyLong_AsUnsignedLongLongMask", "PyObject_CallNoArgs", "PyErr_Fetch", "PyErr_Restore"),
    *("PyObject_GenericGetDict", "PyDict_GetItemWithError", "PyDict_SetItem"),
)
_SINGLETONS = {None: "python_none", True: "python_true", float: "python_float"}
ALLOCATOR_FUNCTIONS = ("numpy_malloc", "numpy_calloc", "numpy_realloc", "numpy_free")


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A C function with a prototype of our own: others set theirs on the shared `pythonapi`."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _leak(content: bytes) -> int:
    """The address of a copy that is never freed, since objects point to it until exit."""
    address: int = _python_function("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(
        len(content) + 1
    )
    ctypes.memmove(address, content + b"\0", len(content) + 1)
    return address


def _peek(address: int, type: Any = ctypes.c_int64) -> int:
    return int(type.from_address(address).value)


def _numpy_function(index: int) -> int:
    capsule_pointer = _python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    table = capsule_pointer(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    if _peek(table + 8 * 2) != id(np.ndarray):
        raise TenfoldError(
            f"the C interface of NumPy {np.__version__} is not one that tenfold knows"
        )
    return _peek(table + 8 * index)


def imports() -> dict[str, int]:
    """The address of each C function and object that the runtime uses."""
    addresses = {name: _numpy_function(index) for name, index in _NUMPY_FUNCTIONS.items()}
    for name in _PYTHON_FUNCTIONS:
        addresses[name] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    return addresses | {name: id(value) for value, name in _SINGLETONS.items()}


def dtype_word(dtype: np.dtype) -> int:
    return _peek(id(dtype) + _DTYPE_WORD)


def check_layouts() -> None:
    owner = np.empty((3, 5), np.float32)
    view = owner[1:, ::2]
    capsule_name = _python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.c_void_p)
    at, pair = id(view), (owner, content := b"tenfold")
    matches = (
        sys.byteorder == "little"
        and ctypes.sizeof(ctypes.c_void_p) == 8
        and _peek(id(pair) + _TUPLE_ITEMS + 8) == id(content)
        and ctypes.string_at(id(content) + _BYTES_CONTENT) == content
        and _peek(at + _TYPE) == id(np.ndarray)
        and _peek(at + _DATA) == view.ctypes.data
        and _peek(at + _NDIM, ctypes.c_int32) == 2
        and _peek(_peek(at + _SHAPE) + 8) == 3
        and _peek(_peek(at + _STRIDES) + 8) == 8
        and _peek(at + _BASE) == id(owner)
        and _peek(at + _DTYPE) == id(view.dtype)
        and _peek(id(view.dtype) + _ITEMSIZE) == 4
        and _peek(at + _REFERENCES, ctypes.c_int32) == 1
        and _peek(at + _FLAGS, ctypes.c_int32) & (WRITEABLE | _OWNS_DATA) == WRITEABLE
        and _peek(at + _MEMORY_HANDLER) == 0
        and capsule_name(_peek(id(owner) + _MEMORY_HANDLER)) == b"mem_handler"
        and len({dtype_word(dtype) for dtype in NUMPY_DTYPES}) == len(NUMPY_DTYPES)
        and all(
            ctypes.string_at(id(scalar) + _PAYLOAD, np.array(scalar).itemsize)
            == np.array(scalar).tobytes()
            for scalar in (1.5, *(dtype.type(1) for dtype in NUMPY_DTYPES))
        )
    )
    if not matches:
        raise TenfoldError(
            f"Python {sys.version.split()[0]} with NumPy {np.__version__} does not lay out its "
            "objects as tenfold expects; use a standard 64-bit build of CPython, not a "
            "free-threaded one"
        )


def memory_handler(allocator: list[int]) -> int:
    """A NumPy memory handler (NEP 49) over `ALLOCATOR_FUNCTIONS`, which lives until exit."""
    handler = _leak(struct.pack("127sB5P", b"tenfold", 1, 0, *allocator))
    new = _python_function("PyCapsule_New", *[ctypes.c_void_p] * 4)
    return int(new(handler, _leak(b"mem_handler"), None))


def allocator_variable(handler: int) -> tuple[contextvars.ContextVar[object], object]:
    """NumPy's context variable for its memory handler, and the value that selects this one."""
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)
    context = contextvars.Context()
    context.run(set_handler(_numpy_function(_SET_HANDLER)), handler)
    (pair,) = context.items()
    return pair


def fastcall_factory(address: int) -> Callable[[object], Callable[..., Any]]:
    """Makes built-in functions that call `address(self, arguments, count)`, given each self."""
    definition = _leak(struct.pack("PPiP", _leak(b"tenfold_entry"), address, _METH_FASTCALL, 0))
    new = _python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return lambda self: new(definition, self, None)


class _Field:
    """A field of an `Object`, which is loaded at each use. An int32 is widened."""

    def __init__(self, offset: int, type: Type = POINTER) -> None:
        self._offset, self._type = offset, type

    def __get__(self, owner: Object, _: object = None) -> Value:
        value = owner._field(self._offset, self._type).get()
        return value.to(I64) if self._type == I32 else value


class Object:
    """A `PyObject *` in generated code. The array fields are only valid for an ndarray."""

    type, data = _Field(_TYPE, I64), _Field(_DATA)
    shape, strides = _Field(_SHAPE), _Field(_STRIDES)
    ndim, flags = _Field(_NDIM, I32), _Field(_FLAGS, I32)
    memory_handler = _Field(_MEMORY_HANDLER)

    def __init__(self, pointer: Value) -> None:
        self.pointer, self._function = pointer, pointer.function

    def _field(self, offset: int, type: Type = POINTER) -> LValue:
        return LValue(advance(self.pointer, offset), type)

    @property
    def payload(self) -> Value:
        return advance(self.pointer, _PAYLOAD)

    @property
    def dtype_word(self) -> Value:
        return LValue(advance(self._field(_DTYPE).get(), _DTYPE_WORD), I64).get()

    @property
    def base(self) -> Object:
        return Object(self._field(_BASE).get())

    @property
    def owns_data(self) -> Value:
        return (self.flags & _OWNS_DATA) != 0

    @property
    def is_alone(self) -> Value:
        """Whether only one reference leads to it."""
        return self._field(_REFERENCES, I32).get() == 1

    def byte_count(self) -> Value:
        count = self._function.variable(
            LValue(advance(self._field(_DTYPE).get(), _ITEMSIZE), I64).get()
        )
        with self._function.count(0, self.ndim) as axis:
            count.set(count.get() * item(self.shape, axis).get())
        return count.get()

    def as_int(self) -> Value:
        return self._function.call("PyLong_AsUnsignedLongLongMask", I64, self.pointer)

    def as_float(self) -> Value:
        return self._function.call("PyFloat_AsDouble", F64, self.pointer)

    def retained(self) -> Value:
        self._function.call_void("Py_IncRef", self.pointer)
        return self.pointer

    def drop(self) -> None:
        self._function.call_void("Py_DecRef", self.pointer)

    def tuple_item(self, index: Value | int) -> Object:
        return Object(item(advance(self.pointer, _TUPLE_ITEMS), index, POINTER).get())

    def give_tuple_item(self, index: Value, element: Object) -> None:
        """Fill a place in a new tuple."""
        item(advance(self.pointer, _TUPLE_ITEMS), index, POINTER).set(element.pointer)

    def bytes_content(self) -> Value:
        return advance(self.pointer, _BYTES_CONTENT)

    def members(self) -> Object:
        """Its `__dict__`, as a borrowed reference."""
        parts = self.pointer, self.pointer.like(0)
        (members := Object(self._function.call("PyObject_GenericGetDict", POINTER, *parts))).drop()
        return members

    def dict_item(self, key: Object) -> Object:
        return Object(
            self._function.call("PyDict_GetItemWithError", POINTER, self.pointer, key.pointer)
        )

    def set_dict_item(self, key: Object, value: Object) -> None:
        self._function.call("PyDict_SetItem", I32, self.pointer, key.pointer, value.pointer)

    def call(self) -> Object:
        return Object(self._function.call("PyObject_CallNoArgs", POINTER, self.pointer))

    def call_with_int(self, number: Value) -> Value:
        argument = new_int(number)
        result = self._function.call("PyObject_CallOneArg", POINTER, self.pointer, argument.pointer)
        argument.drop()
        return result

    def call_with_tuple(self, arguments: Object) -> Object:
        parts = self.pointer, arguments.pointer, self.pointer.like(0)
        return Object(self._function.call("PyObject_Call", POINTER, *parts))

    def own_data(self, handler: Object) -> None:
        """Make the array free its data through `handler`, as if NumPy had allocated it there."""
        self._field(_FLAGS, I32).set(self.flags.to(I32) | _OWNS_DATA)
        self._field(_MEMORY_HANDLER).set(handler.retained())

    def keep_alive(self, base: Object) -> None:
        self._function.call("PyArray_SetBaseObject", I32, self.pointer, base.retained())


class Words:
    """Emits the loads that step through 64-bit words."""

    def __init__(self, start: Value) -> None:
        self._position = start.function.variable(start)

    def skip(self, count: Value | int) -> Value:
        """The address of the next `count` words."""
        start = self._position.get()
        self._position.set(advance(start, count, I64))
        return start

    def word(self) -> Value:
        return item(self.skip(1), 0).get()

    def object(self) -> Object:
        return Object(self.word().to(POINTER))


def singleton(function: Function, value: Any) -> Object:
    """`None`, `True` or `float`."""
    function.module.add_global(_SINGLETONS[value], "external global i8")
    return Object(function.symbol(_SINGLETONS[value]))


def new_tuple(count: Value) -> Object:
    return Object(count.function.call("PyTuple_New", POINTER, count))


def new_array(
    type: Value, dtype: Object, ndim: Value, shape: Value, strides: Value, data: Value, flags: Value
) -> Object:
    null = data.like(0)
    arguments = (type, dtype.retained(), ndim.to(I32), shape, strides, data, flags.to(I32), null)
    return Object(data.function.call("PyArray_NewFromDescr", POINTER, *arguments))


def release_gil(function: Function) -> Value:
    return function.call("PyEval_SaveThread", POINTER)


def acquire_gil(state: Value) -> None:
    state.function.call_void("PyEval_RestoreThread", state)


def ensure_gil(function: Function) -> Value:
    """Take the GIL, whether or not this thread holds it already."""
    # A daemon thread that has outlived the interpreter would crash there, so it waits for the end.
    with function.loop() as exit_if:
        exit_if(function.call("PyGILState_GetThisThreadState", POINTER) != 0)
        function.call("pause", I32)
    return function.call("PyGILState_Ensure", I32)


def restore_gil(state: Value) -> None:
    state.function.call_void("PyGILState_Release", state)


def run_signal_handlers(function: Function) -> Value:
    """Run them, with the GIL, if this is the main thread. Gives 0 unless one raises."""
    return function.call("PyErr_CheckSignals", I32)


def new_int(number: Value) -> Object:
    return Object(number.function.call("PyLong_FromLongLong", POINTER, number.to(I64)))


def new_float(number: Value) -> Object:
    return Object(number.function.call("PyFloat_FromDouble", POINTER, number))


def has_raised(function: Function) -> Value:
    return function.call("PyErr_Occurred", POINTER) != 0


@contextmanager
def error_set_aside(function: Function) -> Iterator[None]:
    """Let the `with` block call Python, even if an exception is on its way out."""
    parts = [function.stack_slot(POINTER) for _ in range(3)]
    function.call_void("PyErr_Fetch", *(part.address for part in parts))
    yield
    function.call_void("PyErr_Restore", *(part.get() for part in parts))


def add_allocator(module: Module) -> None:
    """The buffer pool behind the four functions of a `PyDataMemAllocator`."""
    malloc, calloc, realloc, free = ALLOCATOR_FUNCTIONS

    function = module.define(malloc, POINTER, [POINTER, I64], exported=True)
    function.ret(function.call(ALLOCATE, POINTER, function.parameters[1], 1))

    function = module.define(calloc, POINTER, [POINTER, I64, I64], exported=True)
    _, count, itemsize = function.parameters
    buffer = function.call(ALLOCATE, POINTER, count * itemsize, 1)
    with function.when(buffer != 0):
        function.call("memset", POINTER, buffer, function.constant(I32, 0), count * itemsize)
    function.ret(buffer)

    function = module.define(realloc, POINTER, [POINTER, POINTER, I64], exported=True)
    _, old, size = function.parameters
    buffer = function.call(ALLOCATE, POINTER, size, 1)
    with function.when((buffer != 0) & (old != 0)):
        function.call("memcpy", POINTER, buffer, old, smaller(capacity_of(old).get(), size))
        function.call_void(RELEASE_LENT, old)
    function.ret(buffer)

    function = module.define(free, None, [POINTER, POINTER, I64], exported=True)
    function.call_void(RELEASE_LENT, function.parameters[1])
