"""The frontend: a Python function or a PyTorch graph goes in, and the tensor stage comes out.

capture/            runs the user's Python: guards, hooks, loops and branches
torch/              runs an FX graph instead, as a back end of `torch.compile`
numpy/              what each of NumPy's functions means on traced values
tracer/             the trace and its values; builds the IR, and knows no bytecode
trace_cache.py      the cache in which both kinds of caller keep their traces
interface.py        the little that the frontend knows of the API above it
numpy_versions.py   where NumPy's releases differ
"""
