"""Code generation for NVIDIA GPUs: a body becomes PTX kernels, and Python that launches them.

host.py          the host program, as Python source; host_arithmetic.py has its scalar ops
emitter.py       a kernel for each launch
interfaces.py    the words that each kernel takes
machine.py       the architectures, and repairs to LLVM's PTX
elementwise.py   vector_memory.py   what a GPU does differently from a CPU
cooperation.py   shared memory, barriers, shuffles and atomics
grid.py  scans.py  fragments.py    persistent kernels; single-pass scans; tensor cores
"""
