"""One module for each file in bin/, grouped as in gridkit(7)."""
