"""The functions that make, view, join and rearrange arrays."""
