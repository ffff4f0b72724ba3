"""The process that runs a batch system's commands and mirrors bundles to shared folders."""
