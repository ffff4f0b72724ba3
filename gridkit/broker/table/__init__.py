"""The CEs as a table of columns, and its cache on disk."""
