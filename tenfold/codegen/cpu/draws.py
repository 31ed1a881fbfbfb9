"""Emits a native draw: a host call with a fast path, which calls a sampler of the runtime's.

    if (!generator) generator = lease(site)
    if (!generator || !sampler(generator, &result, parameters)) result = the host call

Each generator's address is cached until the leases end, as they do before any call to Python. Only
such a call can give a site another generator.
"""

from collections.abc import Callable

from xdsl.dialects.func import FuncOp

from tenfold.codegen.conversions import register_type
from tenfold.codegen.emitter import Emitter, is_memref
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.types import dtype_of
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import advance, item
from tenfold.llvm.types import BOOL, F64, I32, I64, POINTER
from tenfold.runtime.cpu.buffers import ALLOCATE
from tenfold.runtime.cpu.draws import END_LEASES, EXPIRE_LEASES, LEASE, Leases, add_sampler
from tenfold.runtime.cpu.samplers import MAX_ELEMENTS, SAMPLERS


class Draws:
    """The native draws of one body, and their leases. With none, it emits nothing."""

    def __init__(self, emitter: Emitter, body: FuncOp) -> None:
        self._emitter, self._function = emitter, emitter.function
        sites = (op.lease for op in body.walk() if isinstance(op, HostCallOp) and op.lease)
        self._sites = list(dict.fromkeys(sites))
        if self._sites:
            self._leases = Leases.on_stack(self._function, len(self._sites))

    def end_leases(self, *, if_expired: bool = False) -> None:
        if self._sites:
            with self._function.when(self._leases.since.get() != 0):
                callee = EXPIRE_LEASES if if_expired else END_LEASES
                self._function.call_void(callee, self._leases.address)

    def before_kernel(self, tiles: Value) -> None:
        """A kernel of several tiles may take long, and no other thread should wait for it."""
        if self._sites:
            with self._function.when(tiles > 1):
                self.end_leases()

    def emit(
        self,
        op: HostCallOp,
        call_host: Callable[[HostCallOp], None],
        fail_if_raised: Callable[[Value], None],
    ) -> None:
        """Emit the op. A result that is a buffer is null if memory has run out.

        Inside a `try`, a first result says whether all is well.
        """
        emitter, function, (*flags, result) = self._emitter, self._function, op.results
        slot = self._sites.index(op.lease)
        generator, _ = self._leases.slot(slot)
        with function.when(generator.get() == 0, rarely=True):
            sites = emitter[op.scalars[0]].to(POINTER)
            fail_if_raised(
                function.call(LEASE, I32, self._leases.address, slot, sites, op.lease) != 0
            )

        dtype, is_array = dtype_of(result.type), is_memref(result)
        out = function.stack_slot(F64 if dtype.kind == "f" else I64)
        *parameters, count = self._operands(op)
        value = function.stack_slot(POINTER) if is_array else out
        is_done = function.variable(function.constant(BOOL, 0))
        states = [(flag, function.variable(function.constant(I64, 1))) for flag in flags]

        def sample() -> Value:
            callee = add_sampler(function.module, op.label.data).name
            return function.call(callee, I32, generator.get(), out.address, *parameters) != 0

        with function.when((generator.get() != 0) & (count > 0) & (count <= MAX_ELEMENTS)):
            is_done.set(sample())
        if is_array:
            with function.when(is_done.get()):
                element = register_type(dtype)
                value.set(buffer := function.call(ALLOCATE, POINTER, count, dtype.itemsize))
                with function.when(buffer != 0), function.count(0, count) as position:
                    with function.when(position > 0):
                        sample()
                    item(buffer, position, element).set(out.get().to(element))
        with function.when(~is_done.get(), rarely=True):
            call_host(op)
            for part, variable in (*states, (result, value)):
                variable.set(emitter[part])
        for part, variable in (*states, (result, value)):
            emitter.values[part] = variable.get()

    def _operands(self, op: HostCallOp) -> list[Value]:
        """The sampler's parameters, and then the number of draws. They are the op's last."""
        emitter, domains = self._emitter, SAMPLERS[op.label.data].domains
        count, has_weights = emitter[op.scalars[-1]], "w" in domains
        scalars = emitter.all(op.scalars[-1 - len(domains.partition("w")[0]) : -1])
        if has_weights:
            weights = op.ins[-1]
            offset, *layout = (count.like(emitter._count(index)) for index in weights.indices)
            scalars += advance(emitter[weights.buffer], offset, F64), *layout
        return [*scalars, count]
