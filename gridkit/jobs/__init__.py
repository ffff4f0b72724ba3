"""The door, where every dialect becomes one job record, and the workunits that it yields."""
