"""Sending workunits to CEs: whose turn it is, where they fit, and their bundles."""
