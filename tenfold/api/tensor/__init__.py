"""`Tensor`, an array on either device, and what it does outside a compiled function.

Inside one, a Tensor is a traced array like any other: see `frontend/capture/hooks/tensors.py`.

functions.py   `tensor`, `add`, `split` and the other public functions
tensor.py      the class; its data is in `runtime/arrays/tensor_data.py`
indexing.py    subscripts, read and written
eager.py       gives each operation to the compiler, as a function of one line, unless it is a view
"""
