"""Changing jobs and looking after a site: cancel, retry, check, backup and purge."""
