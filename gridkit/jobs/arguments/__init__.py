"""A job's Arguments as a list of words, or as a bash script."""
