"""From the target stage to running machine code: LLVM emission, vector math and runtimes."""
