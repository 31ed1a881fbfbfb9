"""Native draws: samplers as machine code, and the leases under which a program calls them.

    i32 sampler(ptr generator, ptr result, parameters...)       0 if it declines

A body inlines its samplers. Before one is first used, a copy is tried against NumPy's own method.

A lock for each draw would cost more than the draw. So a program takes a *lease* at its first one:
it holds NumPy's lock of that generator, or the GIL for a `random.Random`. It ends its leases before
it calls Python, starts a large kernel or leaves its loop, and otherwise after a time. It never
waits for one of NumPy's locks: if that is taken, the draw is left to Python, with no lease held.
"""

from __future__ import annotations

import ctypes
import random
import re
import sys
import time
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import advance, item
from tenfold.llvm.types import F64, I32, I64, POINTER
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.generators import FOREIGN, GAUSS_NEXT, addresses
from tenfold.runtime.cpu.machine import LinkedObject, host
from tenfold.runtime.cpu.python_api import Object
from tenfold.runtime.cpu.samplers import DOMAINS, SAMPLERS, Sampler
from tenfold.runtime.disk_cache import DiskCache, key_for

LEASE, END_LEASES, EXPIRE_LEASES = "tenfold_lease", "tenfold_end_leases", "tenfold_expire_leases"

# With a pause after each lease, in which a thread that waits for the lock can wake up.
LEASE_NANOSECONDS, PAUSE_MICROSECONDS = 20_000_000, 50
_TRIAL_DRAWS = 64
_PYTHON_METHODS = dict(vars(random.Random))


def symbols_for(names: Iterable[str]) -> dict[str, int]:
    """What a body imports, given the sampler that each of its host calls names, if any."""
    modules = [_alone(name)[0] for name in set(names) if name]
    found = {name: address for module in modules for name, address in _imports(module).items()}
    return found and found | _lease_functions()


def _imports(module: Module) -> dict[str, int]:
    """Raises AttributeError if NumPy lacks a function that the module calls."""
    library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
    foreign = {
        FOREIGN + name: ctypes.cast(library[name], ctypes.c_void_p).value or 0
        for name in set(re.findall(rf"@{re.escape(FOREIGN)}(\w+)", str(module)))
    }
    return python_api.imports() | addresses() | foreign


def _load(module: Module, exports: Sequence[str]) -> dict[str, int]:
    """Compile and link a module for good."""
    module.has_scalar_loops, disk = True, DiskCache.from_environment()
    if (code := disk.get(key := key_for(host(), str(module)), exports[0])) is None:
        disk.put(key, exports[0], code := host().object_code(module))
    linked = LinkedObject(code, exports, _imports(module))
    linked.keep_forever()
    return {name: linked[name] for name in exports}


# Samplers


def add_sampler(module: Module, name: str) -> Function:
    """The sampler's function in a module, which is defined at the first request."""
    sampler, symbol = SAMPLERS[name], re.sub(r"\W", "_", f"draw_{name}")
    if symbol in module.functions:
        return module.functions[symbol]
    for imported in addresses():
        module.add_global(imported, "external global i8")
    types = [POINTER, POINTER, *(DOMAINS[letter][0] for letter in sampler.domains)]
    function = module.define(symbol, I32, types, attributes="alwaysinline")
    generator, out, *parameters = function.parameters
    stream = sampler.stream(generator, *sampler.stream.offsets())  # type: ignore[arg-type]
    for letter, parameter in zip(sampler.domains, parameters, strict=True):
        if (test := DOMAINS[letter][1]) is not None:
            stream.require(test(parameter))
    result = sampler.draw(stream, *parameters)
    LValue(out, result.type).set(result)
    function.ret(1)
    return function


def _alone(name: str) -> tuple[Module, str]:
    """A module that exports just this sampler, and its symbol."""
    function = add_sampler(Module(), name)
    function.exported = True
    return function.module, function.name


@cache
def sampler_address(name: str) -> int | None:
    """That of a copy of the sampler, which has passed its trial; None if it cannot be used."""
    if None in SAMPLERS[name].stream.offsets():
        return None
    try:
        module, symbol = _alone(name)
        address = _load(module, [symbol])[symbol]
    except (ArithmeticError, AttributeError, OSError):
        return None
    return address if _agrees(SAMPLERS[name], address) else None


def _agrees(sampler: Sampler, address: int) -> bool:
    """Whether it draws as its method does. NumPy may have been built to contract `a * b + c`."""
    given: list[Any] = [
        0.3 if letter == "u" else 1.3 + 0.6 * n if DOMAINS[letter][0] == F64 else 20 + 17 * n
        for n, letter in enumerate(sampler.domains)
    ]
    words = given
    if (weights := sampler.options.get("p")) is not None:
        given, words = [len(weights)], [len(weights), weights.ctypes.data, len(weights), 1]
    types = [ctypes.c_double if type(word) is float else ctypes.c_int64 for word in words]
    draw = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_void_p, *types)(address)
    cls, out = sampler.stream.CLASS, ctypes.create_string_buffer(8)
    ours, theirs = (cls(0 if cls is random.Random else np.random.MT19937(0)) for _ in range(2))
    method = getattr(theirs, sampler.method)
    return all(
        draw(ours, out, *words)
        and out.raw == np.array(method(*given, **sampler.options)).tobytes()
        and ours.random() == theirs.random()
        for _ in range(_TRIAL_DRAWS)
    )


