"""The passes, a file each. `pipelines` lists them in order."""
