"""A workunit's files: its folder, its inputs, its streams and its outputs."""
