"""gk-run --resume: recording what a run did, and running only what is missing or has changed."""
