"""gk-submit --stream: many jobs from one process."""
