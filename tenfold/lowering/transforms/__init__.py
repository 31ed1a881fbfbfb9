"""The transformations that passes are written with. They decide nothing, and check no dependence.

tiling.py        `strip_mine`, `tile`, `reorder`, `clone_nest`, and `Span`, a part of a loop
reductions.py    `split_reduction`, which is Halide's `rfactor`; `demote_contractions`
combiners.py     the step of a reduction, also of one that finds an index
staging.py       `materialize`, `stage_operands`: values that go through temporary memory
rewriting.py     `move`, `replace_op`, `clone_slice`, `hoist_invariants`
kernels.py       changing the axes of a kernel, at the fused stage
loop_carried.py  making a user's loop or branch carry more values
loops.py         builders of loops, branches, views and arithmetic
vectors.py       builders of vector ops, and `widen`
indexing.py      builders of index arithmetic, such as `delinearize`
"""
