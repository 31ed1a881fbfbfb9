"""The target stage: the ops that only one device has.

gpu           launches, shared memory, barriers and shuffles
fragments     tensor cores, and copies to and from shared memory
scans         single-pass scans, by decoupled look-back
persistent    one launch that runs a whole loop of the program
prefetch      a hint to a CPU's caches
probe         the start of a section that a profile times on a CPU
"""
