"""The passes that make the loops stage, and those on loop nests that both devices use.

generalize.py        sizes leave the code, so that one compiled body serves many
lower_kernels.py     kernels become nests of `scf.for`
split_reductions.py  what the devices' passes for splitting reductions have in common
assign_buffers.py    the end of bufferization: each temporary's `alloc` and `dealloc`
vectorize.py         marked loops become vector ops
compensated_sums.py  long float sums keep their rounding errors
licm.py              loop-invariant code motion
"""
