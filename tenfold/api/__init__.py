"""What users touch. Importing it loads no compiler: that waits for the first call.

tensor/         `Tensor` and its functions, each of which is a small compiled function
transforms.py   `grad` and `value_and_grad`
compile.py      `compile`, the entry point
profile.py      runs one instrumented call, and charges its time to source lines
traces.py       the traces of one function: how they are made, found again and evicted
explain.py      tells the logger why a function was traced again
pickling.py     sends a compiled function to another process
autoreload.py   lets IPython update one in place
"""
