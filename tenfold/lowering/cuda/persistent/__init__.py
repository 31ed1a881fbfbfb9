"""Persistent kernels: a loop of small statements runs in one launch, with barriers between them.

A launch takes about 4 µs and a download 13, where a barrier across the grid takes 1, and one
within a block next to nothing.

    fuse_reductions.py  a statement and the reduction of its result become one, to save a barrier
    defer.py            a loop's last statement moves into the next trip, to save another
    independence.py     which loops have iterations that may run at once
    regions.py          what goes into each kernel, and how many blocks it gets
    outline.py          the launch, and which of its threads run each statement
    buffers.py          memory for what the loop allocates
    barriers.py         where the threads must wait for each other
"""
