"""Code generation for the CPU: a body becomes one native function, and a task per parallel loop.

emitter.py         the body: buffers' lifetimes, parallel loops, host calls, polling for Ctrl-C
draws.py           the native fast path of a host call that is a random draw
vector_memory.py   vector loads and stores: reversed, interleaved, transposed, masked, non-temporal
"""
