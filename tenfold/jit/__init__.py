"""The driver: IR in, machine code out."""
