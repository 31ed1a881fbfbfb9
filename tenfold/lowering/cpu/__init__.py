"""The CPU's passes, which turn loop nests into tiled, threaded vector code.

strategy.py          decisions that need sizes, left as marks; `thresholds.py` has the numbers
split_reductions.py  long reductions in blocks; with `column_reductions.py`, `searches.py`
matmul/              matrix products, as BLIS does them
unroll_and_jam.py    several rows of a matrix-vector product at once
tile.py              tiles for the threads, and vectors as `schedule.py` chooses them
narrow_counts.py     counts in narrow lanes
nontemporal.py       stores that bypass the cache
"""