# Leases


def is_plain(generator: Any) -> bool:
    """Whether it is of one of the three classes themselves, with no method replaced."""
    if type(generator) is random.Random:
        return vars(generator).keys() == {GAUSS_NEXT} and vars(random.Random) == _PYTHON_METHODS
    return type(generator) in (np.random.Generator, np.random.RandomState)


def terms_of_lease(generator: Any) -> tuple[Any, Any, Any] | None:
    """The generator and the functions that lock and unlock it; None if only Python may draw."""
    kind = type(generator)
    if kind is np.random.Generator:
        lock = generator.bit_generator.lock
    elif kind is np.random.RandomState:
        lock = generator._bit_generator.lock
    else:
        return (generator, None, None) if is_plain(generator) else None
    return generator, lock.acquire, lock.release


def nanoseconds(function: Function) -> Value:
    """A reading of the monotonic clock."""
    clock = function.stack_array(I64, 2)
    function.call("clock_gettime", I32, function.constant(I32, time.CLOCK_MONOTONIC), clock)
    return item(clock, 0).get() * 10**9 + item(clock, 1).get()


class Leases:
    """The leases of one run, as words on its stack. Each has a slot, which is null until taken."""

    _HEAD = 3

    def __init__(self, address: Value) -> None:
        self.address = address
        self.count, self.since, self.has_gil = (item(address, n) for n in range(self._HEAD))
        """`since` is the time of the oldest, or 0."""

    @classmethod
    def on_stack(cls, function: Function, count: int) -> Leases:
        leases = cls(function.stack_array(I64, words := cls._HEAD + 2 * count))
        for position in range(words):
            item(leases.address, position).set(0 if position else count)
        return leases

    def slot(self, number: Value | int) -> tuple[LValue, LValue]:
        """The generator, and the terms, which keep it alive."""
        pair = advance(self.address, number * 2 + self._HEAD, I64)
        return item(pair, 0, POINTER), item(pair, 1, POINTER)


@cache
def _lease_functions() -> dict[str, int]:
    module = Module()
    _add_lease(module.define(LEASE, I32, [POINTER, I64, POINTER, I64], exported=True))
    _add_end(module.define(END_LEASES, None, [POINTER], exported=True))
    _add_expire(module.define(EXPIRE_LEASES, None, [POINTER], exported=True))
    return _load(module, list(module.functions))


def _add_lease(function: Function) -> None:
    """`i32 lease(leases, slot, sites, site)`, which is not 0 if the site has raised.

    The site gives the terms. The lock is taken here, where no signal can come between.
    """
    address, number, sites, site = function.parameters
    leases, state = Leases(address), python_api.ensure_gil(function)
    none, true = (python_api.singleton(function, value).pointer for value in (None, True))

    def leave_if(condition: Value, *held: Object) -> None:
        with function.when(condition):
            for each in held:
                each.drop()
            status = python_api.has_raised(function).to(I32)
            python_api.restore_gil(state)
            function.ret(status)

    terms = Object(sites).tuple_item(site).call()
    leave_if(terms.pointer == 0)
    leave_if(terms.pointer == none, terms)
    acquire = terms.tuple_item(1)
    with function.when(acquire.pointer != none):
        (answer := Object(acquire.call_with_int(number.like(0)))).drop()
        leave_if(answer.pointer != true, terms)
    for field, value in zip(leases.slot(number), (terms.tuple_item(0), terms), strict=True):
        field.set(value.pointer)
    with function.when(leases.since.get() == 0):
        leases.since.set(nanoseconds(function))
    leave_if((acquire.pointer != none) | (state == python_api.HAD_GIL))
    leases.has_gil.set(1)
    function.ret(0)


def _add_end(function: Function) -> None:
    leases, state = Leases(function.parameters[0]), python_api.ensure_gil(function)
    with python_api.error_set_aside(function), function.count(0, leases.count.get()) as number:
        generator, held = leases.slot(number)
        with function.when((terms := Object(held.get())).pointer != 0):
            release = terms.tuple_item(2)
            with function.when(release.pointer != python_api.singleton(function, None).pointer):
                release.call().drop()
            terms.drop()
            generator.set(0)
            held.set(0)
    python_api.restore_gil(state)
    with function.when(leases.has_gil.get() != 0):
        python_api.restore_gil(state.like(python_api.LACKED_GIL))
    leases.has_gil.set(0)
    leases.since.set(0)


def _add_expire(function: Function) -> None:
    leases = Leases(function.parameters[0])
    with function.when(nanoseconds(function) - leases.since.get() > LEASE_NANOSECONDS):
        function.call_void(END_LEASES, leases.address)
        function.call("usleep", I32, function.constant(I32, PAUSE_MICROSECONDS))
