"""Bringing the whole folder of a job's files to workunits whose arguments have a path into it."""
