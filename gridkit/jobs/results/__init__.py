"""What a job says about its results: their folders' names, and those that it reuses."""
