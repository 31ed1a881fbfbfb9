"""Contractions, convolutions and norms. Factorizations and solvers are in `library/`.

products.py      `@`, `dot` and their relatives; convolutions
contraction.py   `einsum`: sums of products over labelled axes, which those come down to
norms.py         vector and matrix norms
"""
