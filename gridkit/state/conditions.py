"""The conditions of the partial indexes on jobs. A query uses one by repeating it."""

WAITS = "stop IS NULL AND (ready > 0 OR due > 0 OR cursor < total)"
CAN_MAKE = "stop IS NULL AND (due > 0 OR cursor < total)"
HAS_READY = "ready > 0 AND stop IS NULL"
