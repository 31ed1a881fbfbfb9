"""The back end behind `torch.compile(model, backend="tenfold")`. Only PyTorch imports this.

backend.py          AOTAutograd turns a model into forward and backward graphs of ATen ops
decompositions.py   which ops it breaks into simpler ones; attention.py has those of attention
partition.py        cuts a graph into regions, around the ops that stay with PyTorch
region.py           compiles a region for the sizes that it is called with, and runs it
interpreter.py      walks a region's nodes, and builds the tensor stage
aten/               the table that gives each op its meaning
memory.py           passes tensors in and out, with no copies
"""
