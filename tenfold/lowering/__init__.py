"""The passes, a file each. `pipelines` lists them in order, and the other modules serve them.

function_pass, universe                 the base of passes, and their list for `tenfold-opt`
aliasing, carrying                      references that overlap, and what loops carry
tensors, pressure, recompute            which tensors should be stored
elements, nesting                       building kernels
footprints, kernel_summary              which kernels may merge
kernel_facts                            their sizes and strides
partials, column_folds, searches        folds that are cut into blocks
loops, vectors                          building and reading loop nests
vector_axes, products                   which loops become vectors, and which are products
"""
