"""The worker node's side. Nothing here opens the store."""
