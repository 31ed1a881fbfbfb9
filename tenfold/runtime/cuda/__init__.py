"""The runtime for NVIDIA GPUs, on pycuda.

call.py           the entry, which follows a `Signature`; staging.py copies ndarrays in and out
host_program.py   links the generated Python that launches kernels; scalars.py is its arithmetic
host_calls.py     host calls, by way of CuPy (cupy_calls/) or of the host
cublas.py         the host call for a gemm, by cuBLASLt
vendor.py         loads those two optional libraries
report.py         how kernels report a failed check
arrays.py         arrays in a GPU's memory
device.py         one GPU's context, with its memory (pool.py) and its streams (streams.py)
"""
