"""The parts of gk-run: running a job to its end, and handing over its results."""
