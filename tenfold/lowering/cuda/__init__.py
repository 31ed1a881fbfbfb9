"""The GPU's passes, which map loop nests to blocks and threads.

attention/  blas/  matmul/   fused attention; calls of cuBLASLt; our own tiled products
persistent/                  a whole loop of small statements in one launch
scan/  scatter/              scans and scatters, in parallel
reductions/                  arg-reductions, split reductions, reductions by one thread
fusion/                      fusion that only pays on a GPU; `unmerge_rows.py` undoes some
threads/                     every other nest, and scalar code, become launches
mark_serial.py               kernels that are too small to launch
specialize.py                facts about alignment and index width
"""
