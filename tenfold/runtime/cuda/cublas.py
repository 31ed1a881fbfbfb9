"""The host call `tenfold.gemm`, and the binding to cuBLASLt, through ctypes, that makes it.

The library's matrices are column-major and ours are row-major, so it is asked for
`out.T = right.T @ left.T`, in which each transpose is the same memory. It takes one batch axis, so
a gemm with several is one call for each run of the last.
"""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections.abc import Hashable, Sequence
from ctypes import c_int, c_int64, c_size_t, c_uint64, c_void_p, pointer
from functools import lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from tenfold.errors import DeviceError
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.vendor import VendorLibrary
from tenfold.runtime.program import HostCall

GEMM = "tenfold.gemm"
# The sizes and alignments for which a program keeps its plans, whatever the library's cache drops.
_RECENT_CALLS = 256
MAX_PLANS = 1024
MAX_WORKSPACE_BYTES = 32 << 20
# No kernel of the library gains from a better alignment than this.
FULL_ALIGNMENT = 16

# The constants of cublasLt.h.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_32F_PEDANTIC, _COMPUTE_64F = 68, 69, 70
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_NO_EPILOGUE, _RELU, _BIAS = 1, 2, 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_REDUCE_IN_COMPUTE_TYPE = 2
_INVALID_VALUE, _NOT_SUPPORTED = 7, 15

# With NVIDIA_TF32_OVERRIDE=1, only the pedantic type keeps TF32 out of float32. It is as fast.
_COMPUTE_TYPES = {"float32": _COMPUTE_32F_PEDANTIC, "float64": _COMPUTE_64F}


class _Heuristic(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("rest", c_int * 6))


class Matrix(NamedTuple):
    """A batch of matrices, with its strides in elements and its alignment in bytes."""

    dtype: str
    rows: int
    columns: int
    batch_stride: int
    row_stride: int
    column_stride: int
    alignment: int

    @property
    def is_row_major(self) -> bool:
        return self.column_stride == 1 and self.row_stride >= self.columns


class Problem(NamedTuple):
    """A batched gemm with its epilogue: all that the choice of a kernel depends on."""

    batch: int
    left: Matrix
    right: Matrix
    out: Matrix
    has_bias: bool = False
    has_relu: bool = False


class Cublas:
    """The library on one GPU. It is used inside `with device:`."""

    def __init__(self, library: Any, device: Gpu) -> None:
        self.library, self.device, self.handle = library, device, c_void_p()
        library.cublasLtMatmul.argtypes = [*[c_void_p] * 14, c_size_t, c_void_p]
        self.call("Create", pointer(self.handle))
        self.plan = lru_cache(MAX_PLANS)(self._plan)
        self.lock = threading.Lock()
        """Held while a product is queued, so that its kernels have the workspace to themselves."""
        self._workspace: Any = None
        self._workspace_bytes = 0

    @property
    def version(self) -> str:
        number = self.library.cublasLtGetVersion()
        return f"{number // 10000}.{number // 100 % 100}.{number % 100}"

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.library, f"cublasLt{name}")(*arguments):
            raise _failure(name, status)

    def workspace(self, size: int) -> Any:
        """Scratch memory. Calls share a stream, and so one buffer; a graph may replay anywhere."""
        if self.device.is_capturing:
            return self.device.allocate(size)
        if size > self._workspace_bytes:
            self._workspace, self._workspace_bytes = self.device.allocate(size), size
        return self._workspace

    def _plan(self, problem: Problem) -> Plan | None:
        """None if the library has no kernel for the problem."""
        plan = Plan(self, problem)
        return plan if plan.choose_kernel() else None


def _failure(name: str, status: int) -> DeviceError:
    return DeviceError(f"cublasLt{name} failed with status {status}")


