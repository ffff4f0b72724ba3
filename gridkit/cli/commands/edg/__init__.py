"""The edg-job commands: thin fronts with the old flags, id files and layout."""
