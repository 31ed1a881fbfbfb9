"""Fused attention on a GPU: `softmax(f(q @ k.T)) @ v` in one launch, with no matrix of scores.

A block of threads keeps a tile of queries in shared memory, and walks the keys a tile at a time
with an online softmax, as FlashAttention does. Scores, maxima and sums stay in registers. The next
tile of values is in flight during the first product, and the next one of keys during the second.

    patterns.py    finding attention among tensor ops, also where the softmax is written in place
    fuse.py        the pass that makes one kernel of it, which any device can run
    nest.py        the parts of that kernel, once it is loops
    kernel.py      the pass that makes a launch of it, and the loop over keys
    tiles.py       the sizes of tiles, which thread holds which score, and copies to shared memory
    atoms.py       both products, on tensor cores or by multiply-adds
    evaluation.py  the program's own arithmetic on scores, with fewer roundings
    epilogue.py    from sums to results
"""