class Plan:
    """The descriptors of one problem, and the kernel that the library has chosen for it."""

    def __init__(self, blas: Cublas, problem: Problem) -> None:
        self._blas, self._problem = blas, problem
        self._made: list[tuple[str, c_void_p]] = []
        weakref.finalize(self, _destroy, blas, self._made).atexit = False
        self.keeps_nan: bool | None = None
        """For a ReLU, once that is known: some of the library's kernels turn NaN into 0."""

        left, right, out = problem.left, problem.right, problem.out
        self._scalars = np.array([1, 0, -np.nan], "f8" if left.dtype == "float64" else "f4")
        self._one, self._zero, self._nan = (
            self._scalars.ctypes.data + n * self._scalars.itemsize for n in range(3)
        )
        self._description = self._create(
            "MatmulDesc",
            (_COMPUTE_TYPES.get(left.dtype, _COMPUTE_32F), _TYPES[self._scalars.dtype.name]),
            {
                _TRANSA: c_int(not right.is_row_major),
                _TRANSB: c_int(not left.is_row_major),
                _EPILOGUE: c_int(
                    _RELU * problem.has_relu + _BIAS * problem.has_bias or _NO_EPILOGUE
                ),
            },
        )
        self._layouts = [self._layout(matrix) for matrix in (right, left, out)]
        self._choice = pointer(_Heuristic())
        self._bias = self._workspace_bytes = 0

    def _create(
        self, kind: str, arguments: tuple[Any, ...], attributes: dict[int, Any]
    ) -> c_void_p:
        made = c_void_p()
        self._blas.call(f"{kind}Create", pointer(made), *arguments)
        self._made.append((kind, made))
        for key, value in attributes.items():
            self._set(kind, made, key, value)
        return made

    def _set(self, kind: str, made: c_void_p, key: int, value: Any) -> None:
        size = c_size_t(ctypes.sizeof(value))
        self._blas.call(f"{kind}SetAttribute", made, key, pointer(value), size)

    def _layout(self, matrix: Matrix) -> c_void_p:
        if matrix.is_row_major:
            inner, outer, step = matrix.columns, matrix.rows, matrix.row_stride
        else:
            inner, outer, step = matrix.rows, matrix.columns, matrix.column_stride
        return self._create(
            "MatrixLayout",
            (_TYPES[matrix.dtype], c_uint64(inner), c_uint64(outer), c_int64(step)),
            {_BATCH_COUNT: c_int(self._problem.batch), _BATCH_STRIDE: c_int64(matrix.batch_stride)},
        )

    def choose_kernel(self) -> bool:
        """Ask the library's heuristic. Timing would not give the same bits on every run."""
        problem, blas, found = self._problem, self._blas, c_int()
        attributes: dict[int, Any] = {
            _MAX_WORKSPACE: c_uint64(MAX_WORKSPACE_BYTES),
            _REDUCTION_SCHEMES: c_int(_REDUCE_IN_COMPUTE_TYPE),
        }
        matrices = problem.right, problem.left, problem.out, problem.out
        for key, matrix in zip(_ALIGNMENTS, matrices, strict=True):
            attributes[key] = c_int(matrix.alignment)
        if problem.has_bias:  # the heuristic looks at the pointer's alignment
            self._point_to_bias(problem.out.alignment)
        status = blas.library.cublasLtMatmulAlgoGetHeuristic(
            *(blas.handle, self._description, *self._layouts, self._layouts[-1]),
            *(self._create("MatmulPreference", (), attributes), 1, self._choice, pointer(found)),
        )
        if status not in (0, _INVALID_VALUE, _NOT_SUPPORTED):
            raise _failure("MatmulAlgoGetHeuristic", status)
        self._workspace_bytes = self._choice.contents.workspace
        return not status and found.value > 0

    def _point_to_bias(self, address: int) -> None:
        self._set("MatmulDesc", self._description, _BIAS_POINTER, c_void_p(address))
        self._bias = address

    def queue(self, left: int, right: int, out: int, bias: int = 0, *, nan: bool = False) -> None:
        """Queue the gemm on these addresses. `nan` scales it by NaN before its epilogue."""
        blas, (first, second, result) = self._blas, self._layouts
        size, device = self._workspace_bytes, blas.device
        with blas.lock:
            workspace = blas.workspace(size) if size else None
            if bias != self._bias:
                self._point_to_bias(bias)
            status = blas.library.cublasLtMatmul(
                blas.handle, self._description, self._nan if nan else self._one,
                right, first, left, second, self._zero, out, result, out, result,
                self._choice, workspace and workspace.address, size, device.stream_handle,
            )  # fmt: skip
        if status:
            raise _failure("Matmul", status)


def _destroy(blas: Cublas, made: list[tuple[str, c_void_p]]) -> None:
    for kind, descriptor in made:
        blas.call(f"{kind}Destroy", descriptor)


def _load() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


def _start(device: Gpu) -> Cublas:
    blas, side = Cublas(_load(), device), 4
    matrix = Matrix("float32", side, side, 0, side, 1, FULL_ALIGNMENT)
    factor, out = device.holding(np.ones(side**2, "f4").tobytes()), device.zeros(4 * side**2)
    if (plan := blas.plan(Problem(1, matrix, matrix, matrix))) is not None:
        plan.queue(factor.address, factor.address, out.address)
    result = np.empty(side**2, "f4")
    device.download(result.view(np.uint8), out.address)
    if (result != side).any():
        raise DeviceError("it has no kernels for this GPU")
    return blas


CUBLAS = VendorLibrary("cuBLASLt", "large matrix products", _start)


class _Schedule(NamedTuple):
    plan: Plan
    starts: list[tuple[int, ...]]
    is_skipped: bool
    """Whether the plan leaves out the epilogue."""


