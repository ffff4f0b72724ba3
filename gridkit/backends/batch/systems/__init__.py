"""One scheduler for each batch system."""
