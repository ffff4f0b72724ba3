"""Reading a job file, in any dialect, into a job record with its files."""
