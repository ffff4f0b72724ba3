"""What a workunit script prints, and the files that it makes."""
