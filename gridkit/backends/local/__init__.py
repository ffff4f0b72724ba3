"""The back end for this machine's own cores."""
