"""The passes that make the fused stage: a kernel for each statement, and then loop fusion.

form_kernels.py   one kernel for each write, with the expression that feeds it
scalarize.py      the scalar code for one element of such an expression
merge_kernels.py  loop fusion, and the removal of the temporaries in between
order_axes.py     loop interchange and coalescing, into memory order
temporaries.py    array contraction, and hoisting allocations out of loops
"""
