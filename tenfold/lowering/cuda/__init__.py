"""The passes that map loop nests to blocks and threads."""
