"""A queue of an ARC CE, reached through its REST interface. See gridkit-arc(7)."""
