"""The back end behind `torch.compile(model, backend="tenfold")`. Only PyTorch imports this.

backend.py          AOTAutograd turns a model into forward and backward graphs of ATen ops
decompositions.py   which ops it breaks into simpler ones; attention.py has those of attention
checks.py           the checks of eager mode that those would drop
channels_last.py    reorders the images between convolutions, for tensor cores
partition.py        cuts a graph into regions, between layers and around what support.py refuses
region.py           compiles a region for the sizes that it is called with, and runs it
interpreter.py      walks a region's nodes, and builds the tensor stage
aten/               the table that gives each op its meaning, in terms of values.py
calls.py            passes tensors in and out, with no copies; memory.py describes them
"""
