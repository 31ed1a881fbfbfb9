"""From the target stage to running machine code: LLVM emission, vector math and runtimes."""

import os

if os.name != "posix":
    raise ImportError("tenfold needs POSIX threads, which Windows lacks: install it inside WSL")
