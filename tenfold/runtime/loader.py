"""Makes a `Program` callable, and saves and loads one."""

from __future__ import annotations

from tenfold.errors import TenfoldError
from tenfold.runtime.cpu.machine import host
from tenfold.runtime.cpu.native import load_on_cpu
from tenfold.runtime.disk_cache import key_for, sealed, unsealed
from tenfold.runtime.program import LoadedCode, Program, decode, encode


class Executable:
    """A program whose code is loaded. `call` follows its signature."""

    def __init__(self, program: Program, code: LoadedCode) -> None:
        self.program, self.positions = program, program.signature.positions
        self.call = code(program.signature)


def save(program: Program) -> bytes:
    """The contents of a file that `load` takes, on this CPU and with these packages."""
    return sealed(key_for(host()), encode(program))


def load(content: bytes, ordinal: int = 0) -> Executable:
    """Load a saved program; a GPU's goes on the GPU with this number.

    A program is machine code, so unlike IR it must come from somebody who is trusted.
    """
    if (payload := unsealed(key_for(host()), content)) is None:
        raise TenfoldError("this program is damaged, or is for another CPU or other packages")
    program: Program = decode(payload)
    if program.code.host_source is None:
        return Executable(program, load_on_cpu(program.code))
    from tenfold.runtime.cuda.call import load_on_gpu  # a CPU's programs need not wait for this

    return Executable(program, load_on_gpu(program.code, ordinal))
