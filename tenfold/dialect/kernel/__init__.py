"""The fused stage: kernels with scalar bodies, and the calls that stand between them.

kernels     the kernel op, with its reductions, scans and contractions
accesses    addresses, loads and stores
atomic      atomic updates
gemm        a matrix product for the device's BLAS
"""
