"""Analyses: the questions that passes ask about the IR.

dataflow.py  cost.py           use-def chains and slices; rough instruction counts
aliasing.py                    which references may share memory, and the order of writes
tensors.py                     sizes, users and memory orders at the tensor stage
kernels.py  value_ranges.py    sizes and strides of kernels; interval analysis
dependence.py                  the dependence test between the accesses of two kernels
nests.py                       the parts of a loop nest
vector_axes.py                 which loop of a nest makes the best vector
contractions.py   the recogniser of matrix products
"""
