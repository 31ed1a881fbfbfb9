"""A Tensor's memory, on either device, and how it is shared with other libraries.

tensor_data.py      the state of a Tensor, and the device that a call runs on
foreign.py          recognises other libraries' arrays, and borrows their memory
dlpack.py           DLPack, in both directions
cuda_interface.py   `__cuda_array_interface__`, in both directions
memory.py           an ndarray or a `DeviceArray`, behind one set of functions
view_functions.py   NumPy's functions that only make views
"""
