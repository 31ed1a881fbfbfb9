"""The tensor stage: pure values, between reads and writes of references in program order.

values                        constants, broadcasts and casts
reindexing                    views of values, and iota
reductions, matmul            reductions, scans and the matrix product
references, indexed           memory and checks; gathers and scatters
gradients                     requests for gradients
library, library_functions    ops on whole arrays in memory: `nonzero`, and NumPy and SciPy
keys                          sort keys, for a GPU's arg-reductions
"""
