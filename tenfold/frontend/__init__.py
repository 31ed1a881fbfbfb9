"""From a Python function to the tensor stage, and the `compile` decorator.

`python/` follows the function through Python: what it calls and what it reads from outside.
`numpy/` says what each NumPy function means on traced arrays.
`tensors/` is the `Tensor` type, whose operations are small compiled functions.
"""
