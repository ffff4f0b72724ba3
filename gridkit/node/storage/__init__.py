"""A workunit's files on storage elements: fetched before it runs, and uploaded after."""
