"""Taking jobs in: the checks, the owner's caps, and the spool."""
