"""The passes that turn loop nests into tiled, threaded vector code."""
