"""The runner, which works through one bundle, and its attempts at workunits."""
