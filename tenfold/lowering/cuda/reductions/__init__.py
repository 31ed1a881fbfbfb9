"""Reductions that the general mapping to thread groups would run badly.

arg_reductions.py     `argmax` and `argmin` in one pass over the data
split_reductions.py   too few results to fill a GPU: blocks, and a second launch
"""
