"""The functions that make, view, join and rearrange arrays.

creation.py      `zeros`, `arange`, `array`, `astype` and their like
joining.py       concatenation, stacking and padding
rearranging.py   `roll`, `repeat`, `tile` and other copies
views.py         views, which NumPy works out; `view_rules.py` does so at run-time extents
strided.py       `as_strided`
reinterpret.py   views in another dtype
inspection.py    questions that a shape and a dtype answer
"""
