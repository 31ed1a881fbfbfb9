"""PTX for NVIDIA GPUs, and the runtime that launches it through pycuda."""
