"""The fused stage: kernels with scalar bodies, and the calls that stand between them.

kernels     the kernel op, its reductions and scans, and the marks that passes leave on it
accesses    addresses, loads and stores
atomic      atomic updates
gemm        a matrix product for the device's BLAS
listing     the nonzero indices of a mask
"""