class GemmCall:
    """One gemm of a program. It works on device addresses, and the host does not wait for it."""

    def __init__(self, call: HostCall) -> None:
        self._dtypes = [operand.dtype for operand in (*call.inputs[:2], *call.outputs)]
        self._has_bias, self._has_relu = len(call.inputs) > 2, call.arguments.named["relu"]
        self._schedules: dict[Hashable, _Schedule] = {}

    def __call__(
        self, device: Gpu, sizes: tuple[int, ...], left: int, right: int, out: int, bias: int = 0
    ) -> bool:
        """Queue the gemm, and give whether its epilogue was skipped.

        `sizes` has the result's extents, the depth, and each matrix's strides. The rest are the
        addresses of the first elements.
        """
        key = sizes, left % FULL_ALIGNMENT, right % FULL_ALIGNMENT, (out | bias) % FULL_ALIGNMENT
        if (schedule := self._schedules.get(key)) is None:
            problem, starts = self._arrange(*key)
            if not starts:
                return False
            if is_empty := not problem.left.columns:
                longest = max(problem.out.rows, problem.out.columns)
                zeros = device.zeros(self._dtypes[0].itemsize * longest)
                problem, left, right = _of_zeros(problem), zeros.address, zeros.address
                starts = [(0, 0, start) for *_, start in starts]
            schedule = self._schedule(device, problem, starts, left, right, out, bias)
            if not (is_empty or device.is_capturing):  # a capture cannot probe
                if len(self._schedules) >= _RECENT_CALLS:
                    self._schedules.clear()
                self._schedules[key] = schedule
        plan, starts, is_skipped = schedule
        for to_left, to_right, to_out in starts:
            plan.queue(left + to_left, right + to_right, out + to_out, 0 if is_skipped else bias)
        return is_skipped

    def _schedule(
        self, device: Gpu, problem: Problem, starts: list[tuple[int, ...]], *addresses: int
    ) -> _Schedule:
        if isinstance(blas := CUBLAS.outcome(device), str):
            raise DeviceError(f"this program calls cuBLASLt, which does not work: {blas}")
        plan = blas.plan(problem)
        if plan is not None and self._has_relu and plan.keeps_nan is None:
            self._probe(device, plan, problem, *addresses)
        if plan is None or (self._has_relu and not plan.keeps_nan):
            return _Schedule(_plan_without_epilogue(blas, problem), starts, is_skipped=True)
        return _Schedule(plan, starts, is_skipped=False)

    def _arrange(
        self, numbers: Sequence[int], *low_bits: int
    ) -> tuple[Problem, list[tuple[int, ...]]]:
        """The problem for the batch's last axis, and where each run of that starts, in bytes."""
        rank = len(numbers) // 4
        *batch, rows, columns, depth = numbers[: rank + 1]
        *outer, count = batch or [1]
        shapes = (rows, depth), (depth, columns), (rows, columns)
        matrices, steps = [], []
        for number, (dtype, shape) in enumerate(zip(self._dtypes, shapes, strict=True)):
            *across, down, along = numbers[1 + rank * (number + 1) :][:rank]
            across = across or [0]
            steps.append([stride * dtype.itemsize for stride in across[:-1]])
            bits = reduce(or_, (s * dtype.itemsize for s in across), low_bits[number])
            alignment = math.gcd(bits & -bits, FULL_ALIGNMENT)
            matrices.append(Matrix(dtype.name, *shape, across[-1], down, along, alignment))
        starts = [
            tuple(sum(i * step for i, step in zip(index, own, strict=True)) for own in steps)
            for index in (np.ndindex(*outer) if count and rows and columns else ())
        ]
        left, right, out = matrices
        return Problem(count, left, right, out, self._has_bias, self._has_relu), starts

    def _probe(self, device: Gpu, plan: Plan, problem: Problem, *addresses: int) -> None:
        """Find out what the plan's ReLU makes of NaN. The result's own memory serves for that."""
        if device.is_capturing:
            return
        plan.queue(*addresses, nan=True)
        out, corners = problem.out, np.empty((2, 1), self._dtypes[2])
        last = (out.rows - 1) * out.row_stride + out.columns - 1
        for corner, offset in zip(corners, (0, last), strict=True):
            device.download(corner.view(np.uint8), addresses[2] + offset * corner.itemsize)
        plan.keeps_nan = bool(np.isnan(corners).all())


def _of_zeros(problem: Problem) -> Problem:
    """The library takes no sum of no terms, so it gets one of a single zero."""
    left = problem.left._replace(columns=1, batch_stride=0, row_stride=1, column_stride=1)
    step = problem.out.columns
    right = problem.right._replace(rows=1, batch_stride=0, row_stride=step, column_stride=1)
    return problem._replace(left=left, right=right)


def _plan_without_epilogue(blas: Cublas, problem: Problem) -> Plan:
    if (plan := blas.plan(problem._replace(has_bias=False, has_relu=False))) is None:
        raise DeviceError(f"cuBLASLt {blas.version} has no kernel for {problem}")
    return plan
