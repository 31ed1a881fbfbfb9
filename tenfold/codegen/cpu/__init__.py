"""Code generation for the CPU: a body becomes one native function, and a task per parallel loop.

emitter.py         the body: buffers' lifetimes, parallel loops, host calls, polling for Ctrl-C
nontemporal.py     stores that bypass the cache
vector_memory.py   vector loads and stores: dense, reversed, interleaved, transposed and masked
"""
