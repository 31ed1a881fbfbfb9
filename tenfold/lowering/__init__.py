"""The passes that take a function from the tensor stage to a device's target stage.

pipelines.py      every pass in order, for each device: start reading here
cpu/  cuda/       each device's decisions, and its passes from loop nests to the target stage
autodiff/         reverse-mode differentiation, on the tensor stage
tensor/           which tensors go through memory
fusion/           tensor ops to kernels, and loop fusion: the fused stage
loops/            kernels to loop nests that serve any size: the loops stage
transforms/       the loop transformations and IR builders that passes are written with
analysis/         questions about the IR, which change nothing
sections.py       where a profile's probes go, and which lines share the code between them
function_pass.py  the base of passes; `universe.py` offers them to `tenfold-opt`
"""
