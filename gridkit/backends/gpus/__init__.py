"""A host's GPUs: finding them, and handing each to one bundle at a time."""
