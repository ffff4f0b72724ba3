"""The back end for a BOINC project."""
