"""One module per command: arguments in, text out."""

import gc

# Importing makes many objects and no garbage. Every command imports this package first.
gc.set_threshold(100_000)
