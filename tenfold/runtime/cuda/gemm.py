"""The host call `tenfold.gemm`: one call of cuBLASLt for each run of a batch of matrices."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from tenfold.errors import DeviceError
from tenfold.runtime.cuda.cublas import CUBLAS, FULL_ALIGNMENT, Cublas, Matrix, Plan, Problem
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.program import HostCall

GEMM = "tenfold.gemm"
# The sizes and alignments for which a program keeps its plans, whatever the library's cache drops.
_RECENT_CALLS = 256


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
