"""Fusion that pays on a GPU, where a launch is dear and arithmetic is cheap.

concatenations.py     readers of a rolled or concatenated array take its pieces directly
rows.py               a row that is read several times stays in registers, or is recomputed
unroll_components.py  reductions over x, y and z become one
"""
