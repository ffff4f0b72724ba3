"""The spool, which holds what was sent, and the store, which holds what happened."""
