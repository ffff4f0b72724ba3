"""Making workunits, between each subproject's MIN and MAX."""
