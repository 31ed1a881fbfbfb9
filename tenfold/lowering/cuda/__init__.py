"""The GPU's passes, which map loop nests to blocks and threads.

strategy.py                  decisions that need sizes, by the numbers in `thresholds.py`
attention/  blas/  matmul/   fused attention; calls of cuBLASLt; our own tiled products
persistent/                  a whole loop of small statements in one launch
scan/  scatter/              scans and scatters, in parallel
reductions/                  arg-reductions, and split reductions
fusion/                      fusion that only pays on a GPU; `unmerge_rows.py` undoes some
threads/                     every other nest, and scalar code, become launches
specialize.py                facts about alignment and index width
"""
