"""What a runner does inside a batch job: its lanes, GPUs, clock and scratch folder."""
