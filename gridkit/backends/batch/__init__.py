"""The back end for batch systems. What is particular to each is in systems/."""
