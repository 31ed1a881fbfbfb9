"""Running on the CPU: the host function, the thread and buffer pools, and the entry from Python."""
